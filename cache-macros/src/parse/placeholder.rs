//! What stands between braces in a template.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, LitStr, Result};

use super::{Place, bail, uses};
use crate::tokens::{self, unraw};

pub struct Placeholder {
    pub value: TokenStream,
    pub hashed: bool,
    pub span: Span,
    /// The names that must be variables: where its chain starts, or where its call's arguments do.
    pub variables: Vec<Ident>,
    /// The variables and fields that it reads.
    pub places: Vec<Place>,
}

impl Placeholder {
    pub fn of(variable: Ident) -> Self {
        let (value, span, places) = (variable.to_token_stream(), variable.span(), vec![Place::of(&variable)]);
        Self { value, hashed: false, span, variables: vec![variable], places }
    }

    pub fn parse(inside: &str, source: &LitStr) -> Result<Self> {
        let parse = |text: &str| Self::parse_value(text, source.span());
        if let Some(placeholder) = parse(inside) {
            return Ok(placeholder);
        }
        match inside.rsplit_once(':').and_then(|(value, format)| Some((value, parse(value)?, format))) {
            Some((_, placeholder, "hash")) => Ok(Self { hashed: true, ..placeholder }),
            Some((value, ..)) => {
                bail!(
                    source,
                    "a placeholder has no format options: write `{{{value}}}` or `{{{value}:hash}}`"
                )
            }
            None => bail!(
                source,
                "`{{{inside}}}` is not a placeholder: write an argument, a field, a constant or a call, \
                 such as `{{id}}`, `{{page.size}}`, `{{VERSION}}` or `{{name.trim()}}`"
            ),
        }
    }

    fn parse_value(text: &str, span: Span) -> Option<Self> {
        let written: TokenStream = LitStr::new(text, span).parse().ok()?;
        let with_raw_keywords = tokens::map(written.clone(), &mut make_keyword_raw);
        [written, with_raw_keywords].into_iter().find_map(|value| {
            let expr = syn::parse2(value.clone()).ok()?;
            Some(Self {
                value,
                hashed: false,
                span,
                variables: variables(&expr)?,
                places: uses::in_expr(&expr),
            })
        })
    }

    /// Whether it reads the variable `name`. A field or method of that name does not count.
    pub fn uses(&self, name: &Ident) -> bool {
        self.places.iter().any(|place| place.is_in(name))
    }

    /// Makes each name mean the variable in `scope`, even if a `macro_rules!` wrote only one of the two.
    pub fn bind(&mut self, scope: &[Ident]) {
        self.value = tokens::map(self.value.clone(), &mut |token| {
            let TokenTree::Ident(name) = &token else { return token };
            let Some(variable) = scope.iter().rfind(|variable| unraw(variable) == unraw(name)) else {
                return token;
            };
            let mut variable = variable.clone();
            variable.set_span(variable.span().located_at(name.span()));
            variable.into()
        });
    }
}

/// `None` if `expr` is no name, path or call, nor a chain of fields and methods on one.
fn variables(expr: &Expr) -> Option<Vec<Ident>> {
    match expr {
        Expr::Path(path) => {
            let is_variable = |name: &&Ident| !name.to_string().starts_with(char::is_uppercase);
            Some(path.path.get_ident().filter(is_variable).into_iter().cloned().collect())
        }
        Expr::Field(field) => variables(&field.base),
        Expr::MethodCall(call) => variables(&call.receiver),
        Expr::Call(call) if matches!(*call.func, Expr::Path(_)) => {
            let of_argument = |argument: &Expr| match argument {
                Expr::Reference(reference) => variables(&reference.expr),
                _ => variables(argument),
            };
            Some(call.args.iter().filter_map(of_argument).flatten().collect())
        }
        _ => None,
    }
}

/// `type` becomes `r#type`, as it does in a format string.
fn make_keyword_raw(token: TokenTree) -> TokenTree {
    const NEVER_NAMES: [&str; 8] = ["_", "self", "Self", "super", "crate", "true", "false", "await"];
    let TokenTree::Ident(word) = &token else { return token };
    let is_keyword = syn::parse2::<Ident>(word.to_token_stream()).is_err();
    if is_keyword && !NEVER_NAMES.iter().any(|name| word == name) {
        Ident::new_raw(&word.to_string(), word.span()).into()
    } else {
        token
    }
}
