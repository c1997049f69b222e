//! `#[cache_entry]`, and `entry = …` in the other attributes.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::Expansion;
use crate::parse::Expression;
use crate::tokens::{at, relocate, unraw};

impl Expansion<'_> {
    /// `Declaration { cache, policy, storage, … }.entry(item)`
    pub(super) fn declaration(&self) -> TokenStream {
        let (private, name, value) = (&self.private, unraw(&self.function.item.sig.ident), self.output());
        let (policy, cache, instance, item) = (self.policy(), self.cache(), self.instance(), self.item());
        let storage = self.storage(&quote!(#private::Probe::<#value>::NEW));
        let optional_storage = self.storage(&quote!(#private::Probe::<#value>::NEW.optional()));
        let covered = self.covered_fields();
        quote! {
            #policy
            let __declaration = #private::Declaration {
                function: ::core::concat!(::core::module_path!(), "::", #name),
                covered: #covered,
                cache: #cache,
                policy: *__policy,
                instance: #instance,
                storage: || #storage,
                optional_storage: || #optional_storage,
            };
            __declaration.entry(#item)
        }
    }

    /// The expression as an `Entry`, so that anything else is a plain mismatch.
    pub(super) fn entry(&self, entry: &Expression) -> TokenStream {
        let span = at(entry.expr.span());
        let (krate, value) = (relocate(&self.options.krate(), span), self.evaluate(entry));
        let require = self.require_fields(entry);
        quote_spanned!(span=> { let __entry: #krate::Entry<_> = #value; #require __entry })
    }

    /// With `entry`, binds `__site`, and `__declaration` and `__entry_item` for [`Self::types`] and [`Self::item`].
    pub(super) fn open_entry(&self) -> Option<TokenStream> {
        let (private, entry) = (&self.private, self.entry(self.options.entry.as_ref()?));
        let site = Self::site_of_declaration();
        Some(quote! {
            let (__declaration, __entry_item) = #private::open(#entry);
            #site
        })
    }

    /// Binds `__site`, from `__declaration` and the function's own options.
    pub(super) fn site_of_declaration() -> TokenStream {
        quote! {
            let __declaration = __declaration.for_caller(__policy, __instance);
            let __site = __declaration.site(__runtime);
        }
    }
}
