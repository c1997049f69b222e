use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::sync::Arc;

use fastrand::Rng;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Nested(Vec<Nested>);

fn nested(depth: usize) -> Nested {
    (0..depth).fold(Nested(vec![]), |inner, _| Nested(vec![inner]))
}

fn assert_undecodable<T: Value>(codec: u16, payload: &[u8]) {
    let entry = Entry { encoding: Encoding { codec, shape: 0 }, payload: payload.to_vec() };
    assert_eq!(entry.read::<T>(), Err(DecodeError::Mismatch));
}

#[test]
fn the_size_limit_is_exact_and_leaves_out_the_header() {
    for format in built_in_formats().into_iter().chain([Format::automatic()]) {
        let size = Entry::written_by(format, &book(1)).payload.len();
        assert!(format.encode(&book(1), size, &mut HEADER.to_vec()).is_ok());
        assert_eq!(unstored(format, &book(1), size - 1), Err(EncodeError::TooLarge { max_bytes: size - 1 }));
    }
}

#[test]
fn an_endless_value_stops_at_the_size_limit() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Endless;
    impl Serialize for Endless {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(0_u64..)
        }
    }
    assert_eq!(unstored(Format::automatic(), &Endless, 100), Err(EncodeError::TooLarge { max_bytes: 100 }));
}

#[test]
fn truncated_and_extended_payloads_are_damaged() {
    for format in built_in_formats() {
        let Entry { encoding, payload } = Entry::written_by(format, &vec![book(1), book(2)]);
        let truncated = (0..payload.len()).map(|length| payload[..length].to_vec());
        let extra_bytes = (0..=u8::MAX).filter(|byte| !byte.is_ascii_whitespace());
        for bytes in truncated.chain(extra_bytes.map(|extra| [&payload[..], &[extra]].concat())) {
            assert_eq!(format.decode(encoding, &bytes), Err(DecodeError::Damaged), "{bytes:?}");
        }
    }
}

#[test]
fn random_damage_never_panics_or_passes_for_a_shape_that_is_unknown() {
    let mut rng = Rng::with_seed(3);
    for format in built_in_formats() {
        let entry = Entry::written_by(format, &BTreeMap::from([(1, vec![book(1), book(2)])]));
        for _ in 0..2_000 {
            let mut payload = entry.payload.clone();
            for _ in 0..3 {
                payload[rng.usize(..entry.payload.len())] = rng.u8(..);
            }
            assert_undecodable::<BTreeMap<i32, Vec<Book>>>(entry.encoding.codec, &payload);
        }
    }
}

#[test]
fn a_huge_length_prefix_is_refused_without_allocating_it() {
    let bincode = b"\xfd\0\0\0\0\0\0\0\x40";
    let message_pack = [0xdb, 0xc6, 0xdd, 0xdf].map(|marker| [marker, 0xff, 0xff, 0xff, 0xff]);
    let claims = message_pack.iter().map(|bytes| (codec::MESSAGE_PACK, &bytes[..]));
    for (codec, payload) in claims.chain([(codec::BINCODE, &bincode[..])]) {
        assert_undecodable::<String>(codec, payload);
        assert_undecodable::<CString>(codec, payload);
        assert_undecodable::<Vec<u64>>(codec, payload);
        // Elements that take no bytes never run out of payload.
        assert_undecodable::<Vec<Box<()>>>(codec, payload);
        assert_undecodable::<HashMap<(), ()>>(codec, payload);
    }
}

#[test]
fn deep_nesting_is_refused_on_both_sides() {
    assert_eq!(Entry::of(&nested(250)).read(), Ok(nested(250)));
    assert_eq!(
        unstored(Format::automatic(), &nested(300), NO_LIMIT),
        Err(EncodeError::TooDeep { type_name: type_name::<Nested>() })
    );
    for (codec, one_level) in [(codec::BINCODE, 1), (codec::MESSAGE_PACK, 0x91), (codec::JSON, b'[')] {
        assert_undecodable::<Nested>(codec, &vec![one_level; 1_000_000]);
    }
}

#[test]
fn an_unknown_codec_is_a_mismatch() {
    let Entry { encoding, payload } = Entry::of(&1_u8);
    for codec in [0, 15] {
        let entry = Entry { encoding: Encoding { codec, ..encoding }, payload: payload.clone() };
        assert_eq!((&*entry.codec(), entry.read::<u8>()), ("unknown", Err(DecodeError::Mismatch)));
    }
}

#[cfg(not(feature = "lz4"))]
#[test]
fn a_compressed_entry_is_a_mismatch_without_the_feature() {
    let mut entry = Entry::of(&1_u8);
    entry.encoding.codec |= codec::COMPRESSED;
    assert_eq!(entry.read::<u8>(), Err(DecodeError::Mismatch));
}

#[test]
fn the_footprint_covers_the_heap_without_much_excess() {
    #[track_caller]
    fn assert_covers<T: Value>(value: T, heap_bytes: impl FnOnce(&T) -> usize) {
        let copy = Entry::of(&value).read().unwrap();
        let (estimate, actual) = (Format::automatic().footprint(&copy), heap_bytes(&copy));
        assert!((actual..=3 * actual).contains(&estimate), "{estimate} for {actual}");
    }
    fn buffer<T>(vec: &Vec<T>) -> usize {
        vec.capacity() * size_of::<T>()
    }

    assert_covers(7_u64, |_| 0);
    assert_covers("x".repeat(1_000), String::capacity);
    assert_covers(vec![0_u8; 1_000], buffer);
    assert_covers(vec![0_u128; 70_000], buffer);
    assert_covers(vec![String::new(); 1_000], buffer);
    assert_covers(vec![None::<String>; 1_000], buffer);
    assert_covers(vec![serde_json::Value::Null; 1_000], buffer);
    assert_covers(vec![None, None, Some(<[String; 8]>::default()), None], buffer);
    assert_covers(Some(Box::new([0_u64; 32])), |_| 256);
    assert_covers((0..900).map(|id| (id, id)).collect::<HashMap<u64, u64>>(), |map| map.capacity() * 17);
    assert_covers(Arc::new((0..100).map(book).collect::<Vec<_>>()), |books| {
        buffer(books) + books.iter().map(|book| book.title.capacity()).sum::<usize>()
    });
}
