use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CString;

use super::*;

fn shape<T: Value>(value: T) -> u64 {
    Entry::of(&value).encoding.shape
}

/// Twice, since a reader must not remember a shape that it refused.
#[track_caller]
fn assert_refused<Reader: Value>(written: impl Value) {
    let entry = Entry::of(&written);
    for _ in 0..2 {
        assert_eq!(entry.read::<Reader>(), Err(DecodeError::Mismatch));
    }
}

#[test]
fn shapes_keep_their_stored_hashes() {
    values! {
        enum Kinds {
            Unit,
            Newtype(()),
            Tuple(bool, char, i8, i128, u16, u128, f32, f64, CString),
            Struct {
                set: HashSet<u8>,
                map: BTreeMap<u8, Option<u8>>,
                #[serde(default, skip_serializing_if = "String::is_empty")]
                note: String,
            },
        }
    }
    let kinds = vec![
        Kinds::Unit,
        Kinds::Newtype(()),
        Kinds::Tuple(true, 'a', 1, 1, 1, 1, 1.0, 1.0, CString::default()),
        Kinds::Struct { set: [1].into(), map: [(1, None)].into(), note: String::new() },
    ];
    assert_eq!(
        [shape(1_u64), shape(book(1)), shape(kinds)],
        [3309906352639736962, 14021145490908733048, 3622937855754235411]
    );
}

#[test]
fn a_shape_ignores_lengths_order_and_data() {
    let books = |count| (0..count).map(book).collect::<Vec<_>>();
    let by_title =
        |count| books(count).into_iter().map(|book| (book.title, book.id)).collect::<HashMap<_, _>>();
    assert_eq!(shape(books(3)), shape(books(20)));
    assert_eq!(shape(by_title(1)), shape(by_title(20)));
    assert_eq!(shape(vec![Some(1), None]), shape(vec![None, None, Some(2), Some(3)]));
    assert_eq!(shape(serde_json::json!({ "a": 1 })), shape(serde_json::json!({ "b": 2, "c": 3 })));
}

#[test]
fn changed_fields_are_refused() {
    values! {
        struct Old { price: u64, stock: u64 }
        struct Swapped { stock: u64, price: u64 }
        struct Renamed { cost: u64, stock: u64 }
        struct Signed { price: i64, stock: u64 }
        struct Narrowed { price: u32, stock: u64 }
        struct Shrunk { price: u64 }
        struct Grown { price: u64, stock: u64, #[serde(default)] sold: u64 }
        struct SameFields { price: u64, stock: u64 }
    }
    let old = || vec![Old { price: 10, stock: 2 }];
    assert_refused::<Vec<Swapped>>(old());
    assert_refused::<Vec<Renamed>>(old());
    assert_refused::<Vec<Signed>>(old());
    assert_refused::<Vec<Narrowed>>(old());
    assert_refused::<Vec<Shrunk>>(old());
    assert_refused::<Vec<Grown>>(old());
    assert_refused::<Vec<(u64, u64)>>(old());
    assert_eq!(Entry::of(&old()).read(), Ok(vec![SameFields { price: 10, stock: 2 }]));
}

#[test]
fn changed_variants_and_collections_are_refused() {
    values! {
        enum Old { Paid, Refunded }
        enum Swapped { Refunded, Paid }
    }
    assert_refused::<Vec<Swapped>>(vec![Old::Paid, Old::Refunded]);
    assert_refused::<HashSet<u8>>(vec![1_u8, 1]);
    assert_refused::<Vec<u8>>(String::from("text"));
}

#[test]
fn a_renamed_field_beside_a_flattened_one_is_refused() {
    values! {
        struct Old { sold: Option<u8>, stock: Option<u8>, #[serde(flatten)] book: Book }
        struct Renamed { shipped: Option<u8>, stock: Option<u8>, #[serde(flatten)] book: Book }
    }
    assert_refused::<Renamed>(Old { sold: Some(1), stock: None, book: book(1) });
}

#[test]
fn a_match_vouches_only_for_the_paths_that_it_visited() {
    values! {
        struct Old { id: u8, discount: Option<u8> }
        struct New { id: u8, discount: Option<i8> }
    }
    assert_eq!(Entry::of(&Old { id: 1, discount: None }).read(), Ok(New { id: 1, discount: None }));
    assert_refused::<New>(Old { id: 1, discount: Some(2) });
}

#[test]
fn a_remembered_shape_is_not_walked_again() {
    thread_local!(static WALKS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    fn count<S: serde::Serializer>(value: &u8, serializer: S) -> Result<S::Ok, S::Error> {
        WALKS.set(WALKS.get() + 1);
        serializer.serialize_u8(*value)
    }
    values!(
        struct Counted(#[serde(serialize_with = "count")] u8);
    );

    for number in 0..10 {
        assert_eq!(Entry::of(&number).read(), Ok(Counted(number)));
    }
    assert_eq!(WALKS.get(), 1);
}

#[test]
fn more_shapes_than_the_table_holds_all_read_back() {
    for bits in 0..1_u16 << 13 {
        let flags: [_; 13] = std::array::from_fn(|bit| (bits >> bit & 1 == 1).then_some(true));
        assert_eq!(Entry::of(&flags).read(), Ok(Box::new(flags)));
    }
}
