//! Instantiations that can give different results have their own entries, and no others do.

use std::marker::PhantomData;

use cache_runtime::{cache_evict, cache_put, distributed_cacheable};

use crate::{Book, book, fresh, load, run};

struct Author;

#[distributed_cacheable(cache = "counts")]
async fn count<T>() -> u64 {
    let _ = PhantomData::<T>;
    run().await
}

#[cache_evict(cache = "counts", key = "")]
async fn evict_counts() {}

#[tokio::test]
async fn type_parameters_separate_entries_and_one_eviction_reaches_all() {
    let _runtime = fresh();
    for first in [1, 3] {
        for _ in 0..2 {
            assert_eq!([count::<Book>().await, count::<Author>().await], [first, first + 1]);
        }
        evict_counts().await;
    }
}

#[tokio::test]
async fn const_and_anonymous_parameters_separate_entries() {
    #[distributed_cacheable(cache = "top")]
    async fn top<const N: usize>() -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "any")]
    async fn any(id: impl serde::Serialize) -> u64 {
        run().await
    }

    let _runtime = fresh();
    assert_eq!([top::<1>().await, top::<2>().await, top::<1>().await], [1, 2, 1]);
    assert_eq!([any(1).await, any("1").await, any(1).await], [3, 4, 3]);
}

struct Table<T>(PhantomData<T>);

impl<T> Table<T> {
    #[distributed_cacheable(cache = "tables", key = "size", skip(db))]
    async fn size(db: impl Sized) -> u64 {
        drop(db);
        run().await
    }

    #[cache_put(cache = "tables", key = "size")]
    async fn set_size(size: u64) -> u64 {
        size
    }
}

#[tokio::test]
async fn the_parameters_of_an_impl_separate_entries() {
    let _runtime = fresh();
    assert_eq!([Table::<Book>::size(1).await, Table::<Author>::size(1).await], [1, 2]);
    assert_eq!(Table::<Book>::size("another kind of connection").await, 1);
    Table::<Book>::set_size(70).await;
    assert_eq!(Table::<Book>::size(1).await, 70);
    assert_ne!(Table::<Author>::size(1).await, 70);
}

#[tokio::test]
async fn a_default_method_has_an_entry_for_each_implementor() {
    trait Counted {
        #[distributed_cacheable(cache = "defaults")]
        async fn total() -> u64 {
            run().await
        }
    }
    impl Counted for Book {}
    impl Counted for Author {}

    let _runtime = fresh();
    assert_eq!([Book::total().await, Author::total().await, Book::total().await], [1, 2, 1]);
}

#[tokio::test]
async fn a_skipped_argument_counts_only_if_the_body_uses_its_type() {
    #[distributed_cacheable(cache = "books", skip(db), tags = ["book:{id}"])]
    async fn through<Db: Copy>(db: Db, id: u64) -> Book {
        let _ = db;
        load(id).await
    }

    #[distributed_cacheable(cache = "sizes", skip(sample))]
    async fn size<T: Copy>(sample: T) -> usize {
        let _ = sample;
        size_of::<T>()
    }

    let _runtime = fresh();
    let first = book(7).await;
    assert_eq!([through("pool", 7).await, through(0, 7).await], [first.clone(), first]);
    assert_eq!([size(0_u8).await, size(0_u32).await], [1, 4]);
}

#[tokio::test]
async fn methods_that_are_not_generic_share_entries_with_functions() {
    struct Shelf<'a>(&'a str);

    impl Shelf<'_> {
        #[distributed_cacheable(cache = "books", key = "{id}", skip(self), tags = ["book:{id}"])]
        async fn inherent(&self, id: u64) -> Book {
            load(id + self.0.len() as u64).await
        }
    }

    #[async_trait::async_trait]
    trait Read {
        async fn read(&self, id: u64) -> Book;
    }

    #[async_trait::async_trait]
    impl Read for Shelf<'_> {
        #[distributed_cacheable(cache = "books", key = "{id}", tags = ["book:{id}"])]
        async fn read(&self, id: u64) -> Book {
            load(id).await
        }
    }

    let _runtime = fresh();
    let first = book(7).await;
    assert_eq!([Shelf("").inherent(7).await, Shelf("").read(7).await], [first.clone(), first]);
}
