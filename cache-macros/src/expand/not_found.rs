//! `not_found` and `not_found_if`

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::Expansion;
use crate::parse::Passing;
use crate::tokens::{at, mentions};

impl Expansion<'_> {
    /// The `Option` of a function that recognises the error.
    pub(super) fn is_not_found(&self) -> TokenStream {
        match (&self.options.not_found_if, &self.options.not_found) {
            (Some(test), _) => quote!(__returns.not_found_if(#test)),
            (None, Some(error)) => {
                quote!(__returns.not_found_if(|__error| ::core::matches!(__error, #error)))
            }
            (None, None) => quote!(::core::option::Option::None),
        }
    }

    /// Binds `__not_found`, which makes the error for a caller whose body did not run.
    pub(super) fn not_found(&self) -> TokenStream {
        let private = &self.private;
        let Some(error) = &self.options.not_found else {
            return quote!(let __not_found = #private::NotFound::NEVER;);
        };
        // The body takes these arguments, and the expression needs them too.
        let owned = self.function.arguments.iter().filter(|argument| {
            argument.passing == Passing::Owned && argument.name != "self" && mentions(error, &argument.name)
        });
        let names = owned.map(|argument| &argument.name);
        let make = quote_spanned!(at(error.span())=> move || #error);
        quote! {
            let __not_found = {
                #(let #names = ::core::clone::Clone::clone(&#names);)*
                __returns.error().not_found(__returns.make_error(#make))
            };
        }
    }
}
