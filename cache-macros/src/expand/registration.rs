//! What `cache_runtime::check` learns of each attribute, through a static that the linker collects.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use super::Expansion;
use super::site::is_associated;
use crate::attribute::Attribute;
use crate::parse::{Part, Template};
use crate::tokens::unraw;

impl Expansion<'_> {
    pub(super) fn registration(&self) -> Option<TokenStream> {
        let (private, options) = (&self.private, self.options);
        // The compiler checks a use of an entry, whose declaration is registered.
        if options.cache.is_none() && options.templates().next().is_none() {
            return None;
        }
        let role = match self.attribute {
            Attribute::Cacheable | Attribute::Batch | Attribute::Entry => quote!(Reader),
            Attribute::Put => quote!(Put),
            Attribute::Evict => quote!(Eviction),
            Attribute::Lock => return None,
        };
        // A static cannot name `Self` or a type parameter.
        let cache = optional(options.cache.as_deref().filter(|cache| !is_associated(cache)));
        let key = optional(options.key.as_ref().map(|key| &key.text));
        let tags = options.tags().iter().map(|tag| optional(tag.template().map(|template| &template.text)));
        let function = unraw(&self.function.item.sig.ident);
        Some(quote! {
            #private::submit! {
                #private::Registration {
                    role: #private::Role::#role,
                    cache: #cache,
                    key: #key,
                    tags: &[#(#tags),*],
                    function: #function,
                    file: ::core::file!(),
                    line: ::core::line!(),
                }
            }
        })
    }
}

/// A `cache_key!` that starts with a name may be some reader's tag.
pub fn possible_tag(private: &TokenStream, template: &Template) -> Option<TokenStream> {
    let text = &template.text;
    matches!(template.parts.first(), Some(Part::Literal(_)))
        .then(|| quote!(#private::submit! { #private::PossibleTag(#text) }))
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
