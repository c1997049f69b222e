//! What tells the instantiations of a generic function apart.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::GenericParam;

use super::Expansion;
use crate::parse::{Argument, has_impl_trait};
use crate::tokens::mentions;

impl Expansion<'_> {
    /// An attribute cannot see the `impl` or trait around its function, so the runtime finds that part in the
    /// names of a closure and of an item.
    pub(super) fn instance(&self) -> TokenStream {
        let private = &self.private;
        let parameters =
            self.function.item.sig.generics.params.iter().filter_map(|parameter| match parameter {
                GenericParam::Type(syn::TypeParam { ident, .. }) if self.matters(ident) => {
                    Some(quote!(::core::any::type_name::<#ident>()))
                }
                GenericParam::Const(syn::ConstParam { ident, .. }) if self.matters(ident) => {
                    Some(quote!(#ident))
                }
                _ => None,
            });
        let anonymous = self
            .function
            .arguments
            .iter()
            .filter(|argument| self.is_in_key(argument) && has_impl_trait(&argument.ty));
        let anonymous = anonymous.map(|Argument { name, .. }| quote!(::core::any::type_name_of_val(&#name)));
        let parameters = parameters.chain(anonymous);
        quote!({
            enum __Here {}
            #private::instance::<__Here>(|| (), &[#(&#parameters),*])
        })
    }

    /// A parameter that only skipped arguments use, like the `E` of `db: E`, cannot change the value.
    fn matters(&self, parameter: &Ident) -> bool {
        let function = self.function;
        let mut users =
            function.arguments.iter().filter(|argument| mentions(&argument.ty, parameter)).peekable();
        users.peek().is_none()
            || users.any(|argument| self.is_in_key(argument))
            || mentions(&function.output, parameter)
            || mentions(&function.body, parameter)
    }

    fn is_in_key(&self, argument: &Argument) -> bool {
        self.options.is_keyed(&argument.name)
            || self.options.each.as_ref().is_some_and(|each| each.is_over(&argument.name))
    }
}
