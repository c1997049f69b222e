//! The options as the values that the runtime takes. Most functions here give statements that bind one.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, GenericArgument, PathArguments, Type};

use super::Expansion;
use crate::attribute::Attribute;
use crate::parse::{CACHE_NAME_RULE, Passing, Word, chosen, has_impl_trait, holds_borrow, name_of};
use crate::tokens::{at, flatten, mentions, relocate};

impl Expansion<'_> {
    /// Binds `__returns`, which tells by type whether the function returns a `Result`.
    pub(super) fn returns(&self) -> TokenStream {
        let (private, output) = (&self.private, self.output());
        let check =
            self.needs_result().map(|span| relocate(&quote!(#private::needs_result(&__probe);), span));
        let infer = self.infer_output();
        quote! {
            let __returns = {
                let __probe = #private::Probe::<#output>::NEW;
                #infer
                #check
                __probe.returns()
            };
        }
    }

    /// Where the reason is written, if the function has to return a `Result`.
    fn needs_result(&self) -> Option<Span> {
        if self.attribute == Attribute::Lock {
            return Some(match &self.function.item.sig.output {
                syn::ReturnType::Default => self.function.item.sig.ident.span(),
                syn::ReturnType::Type(..) => self.function.output.span(),
            });
        }
        let options = self.options;
        let reasons = [
            name_of(&options.map_err),
            name_of(&options.load_timeout),
            name_of(&options.not_found),
            name_of(&options.not_found_if),
            name_of(&options.only_on_ok),
            chosen(&options.on_wait_timeout, Word::Fail),
            chosen(&options.on_outage, Word::Fail),
        ];
        reasons.into_iter().flatten().next().map(Ident::span)
    }

    /// Binds `__runtime`.
    pub(super) fn runtime(&self) -> TokenStream {
        let Some(runtime) = &self.options.runtime else {
            return quote!(let __runtime = ::core::option::Option::None;);
        };
        let (krate, span) = (self.options.krate(), at(runtime.span()));
        let borrowed = quote_spanned!(span=> &(#runtime));
        // A clone costs a contended atomic, so it is made only if the body takes what the runtime is part of.
        let mut taken = self.function.arguments.iter().filter(|argument| argument.passing != Passing::Shared);
        let value = if taken.any(|argument| mentions(runtime, &argument.name)) {
            quote!(&<#krate::CacheRuntime as ::core::clone::Clone>::clone(#borrowed))
        } else {
            borrowed
        };
        quote! {
            let __runtime: &#krate::CacheRuntime = #value;
            let __runtime = ::core::option::Option::Some(__runtime);
        }
    }

    /// Binds `__policy`.
    pub(super) fn policy(&self) -> TokenStream {
        let (private, options) = (&self.private, self.options);
        let names =
            options.policy().map(|setting| Ident::new(&setting.name.to_string(), at(setting.name.span())));
        let values = options.policy().map(|setting| &setting.tokens);
        let on_wait_timeout = options.on_wait_timeout.iter().map(|choice| choice.variant());
        let on_outage = options.on_outage.iter().map(|choice| choice.variant());
        let constness = options.policy().all(|setting| setting.is_const).then(|| quote!(const));
        let has_ttl_from = options.ttl_from.is_some().then(|| quote!(has_ttl_from: true,));
        // This function could not make its error from a stored absence, so it takes no `negative_ttl` from its entry.
        let stores_no_absence =
            options.entry.is_some() && options.not_found_if.is_some() && options.not_found.is_none();
        let negative_ttl = stores_no_absence
            .then(|| quote!(negative_ttl: ::core::option::Option::Some(::core::time::Duration::ZERO),));
        let defaults = if self.attribute == Attribute::Lock { quote!(LOCK) } else { quote!(DEFAULT) };
        quote! {
            let __policy = &#constness {
                #private::Policy {
                    #(#names: #values,)*
                    #(on_wait_timeout: #private::OnWaitTimeout::#on_wait_timeout,)*
                    #(on_outage: #private::OnOutage::#on_outage,)*
                    #has_ttl_from
                    #negative_ttl
                    ..#private::Policy::#defaults
                }
            };
        }
    }

    /// The cache's name, as an expression.
    pub(super) fn cache(&self) -> TokenStream {
        let constant = match self.options.cache.as_deref() {
            Some(constant @ (Expr::Path(_) | Expr::Macro(_))) => constant,
            literal => return quote!(#literal),
        };
        let private = &self.private;
        let check = quote_spanned! {at(constant.span())=>
            ::core::assert!(#private::is_name(#constant), #CACHE_NAME_RULE)
        };
        // `cargo check` evaluates only the item, but only the block can use `Self` or a type parameter.
        if is_associated(constant) {
            quote!(const { #check; #constant })
        } else {
            quote!({ const _: () = #check; #constant })
        }
    }

    /// Binds `__returns` and `__site`. With `entry`, the site has to wait for [`Self::site_of_declaration`].
    pub(super) fn site(&self) -> TokenStream {
        let (returns, runtime, policy) = (self.returns(), self.runtime(), self.policy());
        let (private, cache, instance) = (&self.private, self.cache(), self.instance());
        let site = match self.options.entry {
            Some(_) => quote!(let __instance = #instance;),
            None => quote! {
                let __site = #private::Site { runtime: __runtime, cache: #cache, policy: __policy, instance: #instance };
            },
        };
        quote! {
            #returns
            #runtime
            #policy
            #site
        }
    }

    /// Binds `__when`.
    pub(super) fn when(&self) -> TokenStream {
        let when = self.options.when.as_ref().map_or_else(|| quote!(true), |when| quote!(#when));
        quote!(let __when: bool = #when;)
    }

    /// Binds `__types`, and for [`Self::lift`] `__format`. `value` is the runtime's `Probe` of what one entry holds.
    pub(super) fn types(&self, value: &TokenStream) -> TokenStream {
        let (private, none) = (&self.private, quote!(::core::option::Option::None));
        let fail = self.fail().unwrap_or_else(|| none.clone());
        let errors =
            if may_borrow(&self.function.output) { none } else { quote!(__returns.error().cloner()) };
        let storage = self.storage(value);
        let format = self.may_be_lossy().then(|| quote!(let __format = __types.format;));
        let is_not_found = self.is_not_found();
        quote! {
            let __types = {
                let (__format, __local) = #storage;
                #private::Types { format: __format, local: __local, fail: #fail, errors: #errors, is_not_found: #is_not_found }
            };
            #format
        }
    }

    /// How a value is stored, and how it is copied if it is kept in this process.
    pub(super) fn storage(&self, value: &TokenStream) -> TokenStream {
        if let Some(name) = name_of(&self.options.local_only) {
            return relocate(&quote!(#value.local_only()), name.span());
        }
        let local = match name_of(&self.options.local_ttl) {
            Some(name) => relocate(&quote!(#value.local()), name.span()),
            None => quote!(::core::option::Option::None),
        };
        if self.options.entry.is_some() {
            let storage = relocate(&quote!(__declaration.storage), self.function.output.span());
            let value = relocate(value, self.function.output.span());
            return quote_spanned!(at(self.function.output.span())=> #storage(#value, #local));
        }
        let format = self.format(value);
        quote!((#format, #local))
    }

    fn may_be_lossy(&self) -> bool {
        self.options.lossy.is_some() || self.options.entry.is_some()
    }

    /// How a value is encoded, and compared with its decoded copy.
    fn format(&self, value: &TokenStream) -> TokenStream {
        let on_output = at(self.function.output.span());
        let format = match &self.options.codec {
            Some(codec) => {
                let (value, codec) = (relocate(value, on_output), self.codec(codec));
                quote_spanned!(on_output=> #value.pinned::<#codec>())
            }
            None => relocate(&quote!(#value.automatic()), on_output),
        };
        // A type that is still to be inferred would pass every probe, and then have to have the traits.
        let is_inferred = has_impl_trait(&self.function.output) && self.infer_output().is_none();
        if self.options.lossy.is_some() {
            quote!(#format.lossy())
        } else if is_inferred {
            format
        } else {
            quote!(#format.compared(#value.equality(), #value.debug()))
        }
    }

    /// The body as a future of a `Result`. With `lossy`, its value becomes what a reader would get.
    pub(super) fn lift(&self, body: &TokenStream) -> TokenStream {
        let lifted = quote!(__returns.lift(#body));
        if self.may_be_lossy() { quote!(__format.map_body(#lifted)) } else { lifted }
    }

    /// The built-in codecs need no import.
    fn codec(&self, codec: &Type) -> TokenStream {
        let is_built_in = matches!(codec, Type::Path(path)
            if ["Bincode", "MessagePack", "Json"].iter().any(|name| path.path.is_ident(name)));
        let krate = is_built_in.then(|| self.options.krate()).into_iter();
        quote!(#(#krate::)* #codec)
    }

    /// The `Option` of a converter from `CacheError`, unless the options can produce no such error.
    fn fail(&self) -> Option<TokenStream> {
        let options = self.options;
        let can_fail = chosen(&options.on_wait_timeout, Word::Load).is_none()
            || chosen(&options.on_outage, Word::Fail).is_some()
            || options.load_timeout.is_some()
            || options.map_err.is_some();
        (can_fail && self.attribute != Attribute::Put).then(|| {
            let converter = self.converter();
            quote!(__returns.fail(#converter))
        })
    }

    /// The function that turns a `CacheError` into the function's error.
    pub(super) fn converter(&self) -> TokenStream {
        match &self.options.map_err {
            Some(map_err) => quote!(__returns.map_err(#map_err)),
            None => quote_spanned!(at(self.function.output.span())=> __returns.converter()),
        }
    }

    /// The closure that says for how long to store a value.
    pub(super) fn ttl_of(&self) -> TokenStream {
        let private = &self.private;
        let unless =
            self.options.unless.iter().map(|unless| quote!(#private::ask::<_, bool>(__value, #unless)));
        // A put still has to evict when `when` is false, which is what it does with any value that it refuses.
        let refusals = (self.attribute == Attribute::Put).then(|| quote!(!__when)).into_iter().chain(unless);
        let ttl = match &self.options.ttl_from {
            Some(ttl_from) => quote!(::core::option::Option::Some(#private::ask(__value, #ttl_from))),
            None => quote!(::core::option::Option::None),
        };
        quote! {
            move |__value| {
                #(if #refusals {
                    return ::core::option::Option::Some(::core::time::Duration::ZERO);
                })*
                #ttl
            }
        }
    }
}

/// Whether the path goes through a type, as `Self::NAME` does.
pub(super) fn is_associated(constant: &Expr) -> bool {
    let Expr::Path(path) = constant else { return false };
    let mut owners = path.path.segments.iter().rev().skip(1);
    path.qself.is_some() || owners.any(|owner| owner.ident.to_string().starts_with(char::is_uppercase))
}

/// Whether the error in `output` might not be `'static`. Trait selection ignores lifetimes, so the runtime
/// would choose to share such an error between callers and the borrow checker would then refuse it.
fn may_borrow(output: &Type) -> bool {
    let error = match output {
        Type::Group(group) => return may_borrow(&group.elem),
        Type::Path(path) => match path.path.segments.last().map(|last| &last.arguments) {
            Some(PathArguments::AngleBracketed(list)) => match list.args.iter().collect::<Vec<_>>()[..] {
                [GenericArgument::Type(_), GenericArgument::Type(error)] => error,
                _ => output,
            },
            _ => output,
        },
        _ => output,
    };
    let is_associated_type = flatten(error).windows(2).any(|pair| match pair {
        [TokenTree::Ident(owner), TokenTree::Punct(next)] => owner == "Self" && next.as_char() == ':',
        [TokenTree::Ident(owner), TokenTree::Ident(next)] => owner == "Self" && next == "as",
        _ => false,
    });
    is_associated_type || holds_borrow(error)
}
