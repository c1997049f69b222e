//! What a type's spelling shows about the borrows that it holds.

use syn::visit::{self, Visit};
use syn::{GenericArgument, Lifetime, PathArguments, Type, TypeReference};

use super::{Argument, Passing};

/// How a background refresh gets an argument of its own.
pub enum Copying {
    Move,
    Reference,
    OptionalReference,
}

impl Copying {
    /// `None` if the signature shows that there is no way.
    pub fn of(argument: &Argument) -> Option<Self> {
        let is_copyable =
            |reference: &TypeReference| reference.mutability.is_none() && !holds_borrow(&reference.elem);
        match argument.bare_type() {
            _ if argument.passing == Passing::Exclusive => None,
            ty if !holds_borrow(ty) => Some(Self::Move),
            Type::Reference(reference) if argument.passing == Passing::Shared => {
                is_copyable(reference).then_some(Self::Reference)
            }
            ty => optional_reference(ty).is_some_and(is_copyable).then_some(Self::OptionalReference),
        }
    }
}

fn optional_reference(ty: &Type) -> Option<&TypeReference> {
    let Type::Path(path) = ty else { return None };
    let option = path.path.segments.last().filter(|last| last.ident == "Option")?;
    let PathArguments::AngleBracketed(list) = &option.arguments else { return None };
    match list.args.first()? {
        GenericArgument::Type(Type::Reference(reference)) => Some(reference),
        _ => None,
    }
}

/// Whether `ty` shows a lifetime other than `'static`.
pub fn holds_borrow(ty: &Type) -> bool {
    struct Borrows(bool);
    impl Visit<'_> for Borrows {
        fn visit_lifetime(&mut self, lifetime: &Lifetime) {
            self.0 |= lifetime.ident != "static";
        }

        fn visit_type(&mut self, ty: &Type) {
            match ty {
                Type::Reference(TypeReference { lifetime: None, .. }) => self.0 = true,
                // Their lifetimes are bounds, or belong to a signature as in `dyn Fn(&str)`.
                Type::FnPtr(_) | Type::ImplTrait(_) => {}
                _ => visit::visit_type(self, ty),
            }
        }

        fn visit_parenthesized_generic_arguments(&mut self, _: &syn::ParenthesizedGenericArguments) {}
    }
    let mut borrows = Borrows(false);
    borrows.visit_type(ty);
    borrows.0
}
