//! The second stage: options that are missing, contradict each other or do not fit the function.

pub mod coverage;
mod templates;

use proc_macro2::Span;
use syn::{Error, Expr, Result};

use crate::attribute::Attribute;
use crate::parse::{Copying, Function, Options, Passing, Word, bail, chosen, name_of};
use crate::tokens::mentions;

/// The runtime's default, in seconds.
const DEFAULT_TTL: f64 = 600.0;

/// Also writes the key where it was left out, and binds the templates to the arguments.
pub fn check(attribute: Attribute, options: &mut Options, function: &Function) -> Result<()> {
    check_beside_entry(attribute, options)?;
    check_required(attribute, options)?;
    check_against_ttl(options)?;
    check_combinations(options)?;
    templates::bind(attribute, options, function)?;
    templates::check_skip(options, function)?;
    match attribute {
        Attribute::Cacheable => check_refreshable(options, function),
        Attribute::Batch => check_batch(options, function),
        Attribute::Evict => check_eviction(options, function),
        Attribute::Put | Attribute::Lock | Attribute::Entry => Ok(()),
    }
}

/// What an entry's readers and writers must agree on is said only in its declaration.
fn check_beside_entry(attribute: Attribute, options: &Options) -> Result<()> {
    if options.entry.is_none() {
        return Ok(());
    }
    if let Some(all) = name_of(&options.all) {
        bail!(all, "`entry` is one key, and `all` is every key of a `cache`: keep one");
    }
    // An eviction's tags are more to evict.
    let tags = if attribute == Attribute::Evict { None } else { name_of(&options.tags) };
    let declared = [
        name_of(&options.cache),
        name_of(&options.key),
        tags,
        name_of(&options.version),
        name_of(&options.codec),
        name_of(&options.lossy),
        name_of(&options.local_only),
    ];
    match declared.into_iter().flatten().next() {
        Some(name) => {
            bail!(name, "with `entry`, `{name}` comes from the `#[cache_entry]`: give it only there")
        }
        None => Ok(()),
    }
}

fn check_required(attribute: Attribute, options: &Options) -> Result<()> {
    let has_entry = options.entry.is_some();
    let cache = (options.cache.is_some() || has_entry, "cache = \"name\"");
    let required: &[_] = match attribute {
        Attribute::Cacheable | Attribute::Entry => &[cache],
        Attribute::Batch => &[cache, (options.each.is_some(), "each(id in ids)")],
        Attribute::Put => &[cache, (options.key.is_some() || has_entry, "key = \"{id}\"")],
        Attribute::Lock => &[(options.key.is_some(), "key = \"name:{id}\"")],
        Attribute::Evict if options.key.is_some() || options.all.is_some() => &[cache],
        Attribute::Evict => &[],
    };
    match required.iter().find(|(is_given, _)| !is_given) {
        Some((_, example)) => Err(on_attribute(format!("`#[{}]` needs `{example}`", attribute.name()))),
        None => Ok(()),
    }
}

fn check_against_ttl(options: &Options) -> Result<()> {
    let (ttl, described) = match (&options.ttl, &options.ttl_from) {
        (Some(ttl), _) => (ttl.amount, "`ttl`"),
        (None, None) if options.entry.is_none() => (Some(DEFAULT_TTL), "`ttl`, which is `10m` by default"),
        (None, _) => (None, "`ttl`"),
    };
    let Some(ttl) = ttl else { return Ok(()) };
    if let Some(jitter) = &options.jitter
        && jitter.amount > Some(ttl)
    {
        bail!(jitter.name, "`jitter` makes entries expire earlier, so it cannot exceed {described}");
    }
    if let Some(ahead) = &options.refresh_ahead
        && ahead.amount >= Some(ttl)
    {
        bail!(ahead.name, "every hit would refresh: `refresh_ahead` must be shorter than {described}");
    }
    Ok(())
}

fn check_combinations(options: &Options) -> Result<()> {
    if let (Some(_), Some(xfetch)) = (&options.refresh_ahead, &options.xfetch) {
        bail!(xfetch.name, "`xfetch` and `refresh_ahead` both decide when to refresh early: keep one");
    }
    if let Some(refresh) = &options.refresh
        && !options.refreshes()
    {
        bail!(
            refresh.name,
            "`refresh` does nothing without `stale_while_revalidate`, `refresh_ahead` or `xfetch`"
        );
    }
    if let Some(stale) = chosen(&options.on_outage, Word::Stale)
        && (options.local_ttl.is_none() || options.stale_if_error.is_none())
    {
        bail!(
            stale,
            "`on_outage = stale` serves the local copy, so it needs `local_ttl` and `stale_if_error`"
        );
    }
    if let (Some(error), None) = (options.not_found.as_deref(), &options.not_found_if)
        && !is_pattern(error)
    {
        bail!(
            error,
            "this makes the error, but cannot tell it from others: add `not_found_if = |error| …`, which is true \
             for an error that means absence"
        );
    }
    if let (Some(test), None, Some(_)) = (&options.not_found_if, &options.not_found, &options.negative_ttl) {
        bail!(test.name, "only the absence is stored, so a hit has to make the error: add `not_found = …`");
    }
    check_local_only(options)
}

