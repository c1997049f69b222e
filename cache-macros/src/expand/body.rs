//! The user's body as an `async` block.

use proc_macro2::{Group, Ident, Literal, Spacing, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Item, Type, parse_quote};

use super::Expansion;
use crate::attribute::Attribute;
use crate::parse::{Argument, has_impl_trait};

/// What `self` is called where it has to be an ordinary variable.
const SELF: &str = "__this";

impl Expansion<'_> {
    /// The output type, as far as it can be written inside the function.
    pub(super) fn output(&self) -> Type {
        struct InferImplTrait;
        impl VisitMut for InferImplTrait {
            fn visit_type_mut(&mut self, ty: &mut Type) {
                match ty {
                    Type::ImplTrait(_) => *ty = parse_quote!(_),
                    _ => visit_mut::visit_type_mut(self, ty),
                }
            }
        }
        let mut output = self.function.output.clone();
        InferImplTrait.visit_type_mut(&mut output);
        output
    }

    /// A statement that tells `__probe` which type an `impl Trait` in the output stands for.
    pub(super) fn infer_output(&self) -> Option<TokenStream> {
        let (private, function) = (&self.private, self.function);
        match self.attribute {
            _ if !has_impl_trait(&function.output) => None,
            Attribute::Evict => Some(quote!(#private::same_type(&__probe, &__output);)),
            // A lock asks only whether it is a `Result`, whose value may be a closure that no copy could match.
            Attribute::Lock if !matches!(function.output, Type::ImplTrait(_)) => None,
            _ if declares_types(&function.body) => None,
            _ => {
                // The body has not run yet. A copy that never does shows its type, and moves no argument.
                let body = self.body();
                Some(quote!(if false { match #private::output_of(&__probe, #body) {} }))
            }
        }
    }

    pub(super) fn body(&self) -> TokenStream {
        let block = self.block();
        quote!(async move #block)
    }

    pub(super) fn block(&self) -> TokenStream {
        self.typed(&self.function.body)
    }

    /// The body as a block that reads its arguments from the variables of [`rebinding`].
    pub(super) fn rebound_body(&self) -> TokenStream {
        let mut body = self.function.body.clone();
        RenameSelf.visit_block_mut(&mut body);
        self.typed(&body)
    }

    /// An `async` block takes its type from its first `return`, so one that never runs makes `?` and
    /// coercions work as they do in the function.
    fn typed(&self, body: &Block) -> TokenStream {
        let output = self.output();
        quote!({
            if let ::core::option::Option::Some(__never) = ::core::option::Option::None::<#output> {
                return __never;
            }
            #[allow(clippy::diverging_sub_expression)]
            let __output: #output = #body;
            #[allow(unreachable_code)]
            __output
        })
    }
}

/// Whether a copy of `body` would have types or `impl`s that differ from the original's.
fn declares_types(body: &Block) -> bool {
    struct Declares(bool);
    impl Visit<'_> for Declares {
        fn visit_item(&mut self, item: &Item) {
            self.0 |= match item {
                // The attributes below declare a marker, which is never returned.
                Item::Enum(marker) => !marker.ident.to_string().starts_with("__"),
                Item::Struct(_) | Item::Impl(_) | Item::Mod(_) => true,
                _ => false,
            };
        }
    }
    let mut declares = Declares(false);
    declares.visit_block(body);
    declares.0
}

/// The pattern that binds `argument` again for the body. The body may turn out not to need it.
pub fn rebinding(argument: &Argument) -> TokenStream {
    let mut name = argument.name.clone();
    RenameSelf.visit_ident_mut(&mut name);
    let mutability = argument.is_mut.then(|| quote!(mut));
    quote!(#mutability #name)
}

/// Reads `argument` in a way that counts as needing its `mut`, which the body now takes from [`rebinding`].
pub fn take(argument: &Argument) -> TokenStream {
    let name = &argument.name;
    if argument.is_mut { quote!({ let _ = &mut #name; #name }) } else { name.to_token_stream() }
}

struct RenameSelf;

impl VisitMut for RenameSelf {
    fn visit_ident_mut(&mut self, ident: &mut Ident) {
        if ident == "self" {
            *ident = Ident::new(SELF, ident.span());
        }
    }

    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        // In `self::helper` it names the module.
        if path.get_ident().is_some() {
            visit_mut::visit_path_mut(self, path);
        }
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        // Other items have a `self` of their own.
        if let Item::Macro(item) = item {
            self.visit_macro_mut(&mut item.mac);
        }
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        call.tokens = rename_self(call.tokens.clone());
    }
}

/// Renames `self` in tokens that have not been parsed.
pub fn rename_self(tokens: TokenStream) -> TokenStream {
    let mut tokens: Vec<_> = tokens.into_iter().collect();
    for index in 0..tokens.len() {
        let (token, after) = tokens[index..].split_first_mut().expect("the index is in range");
        match token {
            // The rest defines a method, with a `self` of its own.
            TokenTree::Ident(ident) if ident == "fn" && matches!(after, [TokenTree::Ident(_), ..]) => break,
            TokenTree::Ident(ident) if !is_module_or_field_name(after) => RenameSelf.visit_ident_mut(ident),
            TokenTree::Literal(literal) => rename_in_format_string(literal),
            TokenTree::Group(group) => {
                let span = group.span();
                *group = Group::new(group.delimiter(), rename_self(group.stream()));
                group.set_span(span);
            }
            _ => {}
        }
    }
    tokens.into_iter().collect()
}

/// Whether the tokens after a `self` make it `self::helper`, or the `self = …` of a tracing span.
fn is_module_or_field_name(after: &[TokenTree]) -> bool {
    matches!(after, [TokenTree::Punct(next), ..]
        if matches!((next.as_char(), next.spacing()), (':', Spacing::Joint) | ('=', Spacing::Alone)))
}

/// `"{self:?}"` becomes `"{__this:?}"`.
fn rename_in_format_string(literal: &mut Literal) {
    let syn::Lit::Str(string) = syn::Lit::new(literal.clone()) else { return };
    let text = string.value();
    let rename = |piece: &str| {
        ['}', ':', '.'].iter().fold(piece.to_owned(), |piece, end| {
            piece.replace(&format!("{{self{end}"), &format!("{{{SELF}{end}"))
        })
    };
    let renamed = text.split("{{").map(rename).collect::<Vec<_>>().join("{{");
    if renamed != text {
        *literal = syn::LitStr::new(&renamed, string.span()).token();
    }
}
