//! The second stage: options that are missing, contradict each other or do not fit the function.

use proc_macro2::{Ident, Span};
use syn::{Error, Expr, Result};

use crate::attribute::Attribute;
use crate::parse::{Copying, Function, Given, Options, Passing, Template, Word, bail, chosen, name_of};
use crate::tokens::{mentions, suggest};

/// The runtime's default, in seconds.
const DEFAULT_TTL: f64 = 600.0;

/// Also writes the key where it was left out, and binds the templates to the arguments.
pub fn check(attribute: Attribute, options: &mut Options, function: &Function) -> Result<()> {
    check_required(attribute, options)?;
    check_against_ttl(options)?;
    check_combinations(options)?;
    check_skip(options, function)?;
    bind_templates(attribute, options, function)?;
    match attribute {
        Attribute::Cacheable => {
            check_nothing_forgotten(options, function, None)?;
            check_refreshable(options, function)
        }
        Attribute::Batch => check_batch(options, function),
        Attribute::Evict => check_eviction(options, function),
        Attribute::Put | Attribute::Lock => Ok(()),
    }
}

fn check_required(attribute: Attribute, options: &Options) -> Result<()> {
    let cache = (options.cache.is_some(), "cache = \"name\"");
    let required: &[_] = match attribute {
        Attribute::Cacheable => &[cache],
        Attribute::Batch => &[cache, (options.each.is_some(), "each(id in ids)")],
        Attribute::Put => &[cache, (options.key.is_some(), "key = \"{id}\"")],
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
        (None, Some(_)) => (None, "`ttl`"),
        (None, None) => (Some(DEFAULT_TTL), "`ttl`, which is `10m` by default"),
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
    if let (Some(not_found), None) = (&options.not_found, &options.negative_ttl) {
        bail!(not_found.name, "`not_found` needs `negative_ttl`, which says how long absence is stored");
    }
    if let Some(error) = options.not_found.as_deref().filter(|error| !matches!(error, Expr::Path(_))) {
        bail!(
            error,
            "`not_found` takes a variant without fields, such as `AppError::NotFound`, since only the \
             absence is stored. Otherwise return `Ok(None)`, and make the error in the caller"
        );
    }
    Ok(())
}

fn check_skip(options: &Options, function: &Function) -> Result<()> {
    for name in options.skipped() {
        if function.argument(name).is_none() {
            let known: Vec<_> = function.arguments.iter().map(|argument| argument.name.to_string()).collect();
            bail!(
                name,
                "`{name}` is not an argument: {}",
                suggest(&name.to_string(), &known, "the arguments are")
            );
        }
        if options.key.as_ref().is_some_and(|key| key.uses(name)) {
            bail!(name, "`{name}` is in the key, so it cannot be skipped");
        }
    }
    Ok(())
}

fn bind_templates(attribute: Attribute, options: &mut Options, function: &Function) -> Result<()> {
    let mut scope: Vec<Ident> = function.arguments.iter().map(|argument| argument.name.clone()).collect();
    if let Some(each) = &options.each {
        // A batch's entries are for single ids, which stand where the list of them stood.
        match scope.iter_mut().find(|name| attribute == Attribute::Batch && each.is_over(name)) {
            Some(ids) => *ids = each.variable.clone(),
            None if attribute == Attribute::Batch => {
                bail!(each.source, "a batch goes over an argument, which it replaces with the ids to load")
            }
            None => scope.push(each.variable.clone()),
        }
    }
    if attribute == Attribute::Evict {
        scope.extend(function.result_variable());
    } else if options.key.is_none() {
        let value = Template::joining(scope.iter().filter(|name| !options.skipped().contains(name)).cloned());
        options.key = Some(Given { name: Ident::new("key", Span::call_site()), value });
    }

    for template in options.templates_mut() {
        if let Some(unknown) =
            template.placeholders().map(|used| &used.root).find(|root| !scope.contains(root))
        {
            if unknown == "result" {
                bail!(
                    unknown,
                    "`result` is not known until the body ends, too late to guard the entry against other \
                     writers. Use the arguments, or `#[cache_evict]`, which can use `result`"
                );
            }
            let known: Vec<_> = scope.iter().map(Ident::to_string).collect();
            let hint = suggest(&unknown.to_string(), &known, "the names in scope are");
            bail!(unknown, "unknown placeholder `{unknown}`: {hint}");
        }
        template.bind(&scope);
    }
    Ok(())
}

fn check_nothing_forgotten(options: &Options, function: &Function, ids: Option<&Ident>) -> Result<()> {
    let Some(key) = &options.key else { return Ok(()) };
    let candidates = function.arguments.iter().filter(|argument| !argument.is_underscored());
    let forgotten: Vec<_> = candidates
        .map(|argument| &argument.name)
        .filter(|name| {
            *name != "self" && Some(*name) != ids && !key.uses(name) && !options.skipped().contains(name)
        })
        .collect();
    let Some(first) = forgotten.first() else { return Ok(()) };
    let skip: Vec<_> =
        options.skipped().iter().chain(forgotten.iter().copied()).map(Ident::to_string).collect();
    let names = skip[options.skipped().len()..].join("`, `");
    bail!(
        first,
        "the key leaves out `{names}`, so one caller could get another's value. Add what changes the value to \
         `key`, and skip the rest: `skip({})`",
        skip.join(", ")
    )
}

fn check_refreshable(options: &Options, function: &Function) -> Result<()> {
    if options.refreshes_in_background(Attribute::Cacheable)
        && let Some(argument) = function.arguments_of_body().find(|argument| Copying::of(argument).is_none())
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
    let (Some(each), Some(key)) = (&options.each, &options.key) else { return Ok(()) };
    let variable = &each.variable;
    if !key.uses(variable) {
        return Err(Error::new(
            key.span,
            format!("all ids would share one entry: put `{{{variable}}}` in the key"),
        ));
    }
    let ids = function.arguments.iter().find(|argument| each.is_over(&argument.name));
    if let Some(ids) = ids.filter(|ids| ids.passing == Passing::Exclusive) {
        bail!(ids.ty, "the body gets a copy with only the ids to load, so take them by value or by `&`");
    }
    if let Some(hidden) = function.argument(variable).filter(|argument| !each.is_over(&argument.name)) {
        bail!(variable, "`{}` is also an argument: give the id another name", hidden.name);
    }
    check_nothing_forgotten(options, function, ids.map(|ids| &ids.name))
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
        (None, ..) if options.tags().is_empty() => {
            return Err(on_attribute(
                "`#[cache_evict]` needs `cache` with `key` or `all`, or `tags = […]`".into(),
            ));
        }
        _ => {}
    }
    let Some(each) = &options.each else { return Ok(()) };
    let variable = &each.variable;
    let mut repeated = options.templates().filter(|template| template.uses(variable)).peekable();
    if repeated.peek().is_none() {
        bail!(variable, "no template uses `{{{variable}}}`");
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
