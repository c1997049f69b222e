//! An option's value, and the parsers of its forms. Each parser reads what follows the option's name.

use std::ops::Deref;

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprLit, Lit, Result, Token, bracketed, parenthesized, token};

use super::{Place, Tag, bail, ungroup};

pub const CACHE_NAME_RULE: &str = "a cache name is 1 to 100 ASCII letters, digits, `_`, `.` or `-`";

/// An option that was written. It stands for its value, and keeps its name for errors to point at.
pub struct Given<T> {
    pub name: Ident,
    pub value: T,
}

pub trait ValueParser<T>: Fn(&Ident, ParseStream) -> Result<T> {}
impl<T, F: Fn(&Ident, ParseStream) -> Result<T>> ValueParser<T> for F {}

impl<T> Given<T> {
    pub fn parse_into(
        field: &mut Option<Self>,
        name: Ident,
        input: ParseStream,
        parse: impl ValueParser<T>,
    ) -> Result<()> {
        if field.is_some() {
            bail!(name, "`{name}` is given twice");
        }
        *field = Some(Self { value: parse(&name, input)?, name });
        Ok(())
    }
}

impl<T> Deref for Given<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ToTokens> ToTokens for Given<T> {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.value.to_tokens(tokens);
    }
}

/// The option's name as it was written, if it was.
pub fn name_of<T>(option: &Option<Given<T>>) -> Option<&Ident> {
    option.as_ref().map(|given| &given.name)
}

pub fn flag(name: &Ident, input: ParseStream) -> Result<()> {
    if input.peek(Token![=]) {
        bail!(name, "`{name}` is a flag: write it without a value");
    }
    Ok(())
}

pub fn equals(name: &Ident, input: ParseStream) -> Result<()> {
    if input.parse::<Option<Token![=]>>()?.is_none() {
        bail!(name, "`{name}` needs a value: write `{name} = …`");
    }
    Ok(())
}

/// `name = value`, for any value that parses itself.
pub fn plain<T: Parse>(name: &Ident, input: ParseStream) -> Result<T> {
    equals(name, input)?;
    input.parse()
}

pub fn expr(name: &Ident, input: ParseStream) -> Result<Expr> {
    plain(name, input).map(ungroup)
}

pub fn cache_name(name: &Ident, input: ParseStream) -> Result<Expr> {
    let is_name = |name: &str| {
        (1..=100).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    let cache = expr(name, input)?;
    match &cache {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if !is_name(&text.value()) => {
            bail!(text, "{CACHE_NAME_RULE}")
        }
        Expr::Lit(ExprLit { lit: Lit::Str(_), .. }) | Expr::Path(_) | Expr::Macro(_) => Ok(cache),
        _ => bail!(cache, "expected a name in quotes, or the path of a `&str` constant"),
    }
}

pub fn tags(name: &Ident, input: ParseStream) -> Result<Vec<Tag>> {
    equals(name, input)?;
    if !input.peek(token::Bracket) {
        bail!(name, "write a list: `{name} = [\"user:{{id}}\"]`");
    }
    let list;
    bracketed!(list in input);
    Ok(Punctuated::<_, Token![,]>::parse_terminated(&list)?.into_iter().collect())
}

pub fn places(name: &Ident, input: ParseStream) -> Result<Vec<Place>> {
    in_parentheses(name, input, "db, …", |list| {
        Ok(list.parse_terminated(Place::parse, Token![,])?.into_iter().collect())
    })
}

/// `each(variable in source)`
pub struct Each {
    pub variable: Ident,
    pub source: Expr,
}

impl Each {
    pub fn is_over(&self, name: &Ident) -> bool {
        matches!(&self.source, Expr::Path(path) if path.path.is_ident(name))
    }
}

pub fn each(name: &Ident, input: ParseStream) -> Result<Each> {
    in_parentheses(name, input, "id in ids", |inside| {
        let variable = inside.parse()?;
        inside.parse::<Token![in]>()?;
        Ok(Each { variable, source: ungroup(inside.parse()?) })
    })
}

fn in_parentheses<T>(
    name: &Ident,
    input: ParseStream,
    example: &str,
    parse: impl FnOnce(ParseStream) -> Result<T>,
) -> Result<T> {
    let parse_all = || {
        let inside;
        parenthesized!(inside in input);
        parse(&inside)
    };
    parse_all().map_err(|_| Error::new(name.span(), format!("write `{name}({example})`")))
}

/// The words that options choose from. Users write them in lower case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word {
    Fail,
    Load,
    Stale,
    Background,
    Inline,
}

pub struct Choice {
    word: Word,
    written: Ident,
}

impl Choice {
    /// The variant of the runtime's enum for this option.
    pub fn variant(&self) -> Ident {
        Ident::new(&format!("{:?}", self.word), Span::call_site())
    }
}

pub fn one_of(words: &[Word]) -> impl ValueParser<Choice> {
    move |name: &Ident, input: ParseStream| {
        equals(name, input)?;
        let spellings: Vec<_> = words.iter().map(|word| format!("{word:?}").to_lowercase()).collect();
        let unknown = Error::new(input.span(), format!("`{name}` is one of `{}`", spellings.join("`, `")));
        let Ok(written) = input.parse::<Ident>() else { return Err(unknown) };
        let index = spellings.iter().position(|spelling| written == spelling).ok_or(unknown)?;
        Ok(Choice { word: words[index], written })
    }
}

/// The word as it was written, if `option` chose it.
pub fn chosen(option: &Option<Given<Choice>>, word: Word) -> Option<&Ident> {
    option.as_deref().filter(|choice| choice.word == word).map(|choice| &choice.written)
}
