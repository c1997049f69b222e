//! The names in templates and in `skip`, and the default key.

use proc_macro2::{Ident, Span};
use syn::{Error, Result};

use crate::attribute::Attribute;
use crate::parse::{Function, Given, Options, Template, bail, uses};
use crate::tokens::{suggest, unraw};

/// Writes the key where it was left out, and binds the templates to the arguments.
pub fn bind(attribute: Attribute, options: &mut Options, function: &Function) -> Result<()> {
    let scope = scope(attribute, options, function)?;
    if attribute != Attribute::Evict && options.key.is_none() && options.entry.is_none() {
        let value = Template::joining(scope.iter().filter(|name| is_in_default_key(name, options)));
        options.key = Some(Given { name: Ident::new("key", Span::call_site()), value });
    }
    for template in options.templates_mut() {
        for variable in template.placeholders().flat_map(|placeholder| &placeholder.variables) {
            let name = unraw(variable);
            if !scope.iter().any(|known| unraw(known) == name) {
                bail!(variable, "{}", explain_unknown(&name, attribute, function, &scope));
            }
        }
        template.bind(&scope);
    }
    // The compiler resolves the names in an expression, but would not say why this one is missing.
    let mut places = options.expressions().flat_map(|expression| &expression.places);
    if !scope.iter().any(|known| known == "result")
        && let Some(result) = places.find(|place| place.variable() == "result")
    {
        return Err(Error::new(result.span, explain_unknown("result", attribute, function, &scope)));
    }
    Ok(())
}

/// The variables that templates can name.
fn scope(attribute: Attribute, options: &Options, function: &Function) -> Result<Vec<Ident>> {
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
    }
    Ok(scope)
}

fn is_in_default_key(name: &Ident, options: &Options) -> bool {
    let runtime = options.runtime.as_deref().and_then(uses::place_of);
    let mut left_out = options.skipped().iter().chain(&runtime);
    !left_out.any(|place| place.is_in(name) && !place.has_fields())
}

fn explain_unknown(name: &str, attribute: Attribute, function: &Function, scope: &[Ident]) -> String {
    match attribute {
        _ if function.is_absent(name) => format!(
            "`#[cfg]` leaves `{name}` out of this build: give each build its own attribute, with `#[cfg_attr]`"
        ),
        Attribute::Cacheable | Attribute::Batch if name == "result" => {
            "`result` is not known until the body ends, but the key and the tags are needed before it starts. \
             Use the arguments: look the id up first, in a cached function of its own, and pass it to this one"
                .into()
        }
        Attribute::Put if name == "result" => {
            "`result` is not known until the body ends, too late to guard the entry against other writers. \
             Use the arguments, or `#[cache_evict]`, which can use `result`"
                .into()
        }
        Attribute::Lock if name == "result" => {
            "`result` is not known until the body ends, but the lock is taken before it starts. Use the arguments"
                .into()
        }
        _ => {
            let known: Vec<_> = scope.iter().map(unraw).collect();
            format!("unknown placeholder `{name}`: {}", suggest(name, &known, "the names in scope are"))
        }
    }
}

pub fn check_skip(options: &Options, function: &Function) -> Result<()> {
    let known: Vec<_> = function.arguments.iter().map(|argument| unraw(&argument.name)).collect();
    for skipped in options.skipped() {
        let name = skipped.variable();
        let keyed = options.key.iter().flat_map(|key| key.places()).find(|keyed| keyed.contains(skipped));
        let problem = match keyed {
            Some(keyed) if skipped.contains(keyed) => {
                format!("`{skipped}` is in the key, so it cannot be skipped")
            }
            Some(keyed) => format!(
                "all of `{keyed}` is in the key, so `{skipped}` cannot be skipped: name its other fields in \
                 `key`, or skip all of it"
            ),
            None if known.iter().any(|known| known == name) || function.is_absent(name) => continue,
            None => format!("`{name}` is not an argument: {}", suggest(name, &known, "the arguments are")),
        };
        return Err(Error::new(skipped.span, problem));
    }
    Ok(())
}
