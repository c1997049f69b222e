use std::cmp::Reverse;

use super::LargeKey;

const TRACKED_KEYS: usize = 10;

/// The keys with the largest values, largest first, each at its latest size.
#[derive(Default)]
pub(super) struct LargeKeys(Vec<(Box<[u8]>, u64)>);

impl LargeKeys {
    pub(super) fn set(&mut self, key: &[u8], bytes: u64) {
        if let Some((_, size)) = self.0.iter_mut().find(|(known, _)| **known == *key) {
            *size = bytes;
        } else if self.0.get(TRACKED_KEYS - 1).is_none_or(|&(_, smallest)| bytes > smallest) {
            self.0.truncate(TRACKED_KEYS - 1);
            self.0.push((key.into(), bytes));
        } else {
            return;
        }
        self.0.sort_by_key(|&(_, size)| Reverse(size));
    }

    pub(super) fn largest(&self) -> Vec<LargeKey> {
        self.0
            .iter()
            .map(|(key, bytes)| LargeKey { key: String::from_utf8_lossy(key).into(), bytes: *bytes })
            .collect()
    }
}
