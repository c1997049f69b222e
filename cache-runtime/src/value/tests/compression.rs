use super::*;

fn library() -> Vec<Book> {
    (0..20_000).map(|id| book(id % 100)).collect()
}

#[test]
fn a_large_payload_is_compressed_in_every_codec() {
    for format in built_in_formats() {
        let entry = Entry::written_by(format, &library());
        assert!(entry.codec().ends_with("+lz4") && entry.payload.len() < 20_000);
        assert_eq!(entry.read(), Ok(library()));
        assert_eq!(entry.read::<Vec<(u64, String, Option<u32>)>>(), Err(DecodeError::Mismatch));
    }
}

#[test]
fn a_small_or_incompressible_payload_stays_plain() {
    let mut rng = fastrand::Rng::with_seed(1);
    for text in ["x".repeat(60_000), (0..200_000).map(|_| rng.alphanumeric()).collect()] {
        assert_eq!(Entry::of(&text).codec(), PREFERRED);
    }
}

#[test]
fn the_most_compressible_payload_reads_back() {
    let text = "\0".repeat(5_000_000);
    assert!(Entry::of(&text).read() == Ok(text));
}

#[test]
fn the_size_limit_counts_the_plain_payload() {
    let outcome = unstored(Format::automatic(), &"x".repeat(200_000), 100_000);
    assert_eq!(outcome, Err(EncodeError::TooLarge { max_bytes: 100_000 }));
}

#[test]
fn a_cut_payload_or_a_false_size_is_damage() {
    let Entry { encoding, payload } = Entry::of(&library());
    let sized = |size: u32| [&size.to_le_bytes(), &payload[4..]].concat();
    for payload in [Vec::new(), payload[..payload.len() / 2].to_vec(), sized(10), sized(u32::MAX)] {
        assert_eq!(Entry { encoding, payload }.read::<Vec<Book>>(), Err(DecodeError::Damaged));
    }
}
