//! What is written between an attribute's parentheses.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Path, Result, Token, Type};

use super::expression::entry;
use super::setting::{Setting, duration, float, integer, positive, some, switch};
use super::value::Word::{Background, Fail, Inline, Load, Stale};
use super::value::{Choice, Each, Given, cache_name, chosen, each, expr, flag, one_of, places, plain, tags};
use super::{Argument, Expression, Function, Place, Tag, Template, bail};
use crate::attribute::Attribute::{self, Batch, Cacheable, Entry, Evict, Lock, Put};
use crate::tokens::{mentions, suggest};

/// Each line gives an option's field and type, its parser, and the attributes that take it. An option in
/// `policy` also sets the field of the same name in the runtime's `Policy`.
macro_rules! options {
    (
        code { $($field:ident $(as $name:literal)?: $ty:ty = $parse:expr, $takers:expr;)* }
        policy { $($setting:ident = $parse_setting:expr, $setting_takers:expr;)* }
    ) => {
        options! {
            $($field $(as $name)?: $ty = $parse, $takers;)*
            $($setting: Setting = $parse_setting, $setting_takers;)*
        }

        impl Options {
            /// The options that were given for the runtime's `Policy`.
            pub fn policy(&self) -> impl Iterator<Item = &Given<Setting>> {
                [$(&self.$setting),*].into_iter().flatten()
            }
        }
    };
    ($($field:ident $(as $name:literal)?: $ty:ty = $parse:expr, $takers:expr;)*) => {
        #[derive(Default)]
        pub struct Options {
            $(pub $field: Option<Given<$ty>>,)*
        }

        const DECLARED: &[Declared] = &[$(Declared {
            name: [$($name,)? stringify!($field)][0],
            attributes: &$takers,
            parse: |options, name, input| Given::parse_into(&mut options.$field, name, input, $parse),
        }),*];
    };
}

options! {
    code {
        cache: Expr = cache_name, [Cacheable, Batch, Put, Evict, Entry];
        key: Template = plain, Attribute::ALL;
        entry: Expression = entry, [Cacheable, Batch, Put, Evict];
        skip: Vec<Place> = places, [Cacheable, Batch, Entry];
        tags: Vec<Tag> = tags, [Cacheable, Batch, Put, Evict, Entry];
        each: Each = each, [Batch, Evict];
        key_of: Expr = expr, [Batch];
        all: () = flag, [Evict];
        only_on_ok: () = flag, [Evict];
        when: Expr = expr, [Cacheable, Batch, Put, Evict];
        unless: Expr = expr, [Cacheable, Batch, Put];
        ttl_from: Expr = expr, [Cacheable, Batch, Put];
        codec: Type = plain, [Cacheable, Batch, Put, Entry];
        lossy: () = flag, [Cacheable, Batch, Put, Entry];
        not_found: Expr = expr, [Cacheable];
        not_found_if: Expr = expr, [Cacheable];
        map_err: Expr = expr, [Cacheable, Batch, Lock];
        on_wait_timeout: Choice = one_of(&[Fail, Load]), [Cacheable, Batch];
        on_outage: Choice = one_of(&[Load, Stale, Fail]), [Cacheable, Batch];
        refresh: Choice = one_of(&[Background, Inline]), [Cacheable];
        runtime: Expr = expr, [Cacheable, Batch, Evict, Put, Lock];
        krate as "crate": Path = plain, Attribute::ALL;
    }
    policy {
        version = integer, [Cacheable, Batch, Put, Entry];
        wait = duration, [Cacheable, Batch, Lock];
        lease = positive(duration), [Cacheable, Batch, Lock];
        max_hold = some(positive(duration)), [Cacheable, Batch];
        load_timeout = some(positive(duration)), [Cacheable, Batch];
        ttl = some(positive(duration)), [Cacheable, Batch, Put, Entry];
        jitter = some(duration), [Cacheable, Batch, Put, Entry];
        negative_ttl = some(positive(duration)), [Cacheable, Batch, Put, Entry];
        stale_while_revalidate = some(positive(duration)), [Cacheable, Batch, Put];
        stale_if_error = some(positive(duration)), [Cacheable, Batch, Put];
        refresh_ahead = some(positive(duration)), [Cacheable, Batch];
        xfetch = some(positive(float)), [Cacheable, Batch];
        max_concurrent_loads = some(positive(integer)), [Cacheable, Batch];
        max_loads_per_second = some(positive(integer)), [Cacheable, Batch];
        local_ttl = some(positive(duration)), [Cacheable, Batch];
        read_from_replicas = switch, [Cacheable, Batch];
        local_only = switch, [Cacheable, Batch, Entry];
    }
}

