//! The last stage: the body, kept in place, becomes the argument of a call into the runtime.
//!
//! Generated variables start with `__`. Each is bound before the body's `async` block or closure takes the
//! arguments, and most are bound by their own `let`, so that no temporary is stored in the future.

mod batch;
mod body;
mod cacheable;
mod entry;
mod evict;
mod fields;
mod instance;
mod key;
mod not_found;
mod registration;
mod site;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse_quote;

pub use key::cache_key;

use crate::attribute::Attribute;
use crate::parse::{Argument, Function, Options};

struct Expansion<'a> {
    attribute: Attribute,
    options: &'a Options,
    function: &'a Function,
    /// The path of the runtime's `__private` module.
    private: TokenStream,
}

pub fn attribute(attribute: Attribute, options: &Options, function: &Function) -> TokenStream {
    let expansion = Expansion { attribute, options, function, private: options.private() };
    let statements = match attribute {
        Attribute::Cacheable => expansion.cacheable(),
        Attribute::Batch => expansion.batch(),
        Attribute::Evict => expansion.evict(),
        Attribute::Put => expansion.put(),
        Attribute::Lock => expansion.lock(),
        Attribute::Entry => expansion.declaration(),
    };
    let registration = expansion.registration();
    let mut item = function.with_body(quote!(#registration #statements));
    if attribute == Attribute::Entry {
        // The generated body only borrows the parameters, and may not need those that are skipped.
        let lints = quote!(unused_variables, clippy::needless_pass_by_value, clippy::unused_self);
        item.attrs.insert(0, parse_quote!(#[allow(#lints)]));
    }
    if function.arguments.iter().any(Argument::is_underscored) {
        item.attrs.insert(0, parse_quote!(#[allow(clippy::used_underscore_binding)]));
    }
    item.into_token_stream()
}

impl Expansion<'_> {
    /// `put(site, item, types, ttl_of, async move { body }, hold).await`
    fn put(&self) -> TokenStream {
        let (private, body, item, hold) = (&self.private, self.lift(&self.body()), self.item(), self.hold());
        let (site, types, ttl_of) = (self.site(), self.types(&quote!(__returns.value())), self.ttl_of());
        let (entry, when) = (self.open_entry(), self.when());
        quote! {
            #site
            #entry
            #types
            #when
            let __item = #item;
            __returns.output(#private::put(__site, __item, __types, #ttl_of, #body, |__output| #hold).await)
        }
    }

    /// `locked(runtime, key, policy, fail, async move { body }, hold).await`
    fn lock(&self) -> TokenStream {
        let (private, body, key, hold) = (&self.private, self.body(), self.key(), self.hold());
        let (returns, runtime, policy, fail) =
            (self.returns(), self.runtime(), self.policy(), self.converter());
        quote! {
            #returns
            #runtime
            #policy
            let __key = #key;
            __returns.output(
                #private::locked(__runtime, __key, __policy, #fail, __returns.lift(#body), |__output| #hold).await,
            )
        }
    }

    /// Decides by the type of `__output` whether it can wait for the runtime to finish.
    fn hold(&self) -> TokenStream {
        let private = &self.private;
        quote!(#private::Probe::of(&__output).hold(__output))
    }
}
