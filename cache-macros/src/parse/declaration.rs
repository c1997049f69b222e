//! The signature under `#[cache_entry]`, which has no body.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, GenericArgument, ItemFn, PathArguments, Result, ReturnType, Type};

use super::bail;
use super::function::bare;

const EXAMPLE: &str = "`fn title(id: u64) -> Entry<String>;`";

/// The function with an empty body, and the type of its entries' values.
pub fn parse(tokens: TokenStream) -> Result<(ItemFn, Type)> {
    let item: ItemFn = syn::parse2(supply_body(tokens, &quote!())).map_err(|_| {
        Error::new(Span::call_site(), format!("`#[cache_entry]` goes on a signature such as {EXAMPLE}"))
    })?;
    if let Some(asyncness) = item.sig.asyncness {
        bail!(asyncness, "an entry only names a value, so it is not `async`: write {EXAMPLE}");
    }
    if !item.block.stmts.is_empty() {
        bail!(item.block, "`#[cache_entry]` writes the body: end the signature with `;`");
    }
    let Some(value) = value_type(&item.sig.output).cloned() else {
        bail!(item.sig.ident, "say what the entry holds, as in {EXAMPLE}");
    };
    Ok((item, value))
}

/// The `T` of `-> Entry<T>`.
fn value_type(output: &ReturnType) -> Option<&Type> {
    let ReturnType::Type(_, entry) = output else { return None };
    let Type::Path(entry) = bare(entry) else { return None };
    let PathArguments::AngleBracketed(list) = &entry.path.segments.last()?.arguments else { return None };
    match list.args.iter().collect::<Vec<_>>()[..] {
        [GenericArgument::Type(value)] => Some(value),
        _ => None,
    }
}

/// Puts `{ body }` in place of a final `;`.
pub fn supply_body(item: TokenStream, body: &TokenStream) -> TokenStream {
    let tokens: Vec<_> = item.clone().into_iter().collect();
    match &tokens[..] {
        [signature @ .., TokenTree::Punct(end)] if end.as_char() == ';' => quote!(#(#signature)* { #body }),
        // An `$item` of a `macro_rules!`.
        [TokenTree::Group(whole)] => supply_body(whole.stream(), body),
        _ => item,
    }
}
