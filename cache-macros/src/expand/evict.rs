//! `#[cache_evict]`

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use super::{Expansion, key};
use crate::parse::{Each, Tag, Template, uses};
use crate::tokens::{at, mentions};

/// The statements that add keys and tags to `__eviction`, by when they can run.
#[derive(Default)]
struct Targets {
    before_body: TokenStream,
    after_ok: TokenStream,
    /// The variables in which `before_body` leaves parts of keys for `after_ok`.
    pieces: Vec<Ident>,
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
        let (before_body, after_ok) = self.with_when(self.targets());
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

    /// The statements for before the body and for after an `Ok`, under the condition `when`.
    fn with_when(&self, Targets { before_body, after_ok, pieces }: Targets) -> (TokenStream, TokenStream) {
        let private = &self.private;
        let Some(when) = self.options.when.as_deref() else {
            return (quote!(#(let #pieces;)* #before_body), after_ok);
        };
        let places = uses::in_expr(when);
        let is_about_result = self
            .function
            .result_variable()
            .is_some_and(|result| places.iter().any(|place| place.is_in(&result)));
        let when = self.with_result(when);
        if is_about_result {
            // Without a result, the write may have happened all the same, so only an `Ok` can call the eviction off.
            let cancel =
                quote!(let __when: bool = #when; if !__when { __eviction.cancel(); return __output; });
            return (quote!(#(let #pieces;)* #before_body), quote!(#cancel #after_ok));
        }
        let before_body = quote! {
            let __when: bool = #when;
            #(let mut #pieces = #private::KeyBuilder::new();)*
            if __when { #before_body }
        };
        (before_body, if after_ok.is_empty() { after_ok } else { quote!(if __when { #after_ok }) })
    }

    fn targets(&self) -> Targets {
        let (options, cache, mut targets) = (self.options, self.cache(), Targets::default());
        if options.all.is_some() {
            targets.before_body.extend(quote!(__eviction.all(#cache);));
        }
        if let Some(key) = &options.key {
            let key_text = self.render(key, &mut targets);
            self.add(quote!(__eviction.key(#cache, &#key_text);), |name| key.uses(name), &mut targets);
        }
        if let Some(entry) = &options.entry {
            let value = self.entry(entry);
            self.add(quote!(__eviction.entry(&#value);), |name| entry.uses(name), &mut targets);
        }
        for tag in options.tags() {
            let value = match tag {
                Tag::Template(template) => self.render(template, &mut targets),
                Tag::Key(expression) => self.tag(expression),
            };
            self.add(quote!(__eviction.tag(&#value);), |name| tag.uses(name), &mut targets);
        }
        targets
    }

    /// Puts a statement that `uses` some variables where they are known.
    fn add(&self, statement: TokenStream, uses: impl Fn(&Ident) -> bool, targets: &mut Targets) {
        let stage = if self.is_late(&uses) { &mut targets.after_ok } else { &mut targets.before_body };
        stage.extend(match &self.options.each {
            Some(each) if uses(&each.variable) => self.repeat(each, &statement),
            _ => statement,
        });
    }

    /// Whether code that `uses` some variables has to wait for `result`.
    fn is_late(&self, uses: impl Fn(&Ident) -> bool) -> bool {
        let Some(result) = self.function.result_variable() else { return false };
        let goes_over_result = |each: &Each| uses(&each.variable) && mentions(&each.source, &result);
        uses(&result) || self.options.each.as_deref().is_some_and(goes_over_result)
    }

    /// The body may consume the arguments, so in a template that waits for `result`, their placeholders are
    /// rendered before it.
    fn render(&self, template: &Template, targets: &mut Targets) -> TokenStream {
        let private = &self.private;
        if !self.is_late(|name| template.uses(name)) {
            return key::render(private, template);
        }
        let variable = self.options.each.as_ref().map(|each| each.variable.clone());
        let late: Vec<_> = variable.into_iter().chain(self.function.result_variable()).collect();
        key::render_with(private, template, |placeholder| {
            let write = key::write(private, placeholder);
            if late.iter().any(|name| placeholder.uses(name)) {
                return write;
            }
            let piece = format_ident!("__piece{}", targets.pieces.len());
            targets
                .before_body
                .extend(quote!({ let mut __key = #private::KeyBuilder::piece(); #write #piece = __key; }));
            targets.pieces.push(piece.clone());
            quote!(__key.append(&#piece);)
        })
    }

    fn repeat(&self, Each { variable, source }: &Each, statement: &TokenStream) -> TokenStream {
        // A variable or field is only borrowed. Anything else, such as `map.keys()`, is iterated as it is.
        let iter = matches!(source, Expr::Path(_) | Expr::Field(_))
            .then(|| quote_spanned!(at(source.span())=> .iter()));
        let source = self.with_result(source);
        // The explicit call keeps the compiler from warning of a loop over an `Option`.
        quote!(for #variable in ::core::iter::IntoIterator::into_iter((#source) #iter) { #statement })
    }
}
