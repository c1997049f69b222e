//! `#[cache_evict]`

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use super::{Expansion, key};
use crate::parse::{Each, Template};
use crate::tokens::{self, at, mentions};

/// The statements that add keys and tags to `__eviction`, by when they can run.
#[derive(Default)]
struct Targets {
    before_body: TokenStream,
    after_ok: TokenStream,
}

impl Expansion<'_> {
    /// ```text
    /// let mut eviction = Eviction::new(runtime);  // evicts even if the body panics or is dropped
    /// eviction.key(cache, key);
    /// let output = async move { body }.await;
    /// if let Ok(result) = &output { eviction.tag(tag that uses result) }
    /// eviction.apply().await;
    /// output
    /// ```
    ///
    /// The body is awaited here and not passed on, so that stacked evictions do not multiply its size.
    pub(super) fn evict(&self) -> TokenStream {
        let (private, runtime, body, hold) = (&self.private, self.runtime(), self.body(), self.hold());
        let Targets { before_body, after_ok } = self.targets();
        let only_on_ok = self.options.only_on_ok.is_some();
        let look_at_output = (only_on_ok || !after_ok.is_empty()).then(|| {
            let returns = self.returns();
            let result = self.function.result_variable().unwrap_or_else(|| format_ident!("_"));
            let spare = only_on_ok.then(|| quote!(else { __eviction.cancel(); return __output; }));
            quote! {
                #returns
                if let ::core::option::Option::Some(#result) = __returns.ok(&__output) { #after_ok } #spare
            }
        });
        quote! {
            let mut __eviction = { #runtime #private::Eviction::new(__runtime) };
            #before_body
            let __held = {
                let __output = #body.await;
                #look_at_output
                match #hold {
                    ::core::result::Result::Ok(__held) => __held,
                    ::core::result::Result::Err(__output) => return __output,
                }
            };
            let _ = __eviction.apply().await;
            __held.release()
        }
    }

    fn targets(&self) -> Targets {
        let (options, cache, mut targets) = (self.options, self.cache(), Targets::default());
        if options.all.is_some() {
            targets.before_body.extend(quote!(__eviction.all(#cache);));
        }
        let key = options.key.iter().map(|key| (&key.value, quote!(key), quote!(#cache,)));
        let tags = options.tags().iter().map(|tag| (tag, quote!(tag), quote!()));
        for (index, (template, method, cache)) in key.chain(tags).enumerate() {
            let each = options.each.as_ref().filter(|each| template.uses(&each.variable));
            let result = self.function.result_variable().filter(|result| {
                template.uses(result) || each.is_some_and(|each| mentions(&each.source, result))
            });
            let rendered = match &result {
                Some(result) => {
                    let late: Vec<_> = each.map(|each| &each.variable).into_iter().chain([result]).collect();
                    self.render_late(template, index, &late, &mut targets.before_body)
                }
                None => key::render(&self.private, template),
            };
            let add = quote!(__eviction.#method(#cache &#rendered););
            let stage = if result.is_some() { &mut targets.after_ok } else { &mut targets.before_body };
            stage.extend(each.map_or_else(|| add.clone(), |each| repeat(each, result.as_ref(), &add)));
        }
        targets
    }

    /// The body may consume the arguments, so their placeholders are rendered before it, into `before_body`.
    fn render_late(
        &self,
        template: &Template,
        template_index: usize,
        late: &[&Ident],
        before_body: &mut TokenStream,
    ) -> TokenStream {
        let (private, mut index) = (&self.private, 0_usize);
        key::render_with(private, template, |placeholder| {
            let write = key::write(private, placeholder);
            if late.iter().any(|name| placeholder.uses(name)) {
                return write;
            }
            index += 1;
            let piece = format_ident!("__piece{template_index}_{index}");
            before_body.extend(
                quote!(let #piece = { let mut __key = #private::KeyBuilder::piece(); #write __key };),
            );
            quote!(__key.append(&#piece);)
        })
    }
}

fn repeat(Each { variable, source }: &Each, result: Option<&Ident>, statement: &TokenStream) -> TokenStream {
    // A variable or field is only borrowed. Anything else, such as `map.keys()`, is iterated as it is.
    let iter =
        matches!(source, Expr::Path(_) | Expr::Field(_)).then(|| quote_spanned!(at(source.span())=> .iter()));
    // `result` must mean the generated variable even if a `macro_rules!` passed the expression in.
    let source = tokens::map(quote!(#source), &mut |mut token| {
        if let Some(result) = result.filter(|result| **result == token.to_string()) {
            token.set_span(result.span().located_at(token.span()));
        }
        token
    });
    // The explicit call keeps the compiler from warning of a loop over an `Option`.
    quote!(for #variable in ::core::iter::IntoIterator::into_iter((#source) #iter) { #statement })
}
