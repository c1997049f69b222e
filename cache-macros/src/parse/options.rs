//! What is written between an attribute's parentheses.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Path, Result, Token, Type, bracketed, parenthesized, token};

use super::setting::Setting;
use super::{Template, bail, ungroup};
use crate::attribute::Attribute::{self, Batch, Cacheable, Evict, Lock, Put};
use crate::tokens::suggest;

/// Which attributes take which options.
const OPTIONS: &[(&[Attribute], &[&str])] = &[
    (&[Cacheable, Batch, Put, Evict], &["cache", "tags"]),
    (&Attribute::ALL, &["key", "runtime", "crate"]),
    (&[Cacheable, Batch, Lock], &["wait", "lease", "map_err"]),
    (&[Cacheable, Batch, Put], &["when", "unless", "codec", "version"]),
    (&[Cacheable, Batch, Put], &["ttl", "ttl_from", "jitter", "negative_ttl"]),
    (&[Cacheable, Batch, Put], &["stale_while_revalidate", "stale_if_error"]),
    (&[Cacheable, Batch], &["skip", "max_hold", "load_timeout", "on_wait_timeout", "on_outage"]),
    (&[Cacheable, Batch], &["local_ttl", "read_from_replicas"]),
    (&[Cacheable, Batch], &["refresh_ahead", "xfetch", "max_concurrent_loads", "max_loads_per_second"]),
    (&[Cacheable], &["not_found", "refresh"]),
    (&[Batch, Evict], &["each"]),
    (&[Batch], &["key_of"]),
    (&[Evict], &["all", "only_on_ok"]),
];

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

#[derive(Default)]
pub struct Options {
    /// Every option that was given, flags included, for errors to point at.
    names: Vec<Ident>,
    /// The options whose value is one of a few words, with that word.
    choices: Vec<(Ident, Ident)>,
    pub policy: Vec<Setting>,
    pub cache: Option<Expr>,
    pub key: Option<Template>,
    pub tags: Vec<Template>,
    pub skip: Vec<Ident>,
    pub each: Option<Each>,
    pub key_of: Option<Expr>,
    pub when: Option<Expr>,
    pub unless: Option<Expr>,
    pub ttl_from: Option<Expr>,
    pub map_err: Option<Expr>,
    pub not_found: Option<Expr>,
    pub codec: Option<Type>,
    pub runtime: Option<Expr>,
    krate: Option<Path>,
}

/// `each(variable in source)`
pub struct Each {
    pub variable: Ident,
    pub source: Expr,
}

