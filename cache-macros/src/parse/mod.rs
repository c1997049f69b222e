//! The first stage: tokens to options, templates and the parts of a function.

mod borrows;
mod function;
mod options;
mod setting;
mod template;
mod value;

pub use borrows::{Copying, holds_borrow};
pub use function::{Argument, Function, Passing};
pub use options::Options;
pub use template::{Part, Placeholder, Template};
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
