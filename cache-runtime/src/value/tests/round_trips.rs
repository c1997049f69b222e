use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::error::Error;
use std::ffi::CString;
use std::io::Write;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Serializer, ser};
use serde_json::json;

use super::*;

/// Another type to the table of verified shapes, so that reading it checks the shape as a new process would.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Elsewhere<T>(T);

#[track_caller]
fn assert_round_trip<T: Value>(value: T, codec: &str) {
    let entry = Entry::of(&value);
    assert_eq!(entry.codec(), codec);
    assert_eq!(entry.read(), Ok(Elsewhere(value)));
}

#[test]
fn ordinary_types_use_the_preferred_codec() {
    assert_round_trip(vec![book(1), book(2)], PREFERRED);
    assert_round_trip(((), 'é', i128::MIN, u128::MAX, -0.5_f32, CString::from(c"bytes")), PREFERRED);
    assert_round_trip(
        (0..100).map(|id| (id, (0..id).collect())).collect::<HashMap<u8, HashSet<u8>>>(),
        PREFERRED,
    );
    assert_round_trip(chrono::DateTime::from_timestamp(1_700_000_000, 123).unwrap(), PREFERRED);
    assert_round_trip(uuid::Uuid::from_u128(7), PREFERRED);
    assert_round_trip(Arc::new(Ok::<_, String>(book(1))), PREFERRED);
}

#[test]
fn values_without_equality_are_stored() {
    let value = (f64::NAN, BinaryHeap::from([1, 5, 2, 4, 3]));
    let encoded = Format::automatic().encode(&value, NO_LIMIT, &mut Vec::new());
    assert!(matches!(encoded, Ok(Encoded::Value(_))));
}

#[test]
fn types_that_need_field_names_fall_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        host: Host,
        #[serde(flatten)]
        extra: HashMap<String, u8>,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Host {
        address: IpAddr,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        port: Option<u16>,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u64),
        Text(String),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Sold { id: uuid::Uuid },
    }

    let host = || Host { address: [10, 0, 0, 1].into(), port: None };
    let extra = (0..20).map(|number| (number.to_string(), number)).collect();
    assert_round_trip(host(), "messagepack");
    assert_round_trip(Flattened { host: host(), extra }, "messagepack");
    assert_round_trip(vec![Untagged::Number(1), Untagged::Text("1".into())], "messagepack");
    assert_round_trip(Tagged::Sold { id: uuid::Uuid::max() }, "messagepack");
    assert_round_trip(json!({ "a": [1, -1, 0.5, null, { "b": "c" }] }), "messagepack");
    assert_round_trip(json!(null), "messagepack");
}

#[test]
fn a_variant_that_bincode_would_misread_falls_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Status {
        #[serde(skip_deserializing)]
        Draft,
        Paid,
        Refunded,
    }
    assert_round_trip(Status::Paid, "messagepack");
    let error = unstored(Format::automatic(), &Status::Draft, NO_LIMIT).unwrap_err();
    assert!(matches!(error, EncodeError::Unreadable { .. }), "{error}");
}

#[test]
fn serde_alone_cannot_see_that_a_skipped_field_is_lost() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Session(u8, #[serde(skip)] u8);

    assert_eq!(Entry::of(&Session(1, 2)).read(), Ok(Elsewhere(Session(1, 0))));
}

#[test]
fn a_value_that_reads_back_differently_is_not_stored() {
    let outcome = unstored(Format::pinned::<MessagePack>(), &vec![Some(None::<u8>)], NO_LIMIT);
    assert!(matches!(outcome, Err(EncodeError::Altered { .. })));
}

#[test]
fn an_untagged_variant_that_reads_back_as_its_twin_is_not_stored() {
    values! {
        struct UserId(u64);
        struct TeamId(u64);
        struct User { id: u64 }
        struct Team { id: u64 }
        #[serde(untagged)]
        enum Owner { UserId(UserId), TeamId(TeamId), User(User), Team(Team) }
    }
    assert_round_trip(Owner::User(User { id: 1 }), "messagepack");
    for twin in [Owner::TeamId(TeamId(1)), Owner::Team(Team { id: 1 })] {
        let outcome = unstored(Format::automatic(), &twin, NO_LIMIT);
        assert!(matches!(outcome, Err(EncodeError::Altered { .. })));
    }
}

#[test]
fn errors_name_the_cause_but_not_the_data() {
    #[derive(Debug, Deserialize)]
    struct Fails(Option<String>);
    impl Serialize for Fails {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(self.0.as_ref().map_or_else(|| ser::Error::custom("no luck"), ser::Error::custom))
        }
    }

    let message = |value| unstored(Format::automatic(), &value, NO_LIMIT).unwrap_err().to_string();
    assert!(
        message(Fails(None)).contains("Fails` cannot be encoded, because its `Serialize` failed: no luck")
    );
    assert!(!message(Fails(Some("hunter2".into()))).contains("hunter2"));
}