/// What Spring and Redisson call the same things.
const SYNONYMS: &[(&str, &str)] = &[
    ("value", "cache"),
    ("name", "cache"),
    ("cacheNames", "cache"),
    ("condition", "when"),
    ("allEntries", "all"),
    ("waitTime", "wait"),
    ("leaseTime", "lease"),
];

struct Declared {
    name: &'static str,
    attributes: &'static [Attribute],
    parse: fn(&mut Options, Ident, ParseStream) -> Result<()>,
}

impl Declared {
    fn find(attribute: Attribute, name: &Ident) -> Result<&'static Self> {
        match DECLARED.iter().find(|option| name == option.name) {
            Some(option) if option.attributes.contains(&attribute) => Ok(option),
            Some(option) => {
                let owner = option.attributes[0].name();
                bail!(name, "`{name}` is an option of `#[{owner}]`, not of `#[{}]`", attribute.name())
            }
            None => {
                let taken = DECLARED.iter().filter(|option| option.attributes.contains(&attribute));
                let known: Vec<_> = taken.map(|option| option.name).collect();
                let synonym = SYNONYMS.iter().find(|(synonym, _)| name == synonym);
                let meant = synonym.map_or_else(|| name.to_string(), |(_, option)| (*option).into());
                bail!(name, "unknown option `{name}`: {}", suggest(&meant, &known, "the options are"))
            }
        }
    }
}

impl Options {
    pub fn parse(attribute: Attribute, written: TokenStream) -> Result<Self> {
        let parser = |input: ParseStream| {
            let mut options = Self::default();
            while !input.is_empty() {
                let name = Ident::parse_any(input).map_err(|error| {
                    Error::new(error.span(), "expected an option, such as `key = \"{id}\"`")
                })?;
                (Declared::find(attribute, &name)?.parse)(&mut options, name, input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(options)
        };
        parser.parse2(written)
    }

    pub fn skipped(&self) -> &[Place] {
        self.skip.as_ref().map_or(&[], |skip| skip)
    }

    pub fn tags(&self) -> &[Tag] {
        self.tags.as_ref().map_or(&[], |tags| tags)
    }

    /// The key, and the tags that are templates.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.key.as_deref().into_iter().chain(self.tags().iter().filter_map(Tag::template))
    }

    pub fn templates_mut(&mut self) -> impl Iterator<Item = &mut Template> {
        let tags = self.tags.iter_mut().flat_map(|tags| &mut tags.value);
        let tags =
            tags.filter_map(|tag| if let Tag::Template(template) = tag { Some(template) } else { None });
        self.key.iter_mut().map(|key| &mut key.value).chain(tags)
    }

    /// The entry, and the tags that are expressions.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.entry.as_deref().into_iter().chain(self.tags().iter().filter_map(Tag::expression))
    }

    /// The variables and fields that the key or the entry reads.
    pub fn keyed(&self) -> impl Iterator<Item = &Place> {
        let in_entry = self.entry.iter().flat_map(|entry| &entry.places);
        self.key.iter().flat_map(|key| key.places()).chain(in_entry)
    }

    pub fn is_keyed(&self, name: &Ident) -> bool {
        self.keyed().any(|place| place.is_in(name))
    }

    /// Whether the key, the entry or a tag reads this variable.
    pub fn is_keyed_or_tagged(&self, name: &Ident) -> bool {
        self.templates().any(|template| template.uses(name))
            || self.expressions().any(|expression| expression.uses(name))
    }

    /// Whether the runtime reloads an entry which it could still serve.
    pub fn refreshes(&self) -> bool {
        self.stale_while_revalidate.is_some() || self.refresh_ahead.is_some() || self.xfetch.is_some()
    }

    pub fn refreshes_in_background(&self, attribute: Attribute) -> bool {
        attribute == Cacheable && self.refreshes() && chosen(&self.refresh, Inline).is_none()
    }

    /// The arguments that a background refresh takes along: the body's, and the key's if a call in it has to be
    /// made again there.
    pub fn arguments_of_refresh<'a>(&self, function: &'a Function) -> Vec<&'a Argument> {
        let has_calls = self.templates().any(|template| template.text.contains('('))
            || self.expressions().next().is_some();
        let is_needed = |argument: &&Argument| {
            mentions(&function.body, &argument.name) || (has_calls && self.is_keyed_or_tagged(&argument.name))
        };
        function.arguments.iter().filter(is_needed).collect()
    }

    /// The path of the runtime crate.
    pub fn krate(&self) -> TokenStream {
        self.krate.as_ref().map_or_else(|| quote!(::cache_runtime), |path| quote!(#path))
    }

    /// The path of the module that generated code goes through.
    pub fn private(&self) -> TokenStream {
        let krate = self.krate();
        quote!(#krate::__private)
    }
}
