//! The annotated function: its arguments, its output type and its body.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, Expr, FnArg, ItemFn, Pat, PatIdent, Receiver, ReceiverKind, Result, ReturnType, Stmt, Type,
    parse_quote, parse_quote_spanned,
};

use super::{Place, bail, cfg, declaration, uses};
use crate::attribute::Attribute;
use crate::tokens::{flatten, unraw};

pub struct Function {
    pub item: ItemFn,
    pub arguments: Vec<Argument>,
    /// The arguments that `#[cfg]` leaves out of this build.
    absent: Vec<Argument>,
    /// What the function's future resolves to, or the `T` of its `Entry<T>`.
    pub output: Type,
    pub body: Block,
    /// The statements with which `#[async_trait]` destructures arguments. They must precede the key.
    destructuring: Vec<Stmt>,
}

/// A variable that the signature binds. `Path((org, id)): Path<…>` binds two.
pub struct Argument {
    pub name: Ident,
    pub is_mut: bool,
    pub passing: Passing,
    /// The type of the whole parameter.
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Passing {
    Owned,
    Shared,
    Exclusive,
}

impl Function {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let (mut item, output) = match attribute {
            Attribute::Entry => declaration::parse(tokens)?,
            _ => parse_async(attribute, tokens)?,
        };
        let body = body_of(&mut item).clone();
        let mut function =
            Self { item, arguments: Vec::new(), absent: Vec::new(), output, body, destructuring: Vec::new() };
        for input in function.item.sig.inputs.clone() {
            let arguments = match &input {
                FnArg::Receiver(receiver) => vec![Argument::receiver(receiver)],
                FnArg::Typed(typed) => function.arguments_in((*typed.pat).clone(), &typed.ty),
            };
            let list = if cfg::is_absent(&input) { &mut function.absent } else { &mut function.arguments };
            list.extend(arguments);
        }
        Ok(function)
    }

    fn arguments_in(&mut self, mut pattern: Pat, ty: &Type) -> Vec<Argument> {
        if let Pat::Ident(PatIdent { ident, .. }) = &pattern
            && is_positional(ident)
            && let Some(local) = take_destructuring(&mut self.body, ident)
        {
            pattern = local.pat.clone();
            self.destructuring.push(Stmt::Local(local));
            if matches!(&pattern, Pat::Ident(wildcard) if is_positional(&wildcard.ident)) {
                return Vec::new();
            }
        }
        let passing = if matches!(pattern, Pat::Ident(_)) { Passing::of(ty) } else { Passing::Owned };
        let argument = |binding: &PatIdent| Argument {
            name: binding.ident.clone(),
            is_mut: binding.mutability.is_some(),
            passing,
            ty: ty.clone(),
        };
        bindings(&pattern).into_iter().map(argument).collect()
    }

    pub fn argument(&self, name: &Ident) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name == *name)
    }

    pub fn is_absent(&self, name: &str) -> bool {
        self.absent.iter().any(|argument| unraw(&argument.name) == name)
    }

    /// What the body uses, together with any statements before the `async` block of a plain `fn`.
    pub fn uses(&self) -> Vec<Place> {
        let mut item = self.item.clone();
        body_of(&mut item).clone_from(&self.body);
        uses::in_block(&item.block)
    }

    /// What an eviction's templates call the function's value, unless an argument has taken the name.
    pub fn result_variable(&self) -> Option<Ident> {
        Some(Ident::new("result", Span::call_site())).filter(|name| self.argument(name).is_none())
    }

    /// The function with `statements` in place of its body.
    pub fn with_body(&self, statements: TokenStream) -> ItemFn {
        let mut item = self.item.clone();
        let body = body_of(&mut item);
        body.stmts.clone_from(&self.destructuring);
        body.stmts.push(Stmt::Expr(Expr::Verbatim(statements), None));
        item
    }
}

impl Argument {
    fn receiver(receiver: &Receiver) -> Self {
        let span = receiver.self_token.span;
        let ty = match &receiver.kind {
            ReceiverKind::Reference(and, lifetime, mutability) => {
                parse_quote_spanned!(span=> #and #lifetime #mutability Self)
            }
            ReceiverKind::Typed(_, ty) => (**ty).clone(),
            _ => parse_quote_spanned!(span=> Self),
        };
        Self {
            name: Ident::new("self", span),
            is_mut: receiver.mutability.is_some(),
            passing: Passing::of(&ty),
            ty,
        }
    }

    /// Whether its name says that it is unused.
    pub fn is_underscored(&self) -> bool {
        self.name.to_string().starts_with('_') && !is_positional(&self.name)
    }

    /// Whether its type is spelt as an `Option`, or as a reference to one.
    pub fn is_optional(&self) -> bool {
        let ty = match self.bare_type() {
            Type::Reference(reference) => bare(&reference.elem),
            ty => ty,
        };
        matches!(ty, Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == "Option"))
    }

    /// Its type without the invisible group that `macro_rules!` puts around a fragment.
    pub fn bare_type(&self) -> &Type {
        bare(&self.ty)
    }
}

