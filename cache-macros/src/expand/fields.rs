//! The part of the key check that spans two functions. An entry may key on `{user.id}` while a reader of
//! `profile(user)` uses `user.role`. Neither attribute sees the other, so each lists its fields for the runtime.
//!
//! A field is written as its parameter's position and then its path: `["0", "role"]`.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{Expr, FnArg, Pat};

use super::Expansion;
use crate::attribute::Attribute;
use crate::parse::{Expression, Place, cfg, uses};
use crate::tokens::unraw;

impl Expansion<'_> {
    /// What a `#[cache_entry]` has in its key or in `skip`.
    pub(super) fn covered_fields(&self) -> TokenStream {
        let inputs = self.function.item.sig.inputs.iter().filter(|input| !cfg::is_absent(input));
        let mut fields = Vec::new();
        for (position, input) in inputs.enumerate() {
            let Some(parameter) = parameter(input) else {
                fields.push(field(position, &[]));
                continue;
            };
            let declared = self.options.keyed().chain(self.options.skipped());
            fields.extend(declared.filter_map(|place| Some(field(position, place.path_from(&parameter)?))));
        }
        quote!(&[#(#fields),*])
    }

    /// In a reader, a statement that holds `__entry` to the fields which the body uses of its arguments.
    pub(super) fn require_fields(&self, entry: &Expression) -> Option<TokenStream> {
        if !matches!(self.attribute, Attribute::Cacheable | Attribute::Batch) {
            return None;
        }
        let (function, arguments) = call(&entry.expr)?;
        let (function, used, mut fields) = (unraw(function), self.function.uses(), Vec::new());
        // A field that is skipped, or is passed a second time, is covered whatever the entry does with this argument.
        let needs_entry = |used: &&Place| {
            !self.options.skipped().iter().any(|skipped| skipped.contains(used))
                && entry.places.iter().filter(|passed| passed.contains(used)).count() == 1
        };
        for (position, argument) in arguments.into_iter().enumerate() {
            let Some(argument) = uses::place_of(argument) else { continue };
            let paths = used.iter().filter(needs_entry).filter_map(|used| used.path_from(&argument));
            fields.extend(paths.filter(|path| !path.is_empty()).map(|path| field(position, path)));
        }
        let private = &self.private;
        let require = quote!(let __entry = #private::require_fields(__entry, #function, &[#(#fields),*]););
        (!fields.is_empty()).then_some(require)
    }
}

fn field(position: usize, path: &[String]) -> TokenStream {
    let position = position.to_string();
    quote!(&[#position, #(#path),*])
}

/// `None` for a pattern.
fn parameter(input: &FnArg) -> Option<Place> {
    match input {
        FnArg::Receiver(receiver) => Some(Place::new("self", receiver.self_token.span)),
        FnArg::Typed(typed) => match &*typed.pat {
            Pat::Ident(binding) => Some(Place::of(&binding.ident)),
            _ => None,
        },
    }
}

/// The function's name and its arguments, the receiver first.
fn call(expr: &Expr) -> Option<(&Ident, Vec<&Expr>)> {
    match expr {
        Expr::MethodCall(call) => {
            Some((&call.method, [&*call.receiver].into_iter().chain(&call.args).collect()))
        }
        Expr::Call(call) => match &*call.func {
            Expr::Path(function) => Some((&function.path.segments.last()?.ident, call.args.iter().collect())),
            _ => None,
        },
        _ => None,
    }
}
