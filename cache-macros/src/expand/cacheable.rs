//! `#[distributed_cacheable]`

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};

use super::Expansion;
use super::body::{rebinding, rename_self, take};
use crate::parse::{Argument, Copying};
use crate::tokens::{at, relocate};

impl Expansion<'_> {
    /// `cached(site, item, types, not_found, ttl_of, move || async move { body }).await`
    pub(super) fn cacheable(&self) -> TokenStream {
        let (site, types, when) = (self.site(), self.types(&quote!(__returns.value())), self.when());
        let (entry, item, not_found) = (self.open_entry(), self.item(), self.not_found());
        let call = if self.options.refreshes_in_background(self.attribute) {
            self.call_with_refresh()
        } else {
            let (private, ttl_of, body) = (&self.private, self.ttl_of(), self.lift(&self.body()));
            quote!(#private::cached(__site, __item.as_ref(), &__types, __not_found, #ttl_of, move || #body))
        };
        quote! {
            #site
            #entry
            #types
            #when
            let __item = if __when { ::core::option::Option::Some(#item) } else { ::core::option::Option::None };
            #not_found
            __returns.output(#call.await)
        }
    }

    /// The body becomes a closure that captures nothing, so that it can run on the caller's arguments or on
    /// copies of them. For `(&self, id: u64)`:
    ///
    /// ```text
    /// let body = async |check, this: &_, id| { check.render(|| key).await; … };
    /// cached_with_refresh(…, (self, id),
    ///     |check, (a0, a1)| body(check, a0, a1),
    ///     |check, (a0, a1)| { let a0 = a0.to_owned(); async move { body(check, a0.borrow(), a1).await } })
    /// ```
    fn call_with_refresh(&self) -> TokenStream {
        let (private, ttl_of, body) = (&self.private, self.ttl_of(), self.rebound_body());
        let arguments = self.options.arguments_of_refresh(self.function);
        let check = self.check_again(&arguments);
        let (taken, patterns) = (arguments.iter().map(|a| take(a)), arguments.iter().map(|a| rebinding(a)));

        let [mut names, mut generics, mut types, mut copies, mut lent] = [const { Vec::new() }; 5];
        for (index, argument) in arguments.iter().enumerate() {
            let span = at(argument.name.span());
            let (name, generic) = (format_ident!("__a{index}", span = span), format_ident!("__A{index}"));
            let private = relocate(private, span);
            let (bound, ty, copy, lend) = match Copying::of(argument) {
                Some(Copying::Reference) => (
                    quote!(?::core::marker::Sized),
                    quote!(&#generic),
                    quote_spanned!(span=> #private::copy(#name)),
                    quote!(::core::borrow::Borrow::borrow(&#name)),
                ),
                Some(Copying::OptionalReference) => (
                    quote!(?::core::marker::Sized),
                    quote!(::core::option::Option<&#generic>),
                    quote_spanned!(span=> #name.map(#private::copy)),
                    quote!(#name.as_ref().map(::core::borrow::Borrow::borrow)),
                ),
                _ => (
                    quote!(),
                    quote!(#generic),
                    quote_spanned!(span=> #private::detach(#name)),
                    quote!(#name),
                ),
            };
            names.push(quote!(#name));
            generics.push(quote!(#generic: #bound));
            types.push(ty);
            copies.push(copy);
            lent.push(lend);
        }

        let run_here = self.lift(&quote!(__body(__check, #(#names),*)));
        let run_on_copies =
            self.lift(&quote!(#private::detach_body(async move { __body(__check, #(#lent),*).await })));
        // `__infer` gives the closure the arguments' types, which may be unnameable, for any lifetimes.
        quote!({
            fn __infer<#(#generics,)* __R, __F>(_: &(#(#types,)*), body: __F) -> __F
            where
                __F: ::core::ops::AsyncFnOnce(#private::KeyCheck, #(#types),*) -> __R,
            {
                body
            }
            let __arguments = (#(#taken,)*);
            let __body = __infer(&__arguments, async |__check, #(#[allow(unused_variables)] #patterns),*| {
                let __pause = #check;
                __pause.await;
                #body
            });
            #private::cached_with_refresh(
                __site,
                __item.as_ref(),
                &__types,
                __not_found,
                #ttl_of,
                __arguments,
                move |__check, (#(#names,)*)| #run_here,
                move |__check, (#(#names,)*)| {
                    #(let #names = #copies;)*
                    #run_on_copies
                },
            )
        })
    }

    /// Gives `__check` the key and tags from these arguments, or `None` if they need others and so make no call.
    fn check_again(&self, arguments: &[&Argument]) -> TokenStream {
        if let Some(entry) = &self.options.entry {
            let entry = rename_self(self.entry(entry));
            return quote!(__check.render_entry(|| #entry));
        }
        let is_at_hand = |argument: &Argument| {
            arguments.iter().any(|taken| taken.name == argument.name)
                || !self.options.is_keyed_or_tagged(&argument.name)
        };
        if !self.function.arguments.iter().all(is_at_hand) {
            return quote!(__check.render(|| ::core::option::Option::None));
        }
        let item = rename_self(self.item());
        quote!(__check.render(|| ::core::option::Option::Some(#item)))
    }
}