impl Passing {
    fn of(ty: &Type) -> Self {
        match bare(ty) {
            Type::Reference(reference) if reference.mutability.is_some() => Self::Exclusive,
            Type::Reference(_) => Self::Shared,
            _ => Self::Owned,
        }
    }
}

pub fn has_impl_trait(ty: &Type) -> bool {
    flatten(ty).iter().any(|token| matches!(token, TokenTree::Ident(ident) if ident == "impl"))
}

pub(super) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        _ => ty,
    }
}

fn parse_async(attribute: Attribute, tokens: TokenStream) -> Result<(ItemFn, Type)> {
    let mut item: ItemFn = syn::parse2(tokens.clone()).map_err(|_| not_a_function(attribute, tokens))?;
    let (Some(output), Some(_)) = (output_of(&item), async_body_of(&mut item)) else {
        bail!(item.sig.fn_token, "`#[{}]` talks to Redis, so it needs an `async fn`", attribute.name());
    };
    Ok((item, output))
}

fn not_a_function(attribute: Attribute, tokens: TokenStream) -> Error {
    let name = attribute.name();
    match syn::parse2::<syn::TraitItemFn>(tokens) {
        Ok(method) => Error::new_spanned(
            method.sig.ident,
            format!("`#[{name}]` needs a body to wrap: put it on the method in each `impl`"),
        ),
        Err(_) => Error::new(Span::call_site(), format!("`#[{name}]` goes on an `async fn`")),
    }
}

/// The block that an attribute replaces.
fn body_of(item: &mut ItemFn) -> &mut Block {
    if async_body_of(item).is_none() {
        return &mut item.block;
    }
    async_body_of(item).expect("it was just found")
}

/// The block of an `async fn`, or of the `async move { … }` or `Box::pin(async move { … })` that a plain `fn`
/// ends in. The latter is what `#[async_trait]` leaves, since it expands first.
fn async_body_of(item: &mut ItemFn) -> Option<&mut Block> {
    fn async_block(expr: &mut Expr) -> Option<&mut Block> {
        match expr {
            Expr::Async(future) => Some(&mut future.block),
            Expr::Call(call) if call.func.to_token_stream().to_string().ends_with("Box :: pin") => {
                async_block(call.args.first_mut()?)
            }
            _ => None,
        }
    }
    if item.sig.asyncness.is_some() {
        return Some(&mut item.block);
    }
    match item.block.stmts.last_mut()? {
        Stmt::Expr(tail, None) => async_block(tail),
        _ => None,
    }
}

fn output_of(item: &ItemFn) -> Option<Type> {
    struct FutureOutput(Option<Type>);
    impl Visit<'_> for FutureOutput {
        fn visit_assoc_type(&mut self, binding: &syn::AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert_with(|| binding.ty.clone());
            }
        }
    }
    match (&item.sig.output, item.sig.asyncness) {
        (ReturnType::Default, Some(_)) => Some(parse_quote!(())),
        (ReturnType::Type(_, ty), Some(_)) => Some((**ty).clone()),
        (output, None) => {
            let mut found = FutureOutput(None);
            found.visit_return_type(output);
            found.0
        }
    }
}

pub fn bindings(pattern: &Pat) -> Vec<&PatIdent> {
    struct Bindings<'a>(Vec<&'a PatIdent>);
    impl<'a> Visit<'a> for Bindings<'a> {
        fn visit_pat_ident(&mut self, binding: &'a PatIdent) {
            self.0.push(binding);
            visit::visit_pat_ident(self, binding);
        }
    }
    let mut found = Bindings(Vec::new());
    found.visit_pat(pattern);
    found.0
}

/// `#[async_trait]` renames a parameter that is a pattern to `__arg0`, `__arg1` and so on.
fn is_positional(name: &Ident) -> bool {
    name.to_string().strip_prefix("__arg").is_some_and(|index| index.parse::<usize>().is_ok())
}

/// Removes `let pattern = { let __arg1 = __arg1; __arg1 };`, or for a wildcard `let __arg1 = __arg1;`.
fn take_destructuring(body: &mut Block, parameter: &Ident) -> Option<syn::Local> {
    struct Take<'a>(&'a Ident, Option<syn::Local>);
    impl VisitMut for Take<'_> {
        fn visit_block_mut(&mut self, block: &mut Block) {
            let reads_parameter = |init: &syn::LocalInit| match &*init.expr {
                Expr::Path(path) => path.path.is_ident(self.0),
                Expr::Block(inner) => inner.block.stmts.last().is_some_and(
                    |tail| matches!(tail, Stmt::Expr(Expr::Path(path), None) if path.path.is_ident(self.0)),
                ),
                _ => false,
            };
            let position = block.stmts.iter().position(
                |statement| matches!(statement, Stmt::Local(local) if local.init.as_ref().is_some_and(reads_parameter)),
            );
            match position.map(|position| block.stmts.remove(position)) {
                Some(Stmt::Local(local)) => self.1 = Some(local),
                _ => visit_mut::visit_block_mut(self, block),
            }
        }
    }
    let mut take = Take(parameter, None);
    take.visit_block_mut(body);
    take.1
}
