//! Parameters under `#[cfg]`. An attribute cannot evaluate a condition, so it has the compiler choose between
//! two copies of the function, and runs again on the one that is left.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, FnArg, ItemFn, parse_quote};

/// A copy for each outcome of the first open condition, if there is one. `attribute` goes on both.
///
/// ```text
/// #[cfg(unix)]      #[attribute] async fn f(id: u64, mode: u32)
/// #[cfg(not(unix))] #[attribute] async fn f(id: u64, #[cfg(any())] mode: u32)
/// ```
pub fn split(item: &ItemFn, attribute: &TokenStream) -> Option<TokenStream> {
    let present = item.sig.inputs.iter().filter(|input| !is_absent(input));
    let open = present.flat_map(attributes).find_map(condition)?;
    let is_open = |attribute: &Attribute| has_condition(attribute, open);

    let (mut with, mut without) = (item.clone(), item.clone());
    for input in &mut with.sig.inputs {
        attributes_mut(input).retain(|attribute| !is_open(attribute));
    }
    for attribute in without.sig.inputs.iter_mut().flat_map(attributes_mut) {
        if is_open(attribute) {
            *attribute = parse_quote!(#[cfg(any())]);
        }
    }
    Some(quote! {
        #[cfg(#open)] #attribute #with
        #[cfg(not(#open))] #attribute #without
    })
}

/// Whether this build lacks the parameter. It stays in the signature so that `skip` can name it.
pub fn is_absent(input: &FnArg) -> bool {
    attributes(input).iter().any(|attribute| has_condition(attribute, &quote!(any())))
}

fn has_condition(attribute: &Attribute, wanted: &TokenStream) -> bool {
    let text = |tokens: &TokenStream| tokens.to_string().replace(' ', "");
    condition(attribute).is_some_and(|condition| text(condition) == text(wanted))
}

fn condition(attribute: &Attribute) -> Option<&TokenStream> {
    let list = attribute.meta.require_list().ok()?;
    list.path.is_ident("cfg").then_some(&list.tokens)
}

fn attributes(input: &FnArg) -> &[Attribute] {
    match input {
        FnArg::Receiver(receiver) => &receiver.attrs,
        FnArg::Typed(typed) => &typed.attrs,
    }
}

fn attributes_mut(input: &mut FnArg) -> &mut Vec<Attribute> {
    match input {
        FnArg::Receiver(receiver) => &mut receiver.attrs,
        FnArg::Typed(typed) => &mut typed.attrs,
    }
}
