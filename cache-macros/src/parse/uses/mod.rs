//! Which variables from outside a piece of code uses, and which of their fields it names.

mod macros;

use proc_macro2::Span;
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Block, Expr, Local, Pat, Token, UnOp};

use super::Place;
use super::function::bindings;
use crate::tokens::unraw;

pub fn in_block(block: &Block) -> Vec<Place> {
    let mut uses = Uses::default();
    uses.visit_block(block);
    uses.found
}

pub fn in_expr(expr: &Expr) -> Vec<Place> {
    let mut uses = Uses::default();
    uses.visit_expr(expr);
    uses.found
}

/// The place from outside that `expr` is, or refers to, if it is no more than that.
pub fn place_of(expr: &Expr) -> Option<Place> {
    Uses::default().place(expr)
}

#[derive(Default)]
struct Uses {
    found: Vec<Place>,
    /// The code's own variables that are in scope, the innermost last.
    locals: Vec<Variable>,
}

struct Variable {
    name: String,
    /// The place from outside that it stands for, as `this` does after `let this = self.clone()`.
    alias_of: Option<Place>,
}

impl Uses {
    fn resolve(&self, name: &str, span: Span) -> Option<Place> {
        let outside = Place::new(name, span);
        let Some(local) = self.locals.iter().rfind(|local| local.name == outside.variable()) else {
            return Some(outside);
        };
        let mut place = local.alias_of.clone()?;
        place.span = span;
        Some(place)
    }

    fn place(&self, expr: &Expr) -> Option<Place> {
        match expr {
            Expr::Path(path) if path.qself.is_none() => {
                let name = path.path.get_ident()?;
                self.resolve(&name.to_string(), name.span())
            }
            Expr::Field(field) => Some(self.place(&field.base)?.field(&text(&field.member))),
            Expr::Group(group) => self.place(&group.expr),
            Expr::Paren(paren) => self.place(&paren.expr),
            Expr::Reference(reference) => self.place(&reference.expr),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => self.place(&unary.expr),
            Expr::MethodCall(call) if call.method == "clone" && call.args.is_empty() => {
                self.place(&call.receiver)
            }
            Expr::Call(call) if call.args.len() == 1 && text(&call.func).ends_with(":: clone") => {
                self.place(&call.args[0])
            }
            _ => None,
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.locals.len();
        visit(self);
        self.locals.truncate(outer);
    }

    /// Declares the variables of `pattern`, and notes which parts of `place` it takes.
    fn bind(&mut self, pattern: &Pat, place: Option<Place>) {
        match pattern {
            Pat::Ident(binding) => {
                self.found.extend(place.clone());
                self.locals.push(Variable { name: unraw(&binding.ident), alias_of: place.clone() });
                if let Some((_, pattern)) = &binding.subpat {
                    self.bind(pattern, place);
                }
            }
            Pat::Struct(pattern) => {
                for field in pattern.fields.iter().filter(|field| !matches!(*field.pat, Pat::Wild(_))) {
                    self.bind(&field.pat, place.clone().map(|place| place.field(&text(&field.member))));
                }
            }
            Pat::Tuple(tuple) => self.bind_elements(&tuple.elems, place),
            Pat::TupleStruct(tuple) => self.bind_elements(&tuple.elems, place),
            Pat::Or(or) => or.cases.iter().for_each(|case| self.bind(case, place.clone())),
            Pat::Paren(paren) => self.bind(&paren.pat, place),
            Pat::Reference(reference) => self.bind(&reference.pat, place),
            Pat::Type(typed) => self.bind(&typed.pat, place),
            Pat::Guard(guarded) => {
                self.bind(&guarded.pat, place);
                self.visit_expr(&guarded.guard);
            }
            _ => {
                self.found.extend(place);
                let names = bindings(pattern).into_iter().map(|binding| unraw(&binding.ident));
                self.locals.extend(names.map(|name| Variable { name, alias_of: None }));
            }
        }
    }

    fn bind_elements(&mut self, elements: &Punctuated<Pat, Token![,]>, mut place: Option<Place>) {
        for (index, element) in elements.iter().enumerate() {
            match element {
                Pat::Wild(_) => {}
                // The positions of the elements after `..` are not known.
                Pat::Rest(_) if index + 1 < elements.len() => self.found.extend(place.take()),
                Pat::Rest(_) => {}
                _ => self.bind(element, place.clone().map(|place| place.field(&index.to_string()))),
            }
        }
    }

    /// Visits the value that patterns are tried on. Telling its variant is a use of all of it.
    fn scrutinee(&mut self, value: &Expr) -> Option<Place> {
        self.visit_expr(value);
        self.place(value)
    }

    fn declare(&mut self, local: &Local) {
        let Some(init) = &local.init else { return self.bind(&local.pat, None) };
        let place = self.place(&init.expr);
        match (&local.pat, &*init.expr) {
            // `#[tracing::instrument]` records arguments in its span, which does not change the value.
            (Pat::Ident(span), _) if span.ident == "__tracing_attr_span" => return,
            // `#[async_trait]` moves every argument into the future, whether or not the body uses it.
            (Pat::Ident(new), Expr::Path(old)) if new.ident == "__self" || old.path.is_ident(&new.ident) => {
                return self.locals.push(Variable { name: unraw(&new.ident), alias_of: place });
            }
            _ => {}
        }
        if place.is_none() || init.diverge.is_some() {
            self.visit_local_init(init);
        }
        self.bind(&local.pat, place);
    }
}

impl Visit<'_> for Uses {
    fn visit_expr(&mut self, expr: &Expr) {
        if let Some(place) = self.place(expr) {
            return self.found.push(place);
        }
        match expr {
            Expr::Let(test) => {
                let place = self.scrutinee(&test.expr);
                self.bind(&test.pat, place);
            }
            Expr::Match(choice) => {
                let place = self.scrutinee(&choice.expr);
                for arm in &choice.arms {
                    self.scoped(|uses| {
                        uses.bind(&arm.pat, place.clone());
                        uses.visit_expr(&arm.body);
                    });
                }
            }
            Expr::If(choice) => {
                self.scoped(|uses| {
                    uses.visit_expr(&choice.cond);
                    uses.visit_block(&choice.then_branch);
                });
                if let Some((_, otherwise)) = &choice.else_branch {
                    self.visit_expr(otherwise);
                }
            }
            Expr::While(repeat) => self.scoped(|uses| uses.visit_expr_while(repeat)),
            Expr::ForLoop(repeat) => self.scoped(|uses| {
                uses.visit_expr(&repeat.expr);
                uses.bind(&repeat.pat, None);
                uses.visit_block(&repeat.body);
            }),
            Expr::Closure(closure) => self.scoped(|uses| {
                closure.inputs.iter().for_each(|input| uses.bind(input, None));
                uses.visit_expr(&closure.body);
            }),
            Expr::Verbatim(tokens) => self.scan(tokens.clone()),
            _ => visit::visit_expr(self, expr),
        }
    }

    fn visit_block(&mut self, block: &Block) {
        self.scoped(|uses| visit::visit_block(uses, block));
    }

    fn visit_local(&mut self, local: &Local) {
        let outer = self.locals.len();
        self.declare(local);
        // In a build without this statement, its names keep their earlier meaning.
        if local.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")) {
            self.locals.truncate(outer);
        }
    }

    fn visit_item(&mut self, item: &syn::Item) {
        // Other items cannot see the variables around them.
        if let syn::Item::Macro(item) = item {
            self.visit_macro(&item.mac);
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.macro_call(call);
    }
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

#[cfg(test)]
mod tests;
