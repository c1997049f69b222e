//! Uses inside a macro call. Its grammar is unknown, so whatever looks like a use counts as one.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Block, Expr, Lit, Macro, Pat, Token};

use super::Uses;
use crate::parse::Place;
use crate::tokens::flatten;

impl Uses {
    pub(super) fn macro_call(&mut self, call: &Macro) {
        for token in flatten(&call.tokens) {
            if let TokenTree::Literal(literal) = token
                && let Lit::Str(string) = Lit::new(literal)
            {
                self.format_string(&string.value(), string.span());
            }
        }
        if call.path.segments.last().is_some_and(|name| name.ident == "matches")
            && let Ok((value, pattern, guard)) = call.parse_body_with(parse_matches)
        {
            let place = self.scrutinee(&value);
            return self.scoped(|uses| {
                uses.bind(&pattern, place);
                uses.code(guard);
            });
        }
        self.code(call.tokens.clone());
    }

    /// Reads `tokens` as Rust where they are that, which shows their scopes and patterns.
    fn code(&mut self, tokens: TokenStream) {
        if let Ok(list) = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(tokens.clone()) {
            list.iter().for_each(|expr| self.scoped(|uses| uses.visit_expr(expr)));
        } else if let Ok(statements) = Block::parse_within.parse2(tokens.clone()) {
            self.scoped(|uses| statements.iter().for_each(|statement| uses.visit_stmt(statement)));
        } else {
            self.scan(tokens);
        }
    }

    pub(super) fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            match token {
                TokenTree::Group(group) => self.code(group.stream()),
                TokenTree::Ident(name) if !ends_in_dot(before) && !starts_with_path_separator(after) => {
                    let variable = self.resolve(&name.to_string(), name.span());
                    self.found.extend(variable.map(|variable| with_fields(variable, after)));
                }
                _ => {}
            }
        }
    }

    /// Finds `{name}` and `{:width$}`, and the `{user.id}` or `{trim(name)}` of templates such as `cache_key!`'s.
    fn format_string(&mut self, text: &str, span: Span) {
        for placeholder in text.replace("{{", "").split('{').skip(1) {
            let Some((inside, _)) = placeholder.split_once('}') else { continue };
            let inside = inside.replace("::", " ");
            let (value, format) = inside.split_once(':').unwrap_or((&inside, ""));
            // The compiler's lexer would report errors in text that is not Rust, so this splits it by hand.
            for piece in value.split_inclusive(|c| !is_in_word(c) && !".#".contains(c)) {
                let chain = piece.trim_end_matches(|c| !is_in_word(c));
                let mut names: Vec<_> = chain.split('.').collect();
                if piece.ends_with('(') {
                    names.pop();
                }
                if let [variable, fields @ ..] = &names[..]
                    && let Some(place) = self.resolve(variable, span)
                {
                    self.found.push(fields.iter().copied().fold(place, Place::field));
                }
            }
            for count in format.split_inclusive('$').filter_map(|piece| piece.strip_suffix('$')) {
                let word = count.rsplit(|c| !is_in_word(c)).next().unwrap_or(count);
                self.found.extend(self.resolve(word.trim_start_matches('0'), span));
            }
        }
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// `value, pattern if guard`
fn parse_matches(input: ParseStream) -> syn::Result<(Expr, Pat, TokenStream)> {
    let value = input.parse()?;
    input.parse::<Token![,]>()?;
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    input.parse::<Option<Token![if]>>()?;
    Ok((value, pattern, input.parse()?))
}

/// `place` with the fields that `tokens` begin with.
fn with_fields(place: Place, tokens: &[TokenTree]) -> Place {
    let [dot, name, after @ ..] = tokens else { return place };
    let is_name = matches!(name, TokenTree::Ident(_) | TokenTree::Literal(_)) && name.to_string() != "await";
    let is_called = starts_with_path_separator(after)
        || matches!(after, [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Parenthesis);
    if is(dot, '.') && is_name && !is_called {
        with_fields(place.field(&name.to_string()), after)
    } else {
        place
    }
}

/// The dot of a field or a method, which `..` is not.
fn ends_in_dot(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [.., before, last] if is(last, '.') && !is(before, '.'))
}

fn starts_with_path_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [first, second, ..] if is(first, ':') && is(second, ':'))
}

fn is(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}
