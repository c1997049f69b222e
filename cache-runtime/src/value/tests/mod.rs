/// Declares types that can be cached and compared.
macro_rules! values {
    ($($item:item)*) => { $(#[derive(Debug, PartialEq, Serialize, Deserialize)] $item)* };
}

mod comparisons;
#[cfg(feature = "lz4")]
mod compression;
mod limits;
mod round_trips;
mod shapes;

use std::any::type_name;
use std::fmt::Debug;

use serde::Deserialize;

use super::*;

const HEADER: &[u8] = b"header";
const NO_LIMIT: usize = usize::MAX;
/// The codec that the automatic choice gives an ordinary type.
const PREFERRED: &str = if cfg!(feature = "bincode") { "bincode" } else { "messagepack" };

trait Value: Serialize + DeserializeOwned + Debug + PartialEq {}
impl<T: Serialize + DeserializeOwned + Debug + PartialEq> Value for T {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Book {
    id: u64,
    title: String,
    price: Option<u32>,
}

fn book(id: u64) -> Book {
    Book { id, title: format!("Book {id}"), price: Some(300) }
}

#[derive(Debug, PartialEq)]
struct Entry {
    encoding: Encoding,
    payload: Vec<u8>,
}

impl Entry {
    fn of<T: Value>(value: &T) -> Self {
        Self::written_by(Format::automatic(), value)
    }

    fn written_by<T: Value>(format: Format<T>, value: &T) -> Self {
        let mut out = HEADER.to_vec();
        let Ok(Encoded::Value(encoding)) = format.encode(value, NO_LIMIT, &mut out) else {
            panic!("{value:?} was not stored");
        };
        let payload = out.strip_prefix(HEADER).unwrap().to_vec();
        assert!(format.decode(encoding, &payload).is_ok());
        Self { encoding, payload }
    }

    fn read<T: Value>(&self) -> Result<T, DecodeError> {
        Format::automatic().decode(self.encoding, &self.payload)
    }

    fn codec(&self) -> String {
        codec_name(self.encoding.codec)
    }
}

/// The outcome of encoding a value that must leave the buffer as it was.
fn unstored<T>(format: Format<T>, value: &T, max_bytes: usize) -> Result<Encoded, EncodeError> {
    let mut out = HEADER.to_vec();
    let outcome = format.encode(value, max_bytes, &mut out);
    assert_eq!(out, HEADER);
    outcome
}

fn built_in_formats<T: Value>() -> Vec<Format<T>> {
    vec![
        Format::pinned::<MessagePack>(),
        #[cfg(feature = "bincode")]
        Format::pinned::<Bincode>(),
        #[cfg(feature = "json")]
        Format::pinned::<Json>(),
    ]
}
