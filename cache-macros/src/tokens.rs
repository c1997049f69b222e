//! Small tools for tokens and spans.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;

/// A span for generated code whose errors should point at `span`. Lints still see the code as generated.
pub fn at(span: Span) -> Span {
    Span::call_site().located_at(span)
}

/// Applies `change` to every token, at any depth.
pub fn map(tokens: TokenStream, change: &mut impl FnMut(TokenTree) -> TokenTree) -> TokenStream {
    let map_one = |token| match token {
        TokenTree::Group(group) => {
            let mut changed = Group::new(group.delimiter(), map(group.stream(), change));
            changed.set_span(group.span());
            change(changed.into())
        }
        token => change(token),
    };
    tokens.into_iter().map(map_one).collect()
}

/// The same tokens with the same meaning, but errors in them point at `span`.
pub fn relocate(tokens: &impl ToTokens, span: Span) -> TokenStream {
    map(tokens.to_token_stream(), &mut |mut token| {
        token.set_span(token.span().located_at(span));
        token
    })
}

/// Every token that is not a group, at any depth.
pub fn flatten(tokens: &impl ToTokens) -> Vec<TokenTree> {
    let flatten_one = |token| match token {
        TokenTree::Group(group) => flatten(&group.stream()),
        token => vec![token],
    };
    tokens.to_token_stream().into_iter().flat_map(flatten_one).collect()
}

/// Whether `tokens` may use `name`, also from inside a format string. It errs towards yes.
pub fn mentions(tokens: &impl ToTokens, name: &Ident) -> bool {
    let text = unraw(name);
    let (placeholder, width) = (format!("{{{text}"), format!("{text}$"));
    flatten(tokens).iter().any(|token| match token {
        TokenTree::Ident(ident) => unraw(ident) == text,
        TokenTree::Literal(literal) => {
            let literal = literal.to_string();
            literal.contains(&placeholder) || literal.contains(&width)
        }
        _ => false,
    })
}

/// The name without its `r#`.
pub fn unraw(name: &Ident) -> String {
    syn::ext::IdentExt::unraw(name).to_string()
}

/// "did you mean …?" if one of `known` is close to `written`, else a list of them after `introduction`.
pub fn suggest(written: &str, known: &[impl AsRef<str>], introduction: &str) -> String {
    let known = known.iter().map(AsRef::as_ref);
    let closest = known.clone().min_by_key(|name| strsim::damerau_levenshtein(written, name));
    match closest {
        Some(name) if strsim::damerau_levenshtein(written, name) <= name.len().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("{introduction} `{}`", known.collect::<Vec<_>>().join("`, `")),
        None => "there are none".into(),
    }
}