/// Whether an expression also serves as a pattern for its value, as `Error::Db(sqlx::Error::RowNotFound)` does.
fn is_pattern(expr: &Expr) -> bool {
    match expr {
        Expr::Path(path) => path
            .path
            .segments
            .last()
            .is_some_and(|last| last.ident.to_string().starts_with(char::is_uppercase)),
        Expr::Call(call) => is_pattern(&call.func) && call.args.iter().all(is_pattern),
        Expr::Group(group) => is_pattern(&group.expr),
        Expr::Lit(literal) => matches!(literal.lit, syn::Lit::Int(_)),
        _ => false,
    }
}

fn check_local_only(options: &Options) -> Result<()> {
    let about_redis = [
        name_of(&options.codec),
        name_of(&options.lossy),
        name_of(&options.local_ttl),
        name_of(&options.read_from_replicas),
        name_of(&options.on_outage),
    ];
    if let (Some(_), Some(other)) = (&options.local_only, about_redis.into_iter().flatten().next()) {
        bail!(other, "a `local_only` value never goes to Redis, so `{other}` would do nothing: keep one");
    }
    Ok(())
}

fn check_refreshable(options: &Options, function: &Function) -> Result<()> {
    if options.refreshes_in_background(Attribute::Cacheable)
        && let Some(argument) = options
            .arguments_of_refresh(function)
            .into_iter()
            .find(|argument| Copying::of(argument).is_none())
    {
        let name = &argument.name;
        let problem =
            if argument.passing == Passing::Exclusive { "is borrowed mutably" } else { "holds a borrow" };
        bail!(
            name,
            "a background refresh needs its own copy of `{name}`, which {problem}: add `refresh = inline`"
        );
    }
    Ok(())
}

fn check_batch(options: &Options, function: &Function) -> Result<()> {
    let Some(each) = &options.each else { return Ok(()) };
    let variable = &each.variable;
    if let Some(entry) = &options.entry
        && !entry.uses(variable)
    {
        bail!(entry.expr, "all ids would share one entry: pass `{variable}` to it");
    }
    if let Some(key) = &options.key
        && !key.uses(variable)
    {
        return Err(Error::new(
            key.span,
            format!("all ids would share one entry: put `{{{variable}}}` in the key"),
        ));
    }
    let ids = function.arguments.iter().find(|argument| each.is_over(&argument.name));
    if let Some(ids) = ids.filter(|ids| ids.passing == Passing::Exclusive) {
        bail!(ids.ty, "the body gets a copy with only the ids to load, so take them by value or by `&`");
    }
    if let Some(ids) = ids.filter(|ids| ids.is_optional()) {
        bail!(
            ids.ty,
            "a batch goes over a slice, a `Vec` or a set: take one, and pass an empty one for `None`"
        );
    }
    if let Some(hidden) = function.argument(variable).filter(|argument| !each.is_over(&argument.name)) {
        bail!(variable, "`{}` is also an argument: give the id another name", hidden.name);
    }
    Ok(())
}

fn check_eviction(options: &Options, function: &Function) -> Result<()> {
    match (name_of(&options.cache), &options.key, name_of(&options.all)) {
        (_, Some(_), Some(all)) => bail!(all, "`all` evicts every key: keep either it or `key`"),
        (Some(cache), None, None) if options.tags().is_empty() => {
            bail!(cache, "say what to evict from this cache: add `key = \"{{id}}\"` or `all`")
        }
        (Some(cache), None, None) => {
            bail!(cache, "tags reach across caches: remove `cache`, or add `key = \"{{id}}\"` or `all`")
        }
        (None, ..) if options.tags().is_empty() && options.entry.is_none() => {
            return Err(on_attribute(
                "`#[cache_evict]` needs `entry`, `cache` with `key` or `all`, or `tags = […]`".into(),
            ));
        }
        _ => {}
    }
    let Some(each) = &options.each else { return Ok(()) };
    let variable = &each.variable;
    let mut repeated = options.templates().filter(|template| template.uses(variable));
    if !options.is_keyed_or_tagged(variable) {
        bail!(variable, "no key, entry or tag uses `{variable}`");
    }
    if let Some(result) = function.result_variable()
        && !mentions(&each.source, &result)
        && let Some(mixed) = repeated.find(|template| template.uses(&result))
    {
        let message =
            format!("a template can use both `{variable}` and `result` only if `each` goes over `result`");
        return Err(Error::new(mixed.span, message));
    }
    Ok(())
}

fn on_attribute(message: String) -> Error {
    Error::new(Span::call_site(), message)
}