#[test]
fn some_shares_its_entry_with_the_plain_value() {
    for (plain, optional) in built_in_formats().into_iter().zip(built_in_formats()) {
        let entry = Entry::written_by(plain, &book(1));
        assert_eq!(entry, Entry::written_by(optional, &Some(book(1))));
        assert_eq!(entry.read(), Ok(book(1)));
        assert_eq!(entry.read(), Ok(Arc::new(Some(Box::new(book(1))))));
    }
}

#[test]
fn only_the_outermost_some_is_dropped() {
    assert_round_trip(Some(None::<u8>), PREFERRED);
    assert_round_trip(Some(Some(1_u8)), PREFERRED);
    assert_round_trip(Some(()), PREFERRED);
    assert_eq!(Entry::of(&Some(Some(1_u8))).read::<Option<u8>>(), Err(DecodeError::Mismatch));
}

#[test]
fn absence_and_errors_are_reported_and_not_written() {
    fn assert_absent<T: Value>(value: T) {
        assert_eq!(unstored(Format::automatic(), &value, NO_LIMIT), Ok(Encoded::None));
        assert_eq!(Format::automatic().none(), Some(value));
    }

    assert_absent(None::<Book>);
    assert_absent(Arc::new(Elsewhere(Box::new(None::<Option<u8>>))));
    assert_absent(Ok::<Option<u8>, String>(None));
    assert_eq!(unstored(Format::automatic(), &Err::<u8, u8>(1), NO_LIMIT), Ok(Encoded::Err));
    assert_eq!(Format::<Vec<u8>>::automatic().none(), None);
    assert_eq!(Format::<()>::automatic().none(), None);
    assert_eq!(Format::<serde_json::Value>::automatic().none(), None);
    assert_eq!(Format::<Result<u8, u8>>::automatic().none(), None);
}

struct Reversed;

impl Codec for Reversed {
    const NAME: &'static str = "reversed-json";

    fn encode<T: Serialize>(value: &T, out: &mut impl Write) -> Result<(), Box<dyn Error + Send + Sync>> {
        let reversed: Vec<u8> = serde_json::to_vec(value)?.into_iter().rev().collect();
        Ok(out.write_all(&reversed)?)
    }

    fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Box<dyn Error + Send + Sync>> {
        Ok(serde_json::from_slice(&payload.iter().rev().copied().collect::<Vec<_>>())?)
    }
}

#[test]
fn a_custom_codec_is_read_only_by_those_who_pin_it() {
    let entry = Entry::written_by(Format::pinned::<Reversed>(), &Some(vec![1, 2]));
    assert_eq!((&*entry.codec(), entry.encoding.codec, &*entry.payload), ("custom", 25072, &b"]2,1["[..]));
    assert_eq!(entry.read::<Vec<i32>>(), Err(DecodeError::Mismatch));

    let outcome = unstored(Format::pinned::<Reversed>(), &BTreeMap::from([((1, 2), 3)]), NO_LIMIT);
    assert!(matches!(outcome, Err(EncodeError::Unwritable { codec: "reversed-json", .. })));
}

#[test]
fn every_reader_reads_every_built_in_codec() {
    // A float that a fast JSON parser gets wrong.
    let value = (book(1), 1.0715660391465826e-75);
    for writer in built_in_formats() {
        let entry = Entry::written_by(writer, &value);
        for reader in built_in_formats().into_iter().chain([Format::pinned::<Reversed>()]) {
            assert_eq!(reader.decode(entry.encoding, &entry.payload), Ok(value.clone()));
        }
    }
}

#[test]
fn payloads_keep_their_stored_bytes() {
    let expected: [(u16, &[u8]); _] = [
        (2, b"\x83\xa2id\x07\xa5title\xa6Book 7\xa5price\xcd\x01\x2c"),
        #[cfg(feature = "bincode")]
        (1, b"\x07\x06Book 7\x01\xfb\x2c\x01"),
        #[cfg(feature = "json")]
        (3, br#"{"id":7,"title":"Book 7","price":300}"#),
    ];
    for (format, expected) in built_in_formats().into_iter().zip(expected) {
        let entry = Entry::written_by(format, &book(7));
        assert_eq!((entry.encoding.codec, &*entry.payload), expected);
    }
}

#[test]
fn a_format_is_shareable_whatever_its_type() {
    fn assert_shareable(_: impl Copy + Send + Sync) {}
    assert_shareable(const { Format::<Rc<std::borrow::Cow<'_, str>>>::automatic() });
}
