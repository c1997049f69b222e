//! Key templates, such as `"user:{id}:{token:hash}"`.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::{Expr, LitStr, Result};

use super::bail;
use crate::tokens;

pub struct Template {
    pub parts: Vec<Part>,
    pub span: Span,
}

pub enum Part {
    Literal(String),
    Placeholder(Placeholder),
}

pub struct Placeholder {
    /// The variable that the chain of fields and methods starts from.
    pub root: Ident,
    pub value: TokenStream,
    pub hashed: bool,
}

impl Template {
    /// The template `"{a}:{b}:…"`.
    pub fn joining(names: impl IntoIterator<Item = Ident>) -> Self {
        let placeholder = |root: Ident| Placeholder { value: root.to_token_stream(), root, hashed: false };
        let parts = names
            .into_iter()
            .flat_map(|name| [Part::Literal(":".into()), Part::Placeholder(placeholder(name))]);
        Self { parts: parts.skip(1).collect(), span: Span::call_site() }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(placeholder),
            Part::Literal(_) => None,
        })
    }

    pub fn uses(&self, name: &Ident) -> bool {
        self.placeholders().any(|placeholder| placeholder.uses(name))
    }

    /// Makes each name mean the variable in `scope`, even if a `macro_rules!` wrote only one of the two.
    pub fn bind(&mut self, scope: &[Ident]) {
        for part in &mut self.parts {
            let Part::Placeholder(placeholder) = part else { continue };
            placeholder.value = tokens::map(placeholder.value.clone(), &mut |mut token| {
                if let TokenTree::Ident(ident) = &token
                    && let Some(variable) = scope.iter().rfind(|variable| *variable == ident)
                {
                    token.set_span(variable.span().located_at(token.span()));
                }
                token
            });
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
        if text.contains('#') {
            match respell_spring(&text) {
                Some(fixed) => bail!(source, "placeholders go in braces: write {fixed:?}"),
                None => bail!(source, "a key template cannot contain `#`"),
            }
        }

        let mut parts = Vec::new();
        let mut rest = text.as_str();
        loop {
            let (literal, tail) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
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
            let Some(tail) = tail.strip_prefix('{') else { return Ok(Self { parts, span: source.span() }) };
            let Some((inside, tail)) = tail.split_once('}') else {
                bail!(source, "a placeholder lacks its closing `}}`");
            };
            parts.push(Part::Placeholder(Placeholder::parse(inside, &source)?));
            rest = tail;
        }
    }
}

impl Placeholder {
    fn parse(inside: &str, source: &LitStr) -> Result<Self> {
        let parse_chain = |text: &str| {
            let value: Expr = LitStr::new(text, source.span()).parse().ok()?;
            Some((root_of(&value)?.clone(), value.into_token_stream()))
        };
        let chain = inside.strip_suffix(":hash");
        if let Some((root, value)) = parse_chain(chain.unwrap_or(inside)) {
            return Ok(Self { root, value, hashed: chain.is_some() });
        }
        match inside.rsplit_once(':') {
            Some((chain, _)) if parse_chain(chain).is_some() => {
                bail!(
                    source,
                    "a placeholder has no format options: write `{{{chain}}}` or `{{{chain}:hash}}`"
                )
            }
            _ => bail!(
                source,
                "`{{{inside}}}` is not a placeholder: write a name, a field path or a method chain, \
                 such as `{{id}}`, `{{page.size}}` or `{{name.trim()}}`"
            ),
        }
    }

    /// Whether it reads the variable `name`. A field or method of that name does not count.
    pub fn uses(&self, name: &Ident) -> bool {
        struct Variables<'a>(&'a Ident, bool);
        impl syn::visit::Visit<'_> for Variables<'_> {
            fn visit_expr_path(&mut self, path: &syn::ExprPath) {
                self.1 |= path.path.is_ident(self.0);
            }
        }
        let mut variables = Variables(name, false);
        if let Ok(value) = syn::parse2(self.value.clone()) {
            syn::visit::Visit::visit_expr(&mut variables, &value);
        }
        variables.1
    }
}

fn root_of(chain: &Expr) -> Option<&Ident> {
    match chain {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => root_of(&field.base),
        Expr::MethodCall(call) => root_of(&call.receiver),
        _ => None,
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
