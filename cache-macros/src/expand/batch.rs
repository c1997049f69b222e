//! `#[distributed_cacheable_batch]`

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::Type;
use syn::spanned::Spanned;

use super::Expansion;
use super::body::{rebinding, take};
use crate::parse::{Argument, Passing};
use crate::tokens::{at, relocate};

impl Expansion<'_> {
    /// `batch(…, ids, items, move |missing| async move { let ids = &missing; body }).await`
    pub(super) fn batch(&self) -> TokenStream {
        let each = self.options.each.as_ref().expect("validation requires `each`");
        let is_ids = |argument: &&Argument| each.is_over(&argument.name);
        let ids = self.function.arguments.iter().find(is_ids).expect("validation finds the argument");

        let (private, items) = (&self.private, self.items(&each.variable));
        let (site, types, when) = (self.site(), self.types(&quote!(__rows.value())), self.when());
        let (rows, ttl_of, body) = (self.rows(), self.ttl_of(), self.block());
        let (all_ids, missing_ids) = self.ids(ids);
        quote! {
            #site
            let __rows = #rows;
            #when
            let __ids = #all_ids;
            #items
            #types
            __returns.output(
                #private::batch(__site, __ids, __items, __rows, __types, #ttl_of, move |__missing| {
                    __returns.lift(async move {
                        #[allow(unused_variables)]
                        #missing_ids
                        #body
                    })
                })
                .await,
            )
        }
    }

    /// Binds `__items`, and with `entry` also `__site`, for which it takes at least one id.
    fn items(&self, variable: &Ident) -> TokenStream {
        let Some(entry) = &self.options.entry else {
            let item = self.item();
            return quote!(let __items = __ids.items(__when, |#variable| #item););
        };
        let (entry, site) = (self.entry(entry), Self::site_of_declaration());
        quote! {
            let ::core::option::Option::Some((__declaration, __items)) = __ids.entries(|#variable| #entry) else {
                return __returns.output(::core::result::Result::Ok(__rows.none()));
            };
            let __items = __when.then_some(__items);
            #site
        }
    }

    /// How the returned collection is taken apart into entries.
    fn rows(&self) -> TokenStream {
        let span = at(self.function.output.span());
        match &self.options.key_of {
            Some(key_of) => quote_spanned!(span=> __returns.value().rows_by(#key_of)),
            None => quote_spanned!(span=> __returns.value().rows_of_pairs()),
        }
    }

    /// An expression for the ids asked for, and a statement that binds the argument to `__missing`.
    fn ids(&self, ids: &Argument) -> (TokenStream, TokenStream) {
        let span = at(ids.name.span());
        let (private, taken, pattern) = (relocate(&self.private, span), take(ids), rebinding(ids));
        match ids.bare_type() {
            Type::Reference(syn::TypeReference { elem, .. }) if ids.passing == Passing::Shared => (
                quote_spanned!(span=> #private::ids(<#elem as ::std::borrow::ToOwned>::to_owned(#taken))),
                quote!(let #pattern: &#elem = &__missing;),
            ),
            _ => (quote_spanned!(span=> #private::ids(#taken)), quote!(let #pattern = __missing;)),
        }
    }
}
