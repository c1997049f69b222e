//! The first stage: tokens to options, templates and the parts of a function.

mod borrows;
pub mod cfg;
mod declaration;
mod expression;
mod function;
mod options;
mod place;
mod placeholder;
mod setting;
mod template;
pub mod uses;
mod value;

pub use borrows::{Copying, holds_borrow};
pub use declaration::supply_body;
pub use expression::{Expression, Tag};
pub use function::{Argument, Function, Passing, has_impl_trait};
pub use options::Options;
pub use place::Place;
pub use placeholder::Placeholder;
pub use template::{Part, Template};
pub use value::{CACHE_NAME_RULE, Each, Given, Word, chosen, name_of};

/// Returns an error that points at `$tokens`.
macro_rules! bail {
    ($tokens:expr, $($message:tt)+) => {
        return Err(syn::Error::new_spanned(&$tokens, format!($($message)+)))
    };
}
pub(crate) use bail;

/// The expression without the invisible group that `macro_rules!` puts around a fragment.
fn ungroup(mut expr: syn::Expr) -> syn::Expr {
    while let syn::Expr::Group(group) = expr {
        expr = *group.expr;
    }
    expr
}
