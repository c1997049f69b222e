//! Matches keys against many prefixes, for a `SCAN` that takes only one pattern.

use std::collections::BTreeSet;

use crate::address::{for_purges, is_purge, split};

pub(super) struct Prefixes<'a> {
    /// Sorted, and none starts with another.
    sorted: Vec<&'a [u8]>,
    has_purges: bool,
    pattern: Vec<u8>,
}

impl<'a> Prefixes<'a> {
    pub(super) fn new(mut prefixes: Vec<&'a [u8]>) -> Self {
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
        let has_purges = prefixes.iter().any(|prefix| is_purge(prefix));
        let pattern = if has_purges { pattern_with_purges(&prefixes) } else { pattern_of(&prefixes) };
        Self { sorted: prefixes, has_purges, pattern }
    }

    /// Matches every key that they cover, and maybe others.
    pub(super) fn pattern(&self) -> &[u8] {
        &self.pattern
    }

    /// Whether any of them [covers](crate::address::Address::covers) the key.
    pub(super) fn cover(&self, key: &[u8]) -> bool {
        self.any_starts(key)
            || (self.has_purges && for_purges(key).is_some_and(|key| self.any_starts(key.bytes())))
    }

    fn any_starts(&self, key: &[u8]) -> bool {
        let not_greater = &self.sorted[..self.sorted.partition_point(|prefix| *prefix <= key)];
        not_greater.last().is_some_and(|prefix| key.starts_with(prefix))
    }
}

/// Leaves the cache's name open. The prefixes are all in one namespace, whose name needs no escaping.
fn pattern_with_purges(prefixes: &[&[u8]]) -> Vec<u8> {
    let paths: Vec<_> = prefixes.iter().map(|prefix| split(prefix)[2]).collect();
    [split(prefixes[0])[0], b":*:", &pattern_of(&paths)].concat()
}

/// For `a:cat:` and `a:cows:` it is `a:c[ao][tw][:s]*`, which leaves most of the filtering to the server.
fn pattern_of(prefixes: &[&[u8]]) -> Vec<u8> {
    let shortest = prefixes.iter().map(|prefix| prefix.len()).min().unwrap_or_default();
    let mut pattern = Vec::new();
    for index in 0..shortest {
        let choices: BTreeSet<u8> = prefixes.iter().map(|prefix| prefix[index]).collect();
        let mut escaped = Vec::new();
        for &byte in &choices {
            if br"\*?[]^-".contains(&byte) {
                escaped.push(b'\\');
            }
            escaped.push(byte);
        }
        pattern.extend(if choices.len() == 1 { escaped } else { [b"[", &*escaped, b"]"].concat() });
    }
    pattern.push(b'*');
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Address;
    use crate::partition::Partition;

    #[test]
    fn the_pattern_narrows_and_the_prefixes_decide() {
        let prefixes = Prefixes::new(vec![b"a:cows:", b"a:cat:x", b"a:cat:", b"a:c-t:"]);
        assert_eq!(prefixes.pattern(), br"a:c[\-ao][tw][:s]*");
        for key in ["a:cat:", "a:cat:z", "a:cows:1", "a:c-t:1"] {
            assert!(prefixes.cover(key.as_bytes()), "{key}");
        }
        for key in ["", "a:cats:1", "a:cow:1", "b"] {
            assert!(!prefixes.cover(key.as_bytes()), "{key}");
        }
    }

    #[test]
    fn a_purge_covers_its_partition_in_every_cache_but_the_locks() {
        let [acme, zenith] =
            ["acme", "zenith"].map(|name| Partition::default().child(name).path().to_owned());
        let (one, every) = (format!("a:#partition:{acme}"), "a:#partition:".to_owned());
        assert_eq!(Prefixes::new(vec![one.as_bytes()]).pattern(), format!("a:*:{acme}*").as_bytes());
        for (key, expected) in [
            (format!("a:cat:{acme}1"), [true, true]),
            (format!("a:#tag:{acme}{zenith}1"), [true, true]),
            (format!("a:cat:{zenith}{acme}1"), [false, true]),
            (format!("a:#lock:{acme}1"), [false, false]),
            (format!("a:cat:1:{acme}"), [false, false]),
            (format!("b:cat:{acme}1"), [false, false]),
            ("a:cat:1".to_owned(), [false, false]),
        ] {
            for (purge, expected) in [&one, &every].into_iter().zip(expected) {
                let prefixes = Prefixes::new(vec![purge.as_bytes(), b"a:cow:"]);
                assert_eq!(prefixes.cover(key.as_bytes()), expected, "{purge} {key}");
                assert_eq!(Address::new(purge.as_bytes()).covers(key.as_bytes()), expected, "{purge} {key}");
            }
        }
    }
}