impl Options {
    pub fn parse(attribute: Attribute, written: TokenStream) -> Result<Self> {
        let parser = |input: ParseStream| {
            let mut options = Self::default();
            while !input.is_empty() {
                let name = Ident::parse_any(input).map_err(|error| {
                    Error::new(error.span(), "expected an option, such as `key = \"{id}\"`")
                })?;
                check_known(attribute, &name)?;
                if options.names.contains(&name) {
                    bail!(name, "`{name}` is given twice");
                }
                options.names.push(name.clone());
                options.parse_value(name, input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(options)
        };
        parser.parse2(written)
    }

    fn parse_value(&mut self, name: Ident, input: ParseStream) -> Result<()> {
        let text = name.to_string();
        match text.as_str() {
            "all" | "only_on_ok" | "read_from_replicas" if input.peek(Token![=]) => {
                bail!(name, "`{name}` is a flag: write it without a value")
            }
            "all" | "only_on_ok" => {}
            "read_from_replicas" => self.policy.push(Setting::constant(name, quote!(true))),
            "skip" => {
                let parse_names = |list: ParseStream| list.parse_terminated(Ident::parse_any, Token![,]);
                self.skip.extend(in_parentheses(&name, input, "skip(db, …)", parse_names)?);
            }
            "each" => self.each = Some(in_parentheses(&name, input, "each(id in ids)", Each::parse)?),
            _ if input.parse::<Option<Token![=]>>()?.is_none() => {
                bail!(name, "`{name}` needs a value: write `{name} = …`")
            }
            "cache" => self.cache = Some(ungroup(input.parse()?)),
            "key" => self.key = Some(input.parse()?),
            "tags" if !input.peek(token::Bracket) => bail!(name, "write a list: `tags = [\"user:{{id}}\"]`"),
            "tags" => {
                let list;
                bracketed!(list in input);
                self.tags.extend(Punctuated::<Template, Token![,]>::parse_terminated(&list)?);
            }
            "key_of" => self.key_of = Some(input.parse()?),
            "when" => self.when = Some(input.parse()?),
            "unless" => self.unless = Some(input.parse()?),
            "ttl_from" => self.ttl_from = Some(input.parse()?),
            "map_err" => self.map_err = Some(input.parse()?),
            "not_found" => self.not_found = Some(ungroup(input.parse()?)),
            "codec" => self.codec = Some(input.parse()?),
            "runtime" => self.runtime = Some(ungroup(input.parse()?)),
            "crate" => self.krate = Some(input.parse()?),
            "on_wait_timeout" => self.parse_choice(name, input, &["fail", "load"])?,
            "on_outage" => self.parse_choice(name, input, &["load", "stale", "fail"])?,
            "refresh" => self.parse_choice(name, input, &["background", "inline"])?,
            "version" => self.policy.push(Setting::number(name, input)?),
            "xfetch" | "max_concurrent_loads" | "max_loads_per_second" => {
                self.policy.push(Setting::number(name, input)?.in_some());
            }
            "wait" | "lease" => self.policy.push(Setting::duration(name, input)?),
            _ => self.policy.push(Setting::duration(name, input)?.in_some()),
        }
        Ok(())
    }

    fn parse_choice(&mut self, name: Ident, input: ParseStream, words: &[&str]) -> Result<()> {
        let span = input.span();
        let word = input.parse::<Ident>().ok().filter(|word| words.iter().any(|known| word == known));
        let word =
            word.ok_or_else(|| Error::new(span, format!("`{name}` is one of `{}`", words.join("`, `"))))?;
        self.choices.push((name, word));
        Ok(())
    }

    /// The option's name as it was written, if it was.
    pub fn given(&self, option: &str) -> Option<&Ident> {
        self.names.iter().find(|name| *name == option)
    }

    pub fn first_given(&self, options: &[&str]) -> Option<&Ident> {
        options.iter().find_map(|option| self.given(option))
    }

    /// The word, if `option = word` was written.
    pub fn chosen(&self, option: &str, word: &str) -> Option<&Ident> {
        self.choices.iter().find(|choice| choice.0 == option && choice.1 == word).map(|choice| &choice.1)
    }

    /// The variant that `option = word` stands for: `stale` gives `Stale`.
    pub fn variant(&self, option: &str) -> Option<Ident> {
        let word = self.choices.iter().find(|choice| choice.0 == option)?.1.to_string();
        Some(format_ident!("{}{}", word[..1].to_uppercase(), word[1..], span = Span::call_site()))
    }

    /// The option's number, or its duration in seconds, where a literal shows it.
    pub fn amount(&self, option: &str) -> Option<f64> {
        self.policy.iter().find(|setting| setting.name == option)?.amount
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.key.iter().chain(&self.tags)
    }

    /// An option that makes the runtime reload an entry which it could still serve.
    pub fn refreshing(&self) -> Option<&Ident> {
        self.first_given(&["stale_while_revalidate", "refresh_ahead", "xfetch"])
    }

    pub fn refreshes_in_background(&self, attribute: Attribute) -> bool {
        attribute == Cacheable && self.refreshing().is_some() && self.chosen("refresh", "inline").is_none()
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

impl Each {
    pub fn is_over(&self, name: &Ident) -> bool {
        matches!(&self.source, Expr::Path(path) if path.path.is_ident(name))
    }
}

impl Parse for Each {
    fn parse(input: ParseStream) -> Result<Self> {
        let variable = input.parse()?;
        input.parse::<Token![in]>()?;
        Ok(Self { variable, source: ungroup(input.parse()?) })
    }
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
    parse_all().map_err(|_| Error::new(name.span(), format!("write `{example}`")))
}

fn options_of(attribute: Attribute) -> Vec<&'static str> {
    let rows = OPTIONS.iter().filter(|(attributes, _)| attributes.contains(&attribute));
    rows.flat_map(|(_, options)| options.iter().copied()).collect()
}

fn check_known(attribute: Attribute, name: &Ident) -> Result<()> {
    let (text, known) = (name.to_string(), options_of(attribute));
    if known.contains(&text.as_str()) {
        return Ok(());
    }
    if let Some(owner) = Attribute::ALL.into_iter().find(|other| options_of(*other).contains(&text.as_str()))
    {
        bail!(name, "`{name}` is an option of `#[{}]`, not of `#[{}]`", owner.name(), attribute.name());
    }
    let meant =
        SYNONYMS.iter().find(|(synonym, _)| *synonym == text).map_or(text.as_str(), |(_, option)| option);
    bail!(name, "unknown option `{name}`: {}", suggest(meant, &known, "the options are"))
}
