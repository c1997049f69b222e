//! Templates to code that builds a key.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Path, Result, Token};

use super::Expansion;
use super::registration::possible_tag;
use crate::parse::{Expression, Part, Placeholder, Tag, Template};
use crate::tokens::{self, at, relocate};

pub fn cache_key(input: TokenStream) -> Result<TokenStream> {
    let parser = |input: ParseStream| {
        let krate: Path = input.parse()?;
        input.parse::<Token![,]>()?;
        let template = input.parse()?;
        if input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            return Err(
                input.error("`cache_key!` takes only a template: name the variables in it, as in \"{id}\"")
            );
        }
        let private = quote!(#krate::__private);
        let (registration, key) = (possible_tag(&private, &template), render(&private, &template));
        Ok(quote!({ #registration #key }))
    };
    parser.parse2(input)
}

/// `"user:{id}"` becomes `{ let mut key = KeyBuilder::new(); key.literal("user:"); key.value(&id); key.finish() }`.
pub fn render(private: &TokenStream, template: &Template) -> TokenStream {
    render_with(private, template, |placeholder| write(private, placeholder))
}

/// Like [`render`], with `write` giving the statement that adds a placeholder to `__key`.
pub fn render_with(
    private: &TokenStream,
    template: &Template,
    mut write: impl FnMut(&Placeholder) -> TokenStream,
) -> TokenStream {
    let steps = template.parts.iter().map(|part| match part {
        Part::Literal(text) => quote!(__key.literal(#text);),
        Part::Placeholder(placeholder) => write(placeholder),
    });
    quote!({
        let mut __key = #private::KeyBuilder::new();
        #(#steps)*
        __key.finish()
    })
}

pub fn write(private: &TokenStream, placeholder: &Placeholder) -> TokenStream {
    let value = &placeholder.value;
    write_reference(private, placeholder, &quote_spanned!(at(placeholder.span)=> &#value))
}

fn write_reference(private: &TokenStream, placeholder: &Placeholder, reference: &TokenStream) -> TokenStream {
    let span = at(placeholder.span);
    let function = Ident::new(if placeholder.hashed { "write_hashed" } else { "write_value" }, span);
    let private = relocate(private, span);
    quote_spanned!(span=> #private::#function(&mut __key, #reference);)
}

/// Like [`write`], and also asks the value's type whether another value has the same text. That needs a type that
/// is already known, as an argument's is and a variable's in `cache_key!` may not be.
fn write_checked(private: &TokenStream, placeholder: &Placeholder) -> TokenStream {
    let (value, span) = (&placeholder.value, at(placeholder.span));
    let variable = Ident::new("__value", span);
    let write = write_reference(private, placeholder, &quote!(#variable));
    quote! {
        match &#value {
            #variable => {
                #write
                #[allow(unused_imports)]
                use #private::{HasParts as _, PartsFallback as _};
                let __parts = #variable.__parts().inner().inner().inner();
                let __probe = __parts.probe();
                __parts.check(&mut __key, __probe.decoder(), __probe.equality(), __probe.debug());
            }
        }
    }
}

impl Expansion<'_> {
    pub(super) fn key(&self) -> Option<TokenStream> {
        self.options.key.as_ref().map(|key| render(&self.private, key))
    }

    /// The key with its tags.
    pub(super) fn item(&self) -> TokenStream {
        if self.options.entry.is_some() {
            return quote!(__entry_item);
        }
        let private = &self.private;
        let write = |placeholder: &Placeholder| write_checked(private, placeholder);
        let key = self.options.key.as_ref().map(|key| render_with(private, key, write));
        let tags = self.options.tags().iter().map(|tag| match tag {
            Tag::Template(template) => render(private, template),
            Tag::Key(expression) => self.tag(expression),
        });
        quote!(#private::Item { key: #key, tags: ::std::vec![#(#tags),*] })
    }

    pub(super) fn tag(&self, tag: &Expression) -> TokenStream {
        let span = at(tag.expr.span());
        let (private, value) = (relocate(&self.private, span), self.evaluate(tag));
        quote_spanned!(span=> #private::tag(&(#value)))
    }

    /// The expression, with the variable of `each` by value, as a function such as `title(id)` takes it.
    pub(super) fn evaluate(&self, expression: &Expression) -> TokenStream {
        let (private, expr) = (&self.private, self.with_result(&expression.expr));
        let Some(variable) = self.options.each.as_ref().map(|each| &each.variable) else { return expr };
        if !expression.places.iter().any(|place| place.is_in(variable) && !place.has_fields()) {
            return expr;
        }
        quote!({
            let #variable = #private::Probe::of(&#variable).by_value(#variable);
            #expr
        })
    }

    /// Makes `result` mean an eviction's generated variable, even if a `macro_rules!` passed the code in.
    pub(super) fn with_result(&self, code: &impl ToTokens) -> TokenStream {
        let Some(result) = self.function.result_variable() else { return code.to_token_stream() };
        tokens::map(code.to_token_stream(), &mut |mut token| {
            if result == token.to_string() {
                token.set_span(result.span().located_at(token.span()));
            }
            token
        })
    }
}
