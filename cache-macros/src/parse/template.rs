//! Key templates, such as `"user:{id}:{token:hash}"`.

use proc_macro2::{Ident, Span};
use syn::parse::{Parse, ParseStream};
use syn::{LitStr, Result};

use super::{Place, Placeholder, bail};
use crate::tokens::unraw;

pub struct Template {
    pub parts: Vec<Part>,
    pub text: String,
    pub span: Span,
}

pub enum Part {
    Literal(String),
    Placeholder(Placeholder),
}

impl Template {
    /// The template `"{a}:{b}:…"`.
    pub fn joining<'a>(names: impl Iterator<Item = &'a Ident>) -> Self {
        let mut template = Self { parts: Vec::new(), text: String::new(), span: Span::call_site() };
        for name in names {
            if !template.parts.is_empty() {
                template.parts.push(Part::Literal(":".into()));
                template.text.push(':');
            }
            template.parts.push(Part::Placeholder(Placeholder::of(name.clone())));
            template.text.extend(["{", &unraw(name), "}"]);
        }
        template
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(placeholder),
            Part::Literal(_) => None,
        })
    }

    /// The variables and fields that it reads.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.placeholders().flat_map(|placeholder| &placeholder.places)
    }

    pub fn uses(&self, name: &Ident) -> bool {
        self.placeholders().any(|placeholder| placeholder.uses(name))
    }

    pub fn bind(&mut self, scope: &[Ident]) {
        for part in &mut self.parts {
            if let Part::Placeholder(placeholder) = part {
                placeholder.bind(scope);
            }
        }
    }
}

impl Parse for Template {
    fn parse(input: ParseStream) -> Result<Self> {
        let Ok(source) = input.fork().parse::<LitStr>() else {
            return Err(input.error("expected a key template in quotes, such as \"{id}\""));
        };
        input.parse::<LitStr>()?;
        let text = source.value();
        let mut parts = Vec::new();
        let mut rest = text.as_str();
        loop {
            let (literal, tail) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            if literal.contains('#') {
                match respell_spring(&text) {
                    Some(fixed) => bail!(source, "placeholders go in braces: write {fixed:?}"),
                    None => bail!(source, "a key template cannot contain `#`"),
                }
            }
            if literal.contains('}') || tail.starts_with("{{") {
                bail!(
                    source,
                    "a key template can contain braces only around a placeholder, as in \"{{id}}\""
                );
            }
            if !parts.is_empty() && !tail.is_empty() && literal.chars().all(may_be_in_a_value) {
                bail!(
                    source,
                    "different arguments could give the same key: put `:` between the placeholders \
                     (letters, digits, `_`, `.`, `-` and `%` can be part of a value)"
                );
            }
            if !literal.is_empty() {
                parts.push(Part::Literal(literal.into()));
            }
            let Some(tail) = tail.strip_prefix('{') else {
                return Ok(Self { parts, text, span: source.span() });
            };
            let Some((inside, tail)) = tail.split_once('}') else {
                bail!(source, "a placeholder lacks its closing `}}`");
            };
            parts.push(Part::Placeholder(Placeholder::parse(inside, &source)?));
            rest = tail;
        }
    }
}

fn may_be_in_a_value(character: char) -> bool {
    character.is_alphanumeric() || "_.-%".contains(character)
}

/// `"#user.id + ':' + #page"` becomes `"{user.id}:{page}"`.
fn respell_spring(text: &str) -> Option<String> {
    let text: String = text.split('+').map(|term| term.trim().trim_matches('\'')).collect();
    let mut pieces = text.split('#');
    let mut fixed = pieces.next()?.to_owned();
    for piece in pieces {
        if !piece.starts_with(|first: char| first.is_alphabetic() || first == '_') {
            return None;
        }
        let end = piece.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).unwrap_or(piece.len());
        fixed.extend(["{", &piece[..end], "}", &piece[end..]]);
    }
    Some(fixed)
}

#[cfg(test)]
mod tests {
    use super::respell_spring;

    #[test]
    fn spring_keys_are_respelt() {
        assert_eq!(respell_spring("#id").unwrap(), "{id}");
        assert_eq!(respell_spring("user:#id:all").unwrap(), "user:{id}:all");
        assert_eq!(respell_spring("#page.number + ':' + #page.size").unwrap(), "{page.number}:{page.size}");
        assert_eq!(respell_spring("issue#1"), None);
    }
}
