//! Templates, in attributes and in `cache_key!`.

use std::cell::Cell;
use std::collections::HashMap;

use cache_runtime::{
    cache_evict, cache_key, cache_put, distributed_cacheable, distributed_cacheable_batch, distributed_lock,
};
use serde::Serialize;

use crate::{AppResult, Book, book, fresh, load, run};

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

const VERSION: u8 = 2;

thread_local! {
    static TENANT: Cell<&'static str> = const { Cell::new("eu") };
}

fn current_tenant() -> &'static str {
    TENANT.get()
}

fn normalise(name: &str) -> String {
    name.trim().to_lowercase()
}

impl Shop {
    const KIND: &str = "shop";

    #[distributed_cacheable(
        cache = "named",
        key = "{Self::KIND}:{VERSION}:{current_tenant()}:{normalise(name)}"
    )]
    async fn named(name: &str) -> (u64, usize) {
        (run().await, name.len())
    }

    #[cache_put(cache = "named", key = "shop:{self::VERSION}:{self.tenant}:{normalise(&name)}")]
    #[distributed_lock(key = "{Self::KIND}:{normalise(&name):hash}")]
    async fn set_named(&self, name: String) -> AppResult<(u64, usize)> {
        Ok((70, name.into_bytes().len()))
    }

    #[cache_evict(cache = "named", key = "{Self::KIND}:{VERSION}:{current_tenant()}:{normalise(result)}")]
    async fn rename() -> String {
        "EMMA".into()
    }

    #[distributed_cacheable_batch(cache = "named", key = "shop:{VERSION}:eu:{normalise(name)}", each(name in names))]
    async fn all_named(names: Vec<String>) -> HashMap<String, (u64, usize)> {
        names.into_iter().map(|name| (name, (0, 0))).collect()
    }
}

#[tokio::test]
async fn placeholders_are_constants_and_calls() {
    let _runtime = fresh();
    assert_eq!([Shop::named("Emma").await, Shop::named(" emma ").await], [(1, 4), (1, 4)]);
    assert_eq!(Shop::all_named(vec!["EMMA".into()]).await["EMMA"], (1, 4));
    TENANT.set("us");
    assert_eq!(Shop::named("Emma").await, (2, 4));
    Shop { tenant: "us" }.set_named("emma".into()).await.unwrap();
    assert_eq!(Shop::named("Emma").await, (70, 4));
    Shop::rename().await;
    assert_eq!(Shop::named("Emma").await, (3, 4));
    assert_eq!(
        cache_key!("{VERSION}:{u8::MAX}:{Shop::KIND.len()}:{current_tenant()}"),
        cache_key!("2:255:4:us")
    );
}

#[tokio::test]
async fn placeholders_are_raw_identifiers() {
    struct Filter {
        r#in: u8,
    }

    #[distributed_cacheable(cache = "raw", key = "{r#type}:{filter.in}:{gen}", tags = ["{type}"], skip(ref))]
    async fn read(r#type: &str, filter: Filter, r#gen: u8, r#ref: u64) -> u64 {
        assert_eq!((r#type.len(), filter.r#in, r#gen), (1, 0, 0));
        run().await + r#ref
    }

    #[cache_evict(tags = ["{normalise(type)}"])]
    async fn write(r#type: &str) {}

    let _runtime = fresh();
    let read = |kind| read(kind, Filter { r#in: 0 }, 0, 0);
    assert_eq!([read("a").await, read("a").await, read("b").await], [1, 1, 2]);
    write("A").await;
    assert_eq!([read("a").await, read("b").await], [3, 2]);
    let r#type = "a";
    assert_eq!(cache_key!("{type}:{r#type}"), cache_key!("a:a"));
}

#[tokio::test]
async fn a_parameter_under_cfg_counts_only_in_the_builds_that_have_it() {
    #[distributed_cacheable(cache = "books", skip(db, log), tags = ["book:{id}"], stale_while_revalidate = 1m)]
    async fn read(
        #[cfg(not(test))] region: Missing,
        #[cfg(test)] id: u64,
        #[cfg(not(test))] id: Missing,
        #[cfg(test)] db: &str,
        #[cfg(windows)]
        #[cfg(unix)]
        log: &Missing,
    ) -> Book {
        #[cfg(not(test))]
        log.write(region);
        assert_eq!(db, "db");
        load(id).await
    }

    #[async_trait::async_trait]
    trait Write {
        #[distributed_lock(key = "book:{id}")]
        #[cache_evict(cache = "books", key = "{id}")]
        async fn write(
            &self,
            #[cfg(test)] (id, _): (u64, u8),
            #[cfg(not(test))] log: Missing,
        ) -> AppResult<()> {
            Ok(())
        }
    }
    impl Write for () {}

    let _runtime = fresh();
    assert_eq!(book(7).await, read(7, "db").await);
    ().write((7, 0)).await.unwrap();
    assert_eq!([read(7, "db").await.run, read(8, "db").await.run], [2, 3]);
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
