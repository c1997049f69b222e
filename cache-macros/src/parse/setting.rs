//! The options that become a field of the runtime's `Policy`.

use std::time::Duration;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{Expr, Lit, Result};

use super::value::{ValueParser, equals, expr, flag};
use super::{bail, ungroup};
use crate::tokens::at;

pub struct Setting {
    pub tokens: TokenStream,
    /// The number, or the duration in seconds, where a literal shows it.
    pub amount: Option<f64>,
    /// Whether the value is known when compiling, so that the policy can be a constant.
    pub is_const: bool,
}

impl Setting {
    fn literal(tokens: TokenStream, amount: f64) -> Self {
        Self { tokens, amount: Some(amount), is_const: true }
    }

    fn computed(expr: &Expr) -> Self {
        let is_const = matches!(expr, Expr::Path(path) if path.path.segments.last().is_some_and(|last| {
            let name = last.ident.to_string();
            name == name.to_uppercase()
        }));
        Self { tokens: expr.to_token_stream(), amount: None, is_const }
    }
}

/// A flag, for a field that is a `bool`.
pub fn switch(name: &Ident, input: ParseStream) -> Result<Setting> {
    flag(name, input)?;
    Ok(Setting { tokens: quote!(true), amount: None, is_const: true })
}

/// `15s`, `1h30m` or any `Duration` expression.
pub fn duration(name: &Ident, input: ParseStream) -> Result<Setting> {
    equals(name, input)?;
    let start = input.span();
    let expr = input.parse().map_err(|_| syn::Error::new(start, not_a_duration()))?;
    match ungroup(expr) {
        Expr::Lit(literal) => {
            let Some(duration) = parse_duration(&literal.to_token_stream().to_string()) else {
                bail!(literal, "{}", not_a_duration());
            };
            let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
            Ok(Setting::literal(
                quote!(::core::time::Duration::new(#seconds, #nanos)),
                duration.as_secs_f64(),
            ))
        }
        negative @ Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), .. }) => {
            bail!(negative, "a duration cannot be negative")
        }
        expr => {
            // The annotation makes a wrong type a plain mismatch at the expression.
            let tokens = quote!({ let __duration: ::core::time::Duration = #expr; __duration });
            Ok(Setting { tokens, ..Setting::computed(&expr) })
        }
    }
}

/// A literal or any expression of the field's type.
pub fn integer(name: &Ident, input: ParseStream) -> Result<Setting> {
    let expr = expr(name, input)?;
    let amount = match &expr {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse()?,
        Expr::Lit(syn::ExprLit { lit: Lit::Float(number), .. }) => number.base10_parse()?,
        Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), .. }) => {
            bail!(expr, "`{name}` cannot be negative")
        }
        _ => return Ok(Setting::computed(&expr)),
    };
    Ok(Setting::literal(expr.into_token_stream(), amount))
}

/// Like [`integer`], but `1` means `1.0`.
pub fn float(name: &Ident, input: ParseStream) -> Result<Setting> {
    let setting = integer(name, input)?;
    Ok(setting.amount.map_or(setting, |amount| Setting::literal(quote!(#amount), amount)))
}

/// Refuses a literal zero.
pub fn positive(parse: impl ValueParser<Setting>) -> impl ValueParser<Setting> {
    move |name: &Ident, input: ParseStream| {
        let setting = parse(name, input)?;
        if setting.amount == Some(0.0) {
            bail!(name, "`{name}` must be more than zero");
        }
        Ok(setting)
    }
}

/// For a field that is an `Option`.
pub fn some(parse: impl ValueParser<Setting>) -> impl ValueParser<Setting> {
    move |name: &Ident, input: ParseStream| {
        let setting = parse(name, input)?;
        let value = &setting.tokens;
        let tokens = quote_spanned!(at(value.span())=> ::core::option::Option::Some(#value));
        Ok(Setting { tokens, ..setting })
    }
}

fn not_a_duration() -> &'static str {
    "expected a duration such as `500ms`, `15s`, `1.5s`, `10m`, `1h30m` or `1d`, without quotes, \
     or a `Duration` expression"
}

fn parse_duration(literal: &str) -> Option<Duration> {
    let literal = literal.replace('_', "");
    // humantime knows more units, and reads `10M` as ten months.
    let mut units = literal.split(|c: char| c.is_ascii_digit() || c == '.').filter(|unit| !unit.is_empty());
    let well_formed = literal.ends_with(char::is_alphabetic)
        && units.all(|unit| ["ms", "s", "m", "h", "d"].contains(&unit));
    humantime::parse_duration(&literal).ok().filter(|_| well_formed)
}

#[cfg(test)]
mod tests {
    use super::parse_duration;

    #[test]
    fn durations_need_a_known_unit() {
        let good = [("0s", 0), ("1_500ms", 1500), ("1.5s", 1500), ("1h30m", 5_400_000), ("1d", 86_400_000)];
        for (literal, millis) in good {
            assert_eq!(parse_duration(literal).unwrap().as_millis(), millis, "{literal}");
        }
        for literal in ["15", "0", "1x", "1e3s", "10M", "1h30", "0x1s", "\"15s\"", "99999999999999999999d"] {
            assert_eq!(parse_duration(literal), None, "{literal}");
        }
    }
}
