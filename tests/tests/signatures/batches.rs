//! The collections that a batch takes and returns.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cache_runtime::{distributed_cacheable, distributed_cacheable_batch};

use crate::{AppResult, Book, RUNS, book, fresh, run, send};

async fn load_all<'a>(ids: impl IntoIterator<Item = &'a u64>) -> impl Iterator<Item = Book> {
    let run = run().await;
    ids.into_iter().filter(|id| **id != 404).map(move |&id| Book { id, run })
}

#[distributed_cacheable_batch(cache = "books", each(id in ids), key_of = |book| book.id, tags = ["book:{id}"])]
async fn list(ids: &[u64]) -> Vec<Book> {
    load_all(ids).await.collect()
}

#[tokio::test]
async fn a_list_comes_in_the_order_asked_and_shares_entries_with_the_single_function() {
    let _runtime = fresh();
    book(2).await;
    let runs: Vec<_> = send(list(&[3, 2, 404, 1, 3])).await.iter().map(|book| (book.id, book.run)).collect();
    assert_eq!(runs, [(3, 2), (2, 1), (1, 2)]);
    assert_eq!(book(3).await.run, 2);
    assert_eq!((list(&[]).await, RUNS.get()), (vec![], 2));
}

#[tokio::test]
async fn entries_are_shared_with_a_function_that_returns_an_option() {
    #[distributed_cacheable(cache = "optional", negative_ttl = 1m)]
    async fn one(id: u64) -> AppResult<Option<Book>> {
        Ok(load_all(&[id]).await.next())
    }

    #[distributed_cacheable_batch(cache = "optional", each(id in ids), key_of = |book| book.id, negative_ttl = 1m)]
    async fn many(ids: Vec<u64>) -> AppResult<Vec<Book>> {
        Ok(load_all(&ids).await.collect())
    }

    let _runtime = fresh();
    one(1).await.unwrap();
    assert_eq!(many(vec![1, 2, 404]).await, Ok(vec![Book { id: 1, run: 1 }, Book { id: 2, run: 2 }]));
    assert_eq!([one(2).await, one(404).await], [Ok(Some(Book { id: 2, run: 2 })), Ok(None)]);
    assert_eq!(RUNS.get(), 2);
}

#[tokio::test]
async fn ids_come_in_sets_and_vectors() {
    #[distributed_cacheable_batch(cache = "sets", each(id in ids))]
    async fn hashed(ids: &HashSet<u64>) -> HashMap<u64, Book> {
        load_all(ids).await.map(|book| (book.id, book)).collect()
    }

    #[distributed_cacheable_batch(cache = "sets", each(id in ids))]
    async fn sorted(ids: BTreeSet<u64>) -> AppResult<BTreeMap<u64, Book>> {
        Ok(load_all(&ids).await.map(|book| (book.id, book)).collect())
    }

    #[distributed_cacheable_batch(cache = "sets", each(id in ids), key_of = |book| book.id)]
    async fn vector(ids: &Vec<u64>) -> Vec<Book> {
        assert!(ids.capacity() > 0);
        load_all(ids).await.collect()
    }

    let _runtime = fresh();
    assert_eq!(send(hashed(&[1].into())).await[&1].run, 1);
    assert!(send(sorted([1, 2].into())).await.unwrap().values().map(|book| book.run).eq([1, 2]));
    assert!(send(vector(&vec![1, 2, 3])).await.iter().map(|book| book.run).eq([1, 2, 3]));
}

#[tokio::test]
async fn ids_can_be_text() {
    #[distributed_cacheable_batch(cache = "slugs", key = "{shop}:{slug}", each(slug in slugs))]
    async fn owned(shop: String, slugs: &[String]) -> HashMap<String, (String, u64)> {
        let run = run().await;
        slugs.iter().map(|slug| (slug.clone(), (shop.clone(), run))).collect()
    }

    #[distributed_cacheable_batch(cache = "slugs", each(slug in slugs))]
    async fn borrowed(shop: &str, slugs: &[&str]) -> AppResult<HashMap<String, (String, u64)>> {
        let run = run().await;
        Ok(slugs.iter().map(|&slug| (slug.into(), (shop.into(), run))).collect())
    }

    let _runtime = fresh();
    send(owned("eu".into(), &["a".into()])).await;
    let found =
        tokio::spawn(async { borrowed("eu", &[&String::from("a"), "b"]).await }).await.unwrap().unwrap();
    assert_eq!([found["a"].1, found["b"].1], [1, 2]);
    assert_eq!(borrowed("us", &["a"]).await.unwrap()["a"], ("us".into(), 3));
}

#[tokio::test]
async fn when_and_unless_apply_to_the_call_and_to_each_value() {
    #[distributed_cacheable_batch(
        cache = "picky", each(id in ids), key_of = |book| book.id, when = ids.len() < 3, unless = |book| book.id == 2,
    )]
    async fn picky(ids: Vec<u64>) -> Vec<Book> {
        load_all(&ids).await.collect()
    }

    let _runtime = fresh();
    for (ids, runs) in [(vec![1, 2], vec![1, 1]), (vec![1, 2], vec![1, 2]), (vec![1, 2, 3], vec![3, 3, 3])] {
        assert_eq!(picky(ids).await.iter().map(|book| book.run).collect::<Vec<_>>(), runs);
    }
}
