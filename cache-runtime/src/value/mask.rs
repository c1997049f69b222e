//! Recognises the text that a secret's `Serialize` writes in place of the secret.

/// Whether `text` looks like `***`, `sk-****1234`, `[REDACTED]` or `<hidden>`. It may still be someone's data.
#[inline]
pub(crate) fn is_mask(text: &str) -> bool {
    let starts_with = |word: &str, at: usize| {
        text.as_bytes()
            .get(at..at + word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
    };
    let is_label = match text.as_bytes() {
        [b'[' | b'<' | b'(', .., b']' | b'>' | b')'] => {
            ["redacted", "masked", "hidden", "secret", "filtered", "sensitive"]
                .iter()
                .any(|word| starts_with(word, 1))
        }
        _ => text.eq_ignore_ascii_case("redacted"),
    };
    // Few texts have either byte, and looking for one is far cheaper than for a pattern.
    let may_have_run =
        text.bytes().fold(false, |found, byte| found | (byte == b'*') | (byte == "•".as_bytes()[2]));
    is_label || may_have_run && (text.contains("***") || text.contains("•••"))
}

/// The payload with other text in place of `mask`, if it spells the mask out.
///
/// That tells a mask from data: decoded and serialized again, data shows the new text, and a secret its mask.
pub(super) fn overwrite(payload: &[u8], mask: &str) -> Option<Vec<u8>> {
    let mut changed = payload.to_vec();
    for (start, window) in payload.windows(mask.len()).enumerate() {
        if window == mask.as_bytes() {
            changed[start..start + mask.len()].fill(b'x');
        }
    }
    (changed != payload).then_some(changed)
}
