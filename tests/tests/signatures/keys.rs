//! Templates, in attributes and in `cache_key!`.

use cache_runtime::{cache_evict, cache_key, distributed_cacheable};
use serde::Serialize;

use crate::{fresh, run};

#[derive(Serialize)]
struct Page {
    number: u32,
    size: u32,
}

#[derive(Serialize)]
struct Shop {
    tenant: &'static str,
}

impl Shop {
    #[distributed_cacheable(cache = "search", key = "{self.tenant}:{text.trim()}:{page.number}/{page.size}")]
    async fn search(&self, text: &str, page: Page) -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "joined", skip(db))]
    async fn joined(&self, db: &(), r#type: &str, _size: u32) -> u64 {
        let () = db;
        run().await
    }

    #[cache_evict(cache = "joined", key = "{self}:{kind}:{size}")]
    async fn evict_joined(&self, kind: &str, size: u32) {}

    fn key(&self) -> cache_runtime::Key {
        cache_key!("shop:{self.tenant}")
    }
}

#[tokio::test]
async fn placeholders_are_fields_and_method_chains() {
    let _runtime = fresh();
    let (eu, us) = (Shop { tenant: "eu" }, Shop { tenant: "us" });
    assert_eq!(eu.search("rust", Page { number: 1, size: 20 }).await, 1);
    assert_eq!(eu.search(" rust ", Page { number: 1, size: 20 }).await, 1);
    assert_eq!(eu.search("rust", Page { number: 12, size: 0 }).await, 2);
    assert_eq!(us.search("rust", Page { number: 1, size: 20 }).await, 3);
}

#[tokio::test]
async fn without_a_key_the_arguments_are_joined() {
    let _runtime = fresh();
    let (eu, us) = (Shop { tenant: "eu" }, Shop { tenant: "us" });
    assert_eq!([eu.joined(&(), "a", 1).await, eu.joined(&(), "a", 1).await], [1, 1]);
    assert_eq!(
        [us.joined(&(), "a", 1).await, eu.joined(&(), "b", 1).await, eu.joined(&(), "a", 2).await],
        [2, 3, 4]
    );
    eu.evict_joined("a", 1).await;
    assert_eq!(eu.joined(&(), "a", 1).await, 5);
}

#[test]
fn cache_key_reads_the_callers_scope() {
    macro_rules! forwarded {
        ($template:literal) => {
            cache_key!($template)
        };
    }
    macro_rules! with_own_variable {
        ($value:expr) => {{
            let id = $value;
            cache_key!("user:{id}")
        }};
    }
    let id = 7;
    assert_eq!(cache_key!("user:{id}"), cache_key!("user:7"));
    assert_eq!(forwarded!("user:{id}"), cache_key!("user:7"));
    assert_eq!(with_own_variable!(8), cache_key!("user:8",));
    assert_eq!(Shop { tenant: "eu" }.key(), cache_key!("shop:eu"));
}

#[test]
fn a_hashed_placeholder_hides_its_value() {
    let (token, other) = ("secret", "other");
    assert!(!cache_key!("{token:hash}").to_string().contains("secret"));
    assert_ne!(cache_key!("{token:hash}"), cache_key!("{other:hash}"));
}
