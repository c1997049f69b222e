//! `#[distributed_cacheable_batch]`

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Index, Type};

use super::Expansion;
use super::body::{rebinding, take};
use crate::parse::{Argument, Passing};
use crate::tokens::{at, relocate};

impl Expansion<'_> {
    /// The body may run again, for ids whose loader elsewhere failed, so the other arguments are handed from
    /// run to run. For `(tx: &mut Tx, region: String, ids: &[u64])`:
    ///
    /// ```text
    /// batch(…, ids, items, (tx, region), |mut state, missing| async move {
    ///     let output = { let (tx, region, ids) = (&mut *state.0, state.1.clone(), &missing); async move { … } }.await;
    ///     (state, output)
    /// }).await
    /// ```
    pub(super) fn batch(&self) -> TokenStream {
        let each = self.options.each.as_ref().expect("validation requires `each`");
        let is_ids = |argument: &&Argument| each.is_over(&argument.name);
        let ids = self.function.arguments.iter().find(is_ids).expect("validation finds the argument");
        let others: Vec<_> = self.function.arguments_of_body().filter(|argument| !is_ids(argument)).collect();

        let (private, variable) = (&self.private, &each.variable);
        let (site, types, when) = (self.site(), self.types(&quote!(__rows.value())), self.when());
        let (rows, item, ttl_of, body) = (self.rows(), self.item(), self.ttl_of(), self.rebound_body());
        let (all_ids, missing_ids) = self.ids(ids);
        let taken = others.iter().map(|argument| take(argument));
        let patterns = others.iter().map(|argument| rebinding(argument));
        let lent = others.iter().enumerate().map(|(index, argument)| self.lend(index, argument));
        quote! {
            #site
            let __rows = #rows;
            #types
            #when
            let __ids = #all_ids;
            let __items = __ids.items(__when, |#variable| #item);
            __returns.output(
                #private::batch(__site, __ids, __items, __rows, __types, #ttl_of, (#(#taken,)*), |mut __state, __missing| async move {
                    let __output = {
                        #(#[allow(unused_variables)] let #patterns = #lent;)*
                        #[allow(unused_variables)]
                        #missing_ids
                        __returns.lift(async move #body)
                    }
                    .await;
                    (__state, __output)
                })
                .await,
            )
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

    fn lend(&self, index: usize, argument: &Argument) -> TokenStream {
        let span = at(argument.name.span());
        let (private, index) = (relocate(&self.private, span), Index { span, ..Index::from(index) });
        match argument.passing {
            Passing::Exclusive => quote!(&mut *__state.#index),
            Passing::Shared => quote!(__state.#index),
            Passing::Owned => quote_spanned!(span=> #private::for_one_run(&__state.#index)),
        }
    }
}
