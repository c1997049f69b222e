//! Rust code that names an entry or a tag, such as `title(id)`.

use proc_macro2::Ident;
use syn::parse::{Parse, ParseStream};
use syn::{Expr, Result};

use super::value::plain;
use super::{Place, Template, bail, ungroup, uses};

pub struct Expression {
    pub expr: Expr,
    /// The variables and fields that it reads.
    pub places: Vec<Place>,
}

impl Expression {
    pub fn uses(&self, name: &Ident) -> bool {
        self.places.iter().any(|place| place.is_in(name))
    }
}

impl Parse for Expression {
    fn parse(input: ParseStream) -> Result<Self> {
        let expr = ungroup(input.parse()?);
        Ok(Self { places: uses::in_expr(&expr), expr })
    }
}

pub fn entry(name: &Ident, input: ParseStream) -> Result<Expression> {
    let entry: Expression = plain(name, input)?;
    if matches!(entry.expr, Expr::Lit(_)) {
        bail!(entry.expr, "expected a call of a `#[cache_entry]` function, such as `title(id)`");
    }
    Ok(entry)
}

pub enum Tag {
    Template(Template),
    /// An expression of type `Key`.
    Key(Expression),
}

impl Tag {
    pub fn uses(&self, name: &Ident) -> bool {
        match self {
            Self::Template(template) => template.uses(name),
            Self::Key(expression) => expression.uses(name),
        }
    }

    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Template(template) => Some(template),
            Self::Key(_) => None,
        }
    }

    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Template(_) => None,
            Self::Key(expression) => Some(expression),
        }
    }
}

impl Parse for Tag {
    fn parse(input: ParseStream) -> Result<Self> {
        match input.fork().parse().map(ungroup) {
            Ok(Expr::Lit(_)) | Err(_) => input.parse().map(Self::Template),
            Ok(_) => input.parse().map(Self::Key),
        }
    }
}
