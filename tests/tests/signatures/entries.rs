//! `#[cache_entry]`, in every attribute and by hand.

use std::collections::HashMap;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{
    CacheError, CacheRuntime, Entry, Key, cache_entry, cache_evict, cache_key, cache_put,
    distributed_cacheable, distributed_cacheable_batch,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{AppError, AppResult, Book, Path, RUNS, book, eventually, fresh, is_cached, load, run, send};

fn runtime() -> CacheRuntime {
    CacheRuntime::current().unwrap()
}

fn about(id: u64) -> Key {
    cache_key!("book:{id}")
}

/// The entries of [`book`], which has the short form.
#[cache_entry(cache = "books", tags = [about(id)], negative_ttl = 1m)]
fn entry(id: u64) -> Entry<Book>;

#[distributed_cacheable(entry = entry(id), local_ttl = 1m)]
async fn find(id: u64) -> AppResult<Option<Book>> {
    Ok(Some(load(id).await).filter(|book| book.id != 0))
}

#[distributed_cacheable(entry = entry(id), not_found = AppError::NotFound)]
async fn require(id: u64) -> AppResult<Book> {
    Some(load(id).await).filter(|book| book.id != 0).ok_or(AppError::NotFound)
}

#[distributed_cacheable_batch(entry = entry(id), each(id in ids), key_of = |book| book.id, when = ids.len() < 5)]
async fn find_many(ids: Vec<u64>) -> Vec<Book> {
    let run = run().await;
    ids.into_iter().map(|id| Book { id, run }).collect()
}

#[cache_put(entry = entry(book.id))]
async fn save(book: Book) -> AppResult<Book> {
    Ok(book)
}

#[tokio::test]
async fn every_reader_and_writer_shares_an_entry_with_the_short_form() {
    let _runtime = fresh();
    let first = book(1).await;
    assert_eq!(send(find(1)).await.unwrap().as_ref(), Some(&first));
    assert_eq!(send(require(1)).await.unwrap(), first);
    assert_eq!(send(runtime().get(entry(1))).await.unwrap().as_ref(), Some(&first));
    assert_eq!(send(find_many(vec![1, 2])).await, [first, Book { id: 2, run: 2 }]);

    let by_hand = async |ids: Vec<u64>| {
        assert_eq!(ids, [3]);
        AppResult::Ok([(3, load(3).await)])
    };
    let many = send(runtime().get_or_load_many([2, 3], entry, by_hand)).await.unwrap();
    assert_eq!(find_many(vec![2, 3]).await, [many[&2].clone(), many[&3].clone()]);
    let loaded = send(runtime().get_or_load(entry(4), async || AppResult::Ok(load(4).await))).await;
    assert_eq!(loaded.unwrap(), book(4).await);
    assert_eq!(RUNS.get(), 4);

    send(save(Book { id: 1, run: 50 })).await.unwrap();
    send(runtime().put(entry(2), &Book { id: 2, run: 60 })).await.unwrap();
    assert_eq!([find(1).await.unwrap().unwrap().run, book(2).await.run], [50, 60]);

    send(runtime().evict(entry(3))).await.unwrap();
    runtime().evict_tag(about(2)).await.unwrap();
    assert_eq!([is_cached(1).await, is_cached(2).await, is_cached(3).await], [true, false, false]);
}

#[tokio::test]
async fn absence_is_shared_in_each_of_its_forms() {
    let _runtime = fresh();
    assert_eq!(find(0).await, Ok(None));
    assert_eq!(require(0).await, Err(AppError::NotFound));
    assert_eq!(find_many(vec![0]).await, []);
    assert_eq!(runtime().get_or_load(entry(0), async || AppResult::Ok(Some(load(0).await))).await, Ok(None));
    assert_eq!(RUNS.get(), 1);
}

#[tokio::test]
async fn a_batch_of_no_ids_runs_nothing_and_one_that_opts_out_stores_nothing() {
    let _runtime = fresh();
    assert_eq!((find_many(Vec::new()).await, RUNS.get()), (Vec::new(), 0));
    assert_eq!(find_many((1..=5).collect()).await.len(), 5);
    assert!(!is_cached(1).await);
}

#[tokio::test]
async fn a_batch_of_entries_from_two_declarations_is_not_cached() {
    #[cache_entry(cache = "drafts")]
    fn draft(id: u64) -> Entry<Book>;

    #[distributed_cacheable_batch(entry = if id < 100 { entry(id) } else { draft(id - 100) }, each(id in ids))]
    async fn mixed(ids: &[u64]) -> HashMap<u64, Book> {
        ids.iter().map(|&id| (id, Book { id, run: 0 })).collect()
    }

    let _runtime = fresh();
    book(2).await;
    assert_eq!(mixed(&[1, 102]).await[&102].id, 102);
    assert_eq!(runtime().cache("books").stats().key_failures, 1);
}

#[tokio::test]
async fn a_reader_that_uses_a_field_which_the_entry_leaves_out_is_not_cached() {
    struct User {
        id: u64,
        role: u64,
        trace: u64,
    }

    #[cache_entry(cache = "menus", key = "{lang}:{user.id}")]
    fn menu(lang: u8, user: &User) -> Entry<u64>;

    #[distributed_cacheable(entry = menu(0, user))]
    async fn by_role(user: &User) -> u64 {
        user.role
    }

    #[distributed_cacheable(entry = menu(0, &user), skip(user.trace))]
    async fn by_id(user: User) -> u64 {
        user.id + user.trace + run().await
    }

    let _runtime = fresh();
    let user = |role| User { id: 1, role, trace: 0 };
    assert_eq!([by_role(&user(7)).await, by_role(&user(8)).await], [7, 8]);
    assert_eq!([by_id(user(7)).await, by_id(user(8)).await], [2, 2]);
    assert_eq!(runtime().cache("menus").stats().key_failures, 2);
}

#[async_trait::async_trait]
trait Library {
    async fn borrow(&self, path: Path<(u8, u64)>) -> Result<Book, Box<dyn std::error::Error>>;
}

macro_rules! library {
    ($name:ident, $declaration:item) => {
        #[cache_entry(cache = "loans", key = "{id}")]
        $declaration

        #[async_trait::async_trait]
        impl Library for Shop {
            #[cache_evict(entry = entry(result.id), when = result.run > 0)]
            #[distributed_cacheable(entry = $name(id), skip(self), not_found_if = |_| false)]
            async fn borrow(&self, Path((_, id)): Path<(u8, u64)>) -> Result<Book, Box<dyn std::error::Error>> {
                Ok(load(id + self.tenant.len() as u64).await)
            }
        }
    };
}

library!(loan, fn loan(id: u64, #[cfg(not(test))] absent: u8) -> Entry<Book>;);

#[tokio::test]
async fn entries_work_from_a_macro_under_async_trait() {
    let _runtime = fresh();
    let shop = Shop { tenant: String::new() };
    book(1).await;
    let borrowed = shop.borrow(Path((0, 1))).await.unwrap();
    assert_eq!(runtime().get(loan(1)).await.unwrap(), Some(borrowed));
    assert!(!is_cached(1).await);
}

#[tokio::test]
async fn evictions_take_entries_and_keys_from_arguments_lists_and_results() {
    #[cache_evict(entry = entry(id), tags = [about(id + 1), &tag])]
    async fn plain(id: u64, tag: Key) {
        drop(tag);
    }

    #[cache_evict(entry = entry(id), each(id in ids))]
    #[cache_evict(tags = [about(id)], each(id in 6..=6))]
    #[cache_evict(entry = entry(book.id), each(book in result))]
    #[cache_evict(tags = [about(result[0].run)])]
    async fn listed(ids: &[u64]) -> AppResult<Vec<Book>> {
        Ok(vec![Book { id: 7, run: 8 }])
    }

    let _runtime = fresh();
    for id in 1..=9 {
        book(id).await;
    }
    send(plain(1, about(3))).await;
    send(listed(&[4, 5])).await.unwrap();
    for id in 1..=9 {
        assert_eq!(is_cached(id).await, id == 9, "{id}");
    }
}

#[tokio::test]
async fn an_eviction_can_depend_on_the_arguments_or_on_the_result() {
    #[cache_evict(entry = entry(id.unwrap()), tags = ["shelf:{id.unwrap()}:{result}"], when = id.is_some())]
    async fn by_argument(id: Option<u64>) -> u64 {
        0
    }

    #[cache_evict(entry = entry(1), when = *result > 0)]
    async fn by_result(rows: AppResult<u64>) -> AppResult<u64> {
        rows
    }

    let _runtime = fresh();
    book(1).await;
    send(by_argument(None)).await;
    send(by_result(Ok(0))).await.unwrap();
    assert!(is_cached(1).await);
    by_argument(Some(1)).await;
    assert!(!is_cached(1).await);
    by_result(Ok(1)).await.unwrap();
    assert!(!is_cached(1).await);
    by_result(Err(AppError::Down)).await.unwrap_err();
    assert!(!is_cached(1).await, "a write that reports an error may have happened");
}

#[tokio::test]
async fn the_short_form_takes_keys_as_tags() {
    #[distributed_cacheable_batch(cache = "books", each(id in ids), tags = [about(id)])]
    async fn many(ids: &[u64]) -> HashMap<u64, Book> {
        ids.iter().map(|&id| (id, Book { id, run: 0 })).collect()
    }

    #[cache_put(cache = "books", key = "{id}", tags = [about(id)])]
    async fn put(id: u64) -> Book {
        Book { id, run: 0 }
    }

    let _runtime = fresh();
    many(&[1]).await;
    put(2).await;
    assert!(is_cached(1).await && is_cached(2).await);
}

#[tokio::test(start_paused = true)]
async fn a_readers_own_ttl_wins_over_the_entrys() {
    #[cache_entry(cache = "rates", ttl = Duration::from_secs(minutes * 60), skip(minutes), jitter = 0s, version = 3)]
    fn rate(minutes: u64) -> Entry<u64>;

    #[distributed_cacheable(entry = rate(60))]
    async fn hourly() -> u64 {
        run().await
    }

    #[distributed_cacheable(entry = rate(60), ttl = 1m)]
    async fn recent() -> u64 {
        run().await
    }

    let _runtime = fresh();
    hourly().await;
    tokio::time::advance(Duration::from_mins(59)).await;
    assert_eq!(runtime().cache("rates").version(3).get(cache_key!("")).await.unwrap(), Some(1_u64));
    assert_eq!([hourly().await, recent().await], [1, 2]);
    tokio::time::advance(Duration::from_secs(59)).await;
    assert_eq!(recent().await, 2);
    tokio::time::advance(Duration::from_secs(2)).await;
    assert_eq!(recent().await, 3);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Login {
    #[serde(skip)]
    password: u64,
}

#[tokio::test]
async fn the_value_check_and_lossy_hold_on_every_path() {
    #[cache_entry(cache = "logins")]
    fn exact(id: u64) -> Entry<Login>;

    #[cache_entry(cache = "lossy-logins", lossy)]
    fn lossy(id: u64) -> Entry<Login>;

    #[distributed_cacheable(entry = lossy(id))]
    async fn optional(id: u64) -> Option<Login> {
        Some(Login { password: id })
    }

    let _runtime = fresh();
    let (whole, stripped) = (Login { password: 7 }, Login { password: 0 });
    let load = async || Ok::<_, CacheError>(whole.clone());
    assert_eq!(runtime().get_or_load(exact(1), load).await.unwrap(), whole);
    runtime().put(exact(2), &whole).await.unwrap();
    assert_eq!(
        [runtime().get(exact(1)).await.unwrap(), runtime().get(exact(2)).await.unwrap()],
        [None, None]
    );

    assert_eq!(runtime().get_or_load(lossy(1), load).await.unwrap(), stripped);
    assert_eq!(CacheRuntime::disabled().get_or_load(lossy(1), load).await.unwrap(), stripped);
    assert_eq!(optional(2).await.as_ref(), Some(&stripped));
    assert_eq!(runtime().get(lossy(2)).await.unwrap(), Some(stripped));
}

#[tokio::test]
async fn an_entrys_codec_is_used_on_every_path() {
    /// Bincode would store it, but JSON has no such map.
    type Grid = HashMap<(u8, u8), u8>;

    #[cache_entry(cache = "grids", codec = Json)]
    fn grid() -> Entry<Grid>;

    #[distributed_cacheable(entry = grid())]
    async fn optional() -> Option<Grid> {
        Some([((1, 2), 3)].into())
    }

    let _runtime = fresh();
    runtime().put(grid(), &optional().await.unwrap()).await.unwrap();
    assert_eq!(runtime().cache("grids").stats().encode_failures, 2);
}

#[tokio::test]
async fn a_local_only_entry_needs_no_serde_and_its_put_evicts() {
    #[derive(Clone)]
    struct Client(Arc<u64>);

    #[cache_entry(cache = "clients", local_only)]
    fn client(name: &str) -> Entry<Client>;

    #[distributed_cacheable(entry = client(name), local_ttl = 1m)]
    async fn connect(name: &str) -> Option<Client> {
        Some(Client(Arc::new(run().await)))
    }

    let _runtime = fresh();
    let first = connect("a").await.unwrap();
    assert!(Arc::ptr_eq(&first.0, &runtime().get(client("a")).await.unwrap().unwrap().0));
    runtime().put(client("a"), &first).await.unwrap();
    assert_eq!(*connect("a").await.unwrap().0, 2);
    assert_eq!(runtime().cache("clients").stats().evictions, 1);
}

#[tokio::test]
async fn generic_entries_and_readers_keep_their_instantiations_apart() {
    #[cache_entry(cache = "rows")]
    fn row<T: Serialize + DeserializeOwned>(id: u64) -> Entry<T>;

    #[distributed_cacheable(entry = row::<T>(id))]
    async fn typed<T: Serialize + DeserializeOwned + TryFrom<u64, Error: Debug>>(id: u64) -> T {
        run().await.try_into().unwrap()
    }

    struct Table<Name>(PhantomData<Name>);

    impl<Name> Table<Name> {
        #[distributed_cacheable(entry = row::<String>(id))]
        async fn name(id: u64) -> String {
            std::any::type_name::<Name>().to_owned()
        }
    }

    let _runtime = fresh();
    assert_eq!((typed::<u8>(1).await, typed::<u32>(1).await, typed::<u8>(1).await), (1, 2, 1));
    assert_eq!(runtime().get(row::<u32>(1)).await.unwrap(), Some(2));
    assert_eq!([Table::<u8>::name(1).await, Table::<i8>::name(1).await], ["u8", "i8"]);
    runtime().evict(row::<u8>(1)).await.unwrap();
    assert_eq!(typed::<u32>(1).await, 3);
}

#[derive(Clone)]
struct Shop {
    tenant: String,
}

impl Shop {
    const OFFERS: &str = "offers";

    /// `check` cannot see this cache's name, and must not hold the eviction below against the other entry.
    #[cache_entry(cache = Self::OFFERS, key = "best/{count}")]
    fn best_offers(count: u32) -> Entry<u64>;

    #[cache_evict(cache = "offers", key = "best/10")]
    async fn end_sale() {}

    #[cache_entry(cache = "offers", key = "{self.tenant}:{name}", ttl = 20ms)]
    fn offer(&self, name: &str) -> Entry<u64>;

    #[distributed_cacheable(entry = self.offer(&name), stale_while_revalidate = 1h)]
    async fn refreshed(&self, name: String) -> u64 {
        run().await
    }
}

#[tokio::test]
async fn an_associated_constant_can_name_the_cache() {
    let _runtime = fresh();
    runtime().put(Shop::best_offers(10), &1).await.unwrap();
    assert_eq!(runtime().get(Shop::best_offers(10)).await.unwrap(), Some(1));
    Shop::end_sale().await;
    assert_eq!(runtime().get(Shop::best_offers(10)).await.unwrap(), None);
}

#[tokio::test]
async fn a_background_refresh_makes_the_entry_again() {
    let _runtime = fresh();
    let shop = Shop { tenant: "acme".into() };
    eventually(async || send(shop.refreshed("pens".into())).await > 1).await;
    assert_eq!(runtime().cache("offers").stats().refresh_failures, 0);
}

#[tokio::test]
async fn a_refresh_whose_entry_is_in_another_cache_stores_nothing() {
    tokio::task_local!(static IS_PREVIEW: bool);

    #[cache_entry(cache = "previews", ttl = 20ms)]
    fn preview() -> Entry<bool>;

    #[cache_entry(cache = "published", ttl = 20ms)]
    fn published() -> Entry<bool>;

    fn is_preview() -> bool {
        IS_PREVIEW.try_get().unwrap_or(false)
    }

    #[distributed_cacheable(entry = if is_preview() { preview() } else { published() }, stale_while_revalidate = 1h)]
    async fn page() -> bool {
        is_preview()
    }

    let _runtime = fresh();
    eventually(async || {
        assert!(IS_PREVIEW.scope(true, page()).await);
        runtime().cache("previews").stats().refresh_failures > 0
    })
    .await;
}

#[tokio::test]
async fn a_partition_has_its_own_entries() {
    let _runtime = fresh();
    let (acme, stored) = (runtime().partition("acme"), Book { id: 1, run: 50 });
    acme.put(entry(1), &stored).await.unwrap();
    assert_eq!(acme.scope(require(1)).await.unwrap(), stored);
    assert!(!is_cached(1).await);
    acme.evict(entry(1)).await.unwrap();
    assert_eq!((acme.get(entry(1)).await.unwrap(), is_cached(1).await), (None, true));
}
