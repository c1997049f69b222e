//! A sample of each kind of entry and each codec.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::io::Write;
use std::marker::PhantomData;

use cache_runtime::{Codec, distributed_cacheable, with_outcome};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::functions::Error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Book {
    id: Isbn,
    title: String,
    rating: f64,
    subtitle: Option<String>,
    formats: Vec<Format>,
    stock: BTreeMap<String, (i32, bool, char)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Isbn(u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Format {
    Paper,
    Audio(u16),
    File { name: String },
}

fn book() -> Book {
    Book {
        id: Isbn(9_780_000_000_007),
        title: "Émile".into(),
        rating: 4.25,
        subtitle: None,
        formats: vec![Format::Paper, Format::Audio(300), Format::File { name: "e.pdf".into() }],
        stock: [("eu".into(), (-3, true, 'é'))].into(),
    }
}

struct PrettyJson;

impl Codec for PrettyJson {
    const NAME: &'static str = "pretty-json";

    fn encode<T: Serialize>(value: &T, out: &mut impl Write) -> Result<(), Box<dyn StdError + Send + Sync>> {
        Ok(serde_json::to_writer_pretty(out, value)?)
    }

    fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Box<dyn StdError + Send + Sync>> {
        Ok(serde_json::from_slice(payload)?)
    }
}

/// Calls the function, and tells how it was answered and whether the answer is right.
macro_rules! read {
    ($call:expr, $expected:pat $(if $guard:expr)?) => {{
        let (value, outcome) = with_outcome(Box::pin($call)).await;
        let verdict = if matches!(value, $expected $(if $guard)?) { outcome.as_str() } else { "wrong" };
        format!("{} {verdict}", stringify!($call))
    }};
}

/// Declares a function with the longest TTL that there is, and reads it.
macro_rules! sample {
    ($name:ident: $type:ty = $value:expr, $($option:tt)*) => {{
        #[distributed_cacheable(cache = "golden", ttl = 3650d, $($option)*)]
        async fn $name() -> $type {
            $value
        }
        let expected: $type = $value;
        read!($name(), ref value if *value == expected)
    }};
}

#[distributed_cacheable(cache = "golden", key = "not-found", ttl = 3650d, negative_ttl = 3650d, not_found = Error::NotFound)]
async fn not_found() -> Result<Book, Error> {
    Err(Error::NotFound)
}

#[distributed_cacheable(cache = "golden", key = "generic", ttl = 3650d)]
async fn generic<T: Default + Serialize + DeserializeOwned>() -> T {
    T::default()
}

#[derive(Serialize)]
struct Shelf<T>(u8, PhantomData<T>);

impl<T> Shelf<T> {
    #[distributed_cacheable(cache = "golden", key = "method:{self.0}", tags = ["books"], ttl = 3650d)]
    async fn method(&self) -> u8 {
        self.0
    }
}

#[distributed_cacheable(cache = "golden", ttl = 3650d)]
async fn default_key(shop: &str, page: Option<u8>) -> String {
    format!("{shop} {page:?}")
}

#[distributed_cacheable(cache = "golden-alone", ttl = 3650d)]
async fn no_arguments() -> u8 {
    7
}

pub async fn read_all() -> Vec<String> {
    let shelf = Shelf::<u8>(7, PhantomData);
    vec![
        sample!(automatic: Book = book(), key = "automatic"),
        sample!(fallback: serde_json::Value = serde_json::json!({ "a": [1, "b"] }), key = "fallback"),
        sample!(bincode: Book = book(), key = "bincode", codec = Bincode),
        sample!(message_pack: Book = book(), key = "message-pack", codec = MessagePack),
        sample!(json: Book = book(), key = "json", codec = Json),
        sample!(custom: Book = book(), key = "custom", codec = PrettyJson),
        sample!(compressed: String = "page ".repeat(20_000), key = "compressed"),
        sample!(compressed_json: Vec<Book> = vec![book(); 500], key = "compressed-json", codec = Json),
        sample!(unit: () = (), key = "unit"),
        sample!(empty: Vec<Book> = Vec::new(), key = "empty"),
        sample!(some: Option<Book> = Some(book()), key = "some"),
        sample!(none: Option<Book> = None, key = "none", negative_ttl = 3650d),
        sample!(versioned: u64 = 7, key = "versioned", version = 3),
        sample!(tagged: Book = book(), key = "tagged", tags = ["books", "author:7"]),
        read!(not_found(), Err(Error::NotFound)),
        read!(generic::<u32>(), 0),
        read!(generic::<bool>(), value if !value),
        read!(shelf.method(), 7),
        read!(default_key("eu:west", None), ref text if text == "eu:west None"),
        read!(no_arguments(), 7),
    ]
}
