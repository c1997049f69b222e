//! Matches keys against many prefixes, for a `SCAN` that takes only one pattern.

use std::collections::BTreeSet;

pub(super) struct Prefixes<'a> {
    /// Sorted, and none starts with another.
    sorted: Vec<&'a [u8]>,
    pattern: Vec<u8>,
}

impl<'a> Prefixes<'a> {
    pub(super) fn new(mut prefixes: Vec<&'a [u8]>) -> Self {
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
        Self { pattern: pattern_of(&prefixes), sorted: prefixes }
    }

    /// Matches every key that they cover, and maybe others.
    pub(super) fn pattern(&self) -> &[u8] {
        &self.pattern
    }

    pub(super) fn cover(&self, key: &[u8]) -> bool {
        let not_greater = &self.sorted[..self.sorted.partition_point(|prefix| *prefix <= key)];
        not_greater.last().is_some_and(|prefix| key.starts_with(prefix))
    }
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
}
