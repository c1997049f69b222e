//! The stages that every attribute goes through.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Error, ItemFn, Result, Token, parse_quote};

use crate::attribute::Attribute;
use crate::parse::{Function, Options, cfg, supply_body};
use crate::{expand, validate};

impl Attribute {
    pub fn apply(self, options: TokenStream, item: TokenStream) -> TokenStream {
        // The item goes out with the error, so that its callers do not fail too.
        self.try_apply(&options, item.clone()).unwrap_or_else(|error| match self {
            Self::Entry => {
                let item = supply_body(item, &quote!(::core::unreachable!()));
                with_error(error, &quote!(#[allow(unused_variables)] #item))
            }
            _ => with_error(error, &item),
        })
    }

    fn try_apply(self, written: &TokenStream, item: TokenStream) -> Result<TokenStream> {
        let mut options = Options::parse(self, written.clone())?;
        let function = Function::parse(self, item)?;
        let (krate, name) = (options.krate(), self.ident());
        if let Some(copies) = cfg::split(&function.item, &quote!(#[#krate::#name(#written)])) {
            return Ok(copies);
        }
        validate::check(self, &mut options, &function)?;
        // This error leaves the function expanded, or whatever only its options use would be reported as unused.
        let uncovered =
            validate::coverage::check(self, &options, &function).err().map(Error::into_compile_error);
        let deferred = self.defer(written, &options, function.item.clone());
        let item = deferred.unwrap_or_else(|| expand::attribute(self, &options, &function));
        Ok(quote!(#uncovered #item))
    }

    pub fn resume(input: TokenStream, item: TokenStream) -> TokenStream {
        let parser = |input: ParseStream| {
            let name = input.parse()?;
            input.parse::<Token![,]>()?;
            let attribute = Self::named(&name).ok_or_else(|| Error::new(name.span(), "unknown attribute"))?;
            let mut options = Options::parse(attribute, input.parse()?)?;
            let function = Function::parse(attribute, item.clone())?;
            validate::check(attribute, &mut options, &function)?;
            Ok(expand::attribute(attribute, &options, &function))
        };
        parser.parse2(input).unwrap_or_else(|error| with_error(error, &item))
    }

    /// Rust expands the top attribute first, which would make it the innermost layer. Readers expect the
    /// opposite (`#[distributed_lock]` above `#[cache_evict]` evicts under the lock), so an attribute moves
    /// itself behind the last one of its family.
    fn defer(self, written: &TokenStream, options: &Options, mut item: ItemFn) -> Option<TokenStream> {
        let last = item.attrs.iter().rposition(|other| {
            other.path().segments.last().is_some_and(|segment| Self::named(&segment.ident).is_some())
        })?;
        let (private, name) = (options.private(), self.ident());
        item.attrs.insert(last + 1, parse_quote!(#[#private::deferred(#name, #written)]));
        Some(item.into_token_stream())
    }
}

fn with_error(error: Error, item: &TokenStream) -> TokenStream {
    let error = error.into_compile_error();
    quote!(#error #item)
}
