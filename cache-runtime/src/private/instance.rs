//! Tells the instantiations of a generic function apart.

use std::any::{type_name, type_name_of_val};
use std::fmt::{Display, Write};

use xxhash_rust::xxh3::xxh3_64;

/// A hash of the function's generic `parameters` and of those of the `impl` or trait around it, if there are any.
///
/// `Here` is an item named `__Here` and `closure` a closure, both defined in the function. A closure's name
/// has the generic arguments around it (`Repo<u8>::get::{{closure}}`), and an item's has not
/// (`Repo<_>::get::__Here`). For a function that is not generic, the compiler folds this to `None`.
#[inline(always)]
pub fn instance<Here>(closure: impl Fn(), parameters: &[&dyn Display]) -> Option<u64> {
    let instantiated = type_name_of_val(&closure).strip_suffix("::{{closure}}");
    let declared = type_name::<Here>().strip_suffix("::__Here");
    if parameters.is_empty() && instantiated.is_some() && instantiated == declared {
        return None;
    }
    hash(instantiated.unwrap_or(type_name_of_val(&closure)), declared.unwrap_or_default(), parameters)
}

/// The function's own name is left out, so that a reader and a writer with the same parameters share entries.
fn hash(instantiated: &str, declared: &str, parameters: &[&dyn Display]) -> Option<u64> {
    let generic_owner = Some(owner(instantiated)).filter(|instantiated| *instantiated != owner(declared));
    if generic_owner.is_none() && parameters.is_empty() {
        return None;
    }
    let mut names = generic_owner.unwrap_or_default().to_owned();
    for parameter in parameters {
        write!(names, ";{parameter}").expect("writing to a string cannot fail");
    }
    Some(xxh3_64(names.as_bytes()))
}

/// `Repo<u8>` for `Repo<u8>::get<Db>::{{closure}}`. A name of another form is returned whole, which can only
/// separate entries.
fn owner(name: &str) -> &str {
    let function = name.trim_end_matches("::{{closure}}");
    let (bytes, mut depth) = (function.as_bytes(), 0_isize);
    for index in (1..bytes.len()).rev() {
        match (bytes[index - 1], bytes[index]) {
            (b'-', b'>') => {}
            (_, b'>') => depth += 1,
            (_, b'<') => depth -= 1,
            (b':', b':') if depth == 0 => return &function[..index - 1],
            _ => {}
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::owner;

    #[test]
    fn the_owner_is_what_precedes_the_function() {
        assert_eq!(owner("app::get::{{closure}}::{{closure}}"), "app");
        assert_eq!(owner("app::Repo<u8>::get<db::Pool, fn() -> a::B>::{{closure}}"), "app::Repo<u8>");
        assert_eq!(owner("<app::Repo as app::Read<u8>>::get"), "<app::Repo as app::Read<u8>>");
        assert_eq!(owner("app::get<'>'>"), "app::get<'>'>");
    }
}
