//! A variable or a field of one, such as `user` or `self.config.region`.

use std::fmt;

use proc_macro2::{Ident, Span};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Result, Token};

#[derive(Clone)]
pub struct Place {
    /// The variable's name and then the fields', each without its `r#`.
    names: Vec<String>,
    pub span: Span,
}

impl Place {
    pub fn new(variable: &str, span: Span) -> Self {
        Self { names: Vec::new(), span }.field(variable)
    }

    pub fn of(variable: &Ident) -> Self {
        Self::new(&variable.to_string(), variable.span())
    }

    /// Takes `0.1` as two fields, since Rust reads that as one token.
    pub fn field(mut self, name: &str) -> Self {
        self.names.extend(name.split('.').map(|name| name.trim_start_matches("r#").to_owned()));
        self
    }

    pub fn variable(&self) -> &str {
        &self.names[0]
    }

    pub fn is_in(&self, variable: &Ident) -> bool {
        variable.unraw() == self.variable()
    }

    pub fn has_fields(&self) -> bool {
        self.names.len() > 1
    }

    /// Whether `other` is this place or a part of it.
    pub fn contains(&self, other: &Self) -> bool {
        other.names.starts_with(&self.names)
    }

    /// The fields that lead from `outer` to this place, if it is `outer` or a part of it.
    pub fn path_from(&self, outer: &Self) -> Option<&[String]> {
        self.names.strip_prefix(&outer.names[..])
    }

    /// The variable, then each field on the way to this place, and then this place.
    pub fn prefixes(&self) -> impl Iterator<Item = Self> {
        (1..=self.names.len()).map(|length| Self { names: self.names[..length].to_vec(), span: self.span })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.names.join("."))
    }
}

impl Parse for Place {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut place = Self::of(&Ident::parse_any(input)?);
        while input.parse::<Option<Token![.]>>()?.is_some() {
            let name = if input.peek(Ident::peek_any) {
                Ident::parse_any(input)?.to_string()
            } else {
                input.parse::<syn::Lit>()?.to_token_stream().to_string()
            };
            place = place.field(&name);
        }
        Ok(place)
    }
}
