//! A load that finds nothing answers those who wait for it, and later calls only with `negative_ttl`.

use cache_runtime::{CacheError, cache_key, distributed_cacheable};
use cache_tests::{Db, Fleet, on_both_stores};

use crate::fixtures::ms;

on_both_stores!(
    absence_answers_waiters_in_any_process_and_no_later_call,
    with_negative_ttl_a_later_call_makes_the_error_from_its_arguments,
    a_caller_that_starts_after_an_eviction_does_not_share_the_absence,
    absence_that_was_for_waiters_never_stands_in_for_an_error,
    not_found_if_alone_is_an_error_for_waiters_too_and_removes_the_stale_value,
);

/// It cannot be cloned, so only absence can answer a waiter.
#[derive(Debug, PartialEq)]
enum Error {
    NoUser(String),
    Down,
}

impl From<CacheError> for Error {
    fn from(error: CacheError) -> Self {
        panic!("no test expects: {error}")
    }
}

type Answer = Result<u64, Error>;

fn no_ada() -> Answer {
    Err(Error::NoUser("ada".into()))
}

/// The user exists in version 2 of the database, which is down from then on.
async fn query(db: Db, name: String) -> Answer {
    match db.read().await {
        1 => Err(Error::NoUser(name)),
        2 => Ok(2),
        _ => Err(Error::Down),
    }
}

macro_rules! readers {
    ($($name:ident$(<$generic:ident>)?($cache:literal $($options:tt)*);)*) => {$(
        #[distributed_cacheable(
            cache = $cache, skip(db), wait = 50s, lease = 2m, not_found = Error::NoUser(name),
            not_found_if = |error| matches!(error, Error::NoUser(_)) $($options)*
        )]
        async fn $name$(<$generic: Default>)?(db: Db, name: String) -> Answer {
            $($generic::default();)?
            query(db, name).await
        }
    )*};
}

readers! {
    plain("plain");
    tagged("tagged", tags = ["users"]);
    generic<T>("generic");
    local("local", local_ttl = 5m);
    lenient("lenient", stale_while_revalidate = 1h, stale_if_error = 1h);
    remembering("remembering", negative_ttl = 5m, local_ttl = 5m);
}

/// Has callers in both processes wait for one load that finds nothing.
async fn share_absence<F>(fleet: &Fleet, read: impl Fn(Db, String) -> F) -> Db
where
    F: Future<Output = Answer> + Send + 'static,
{
    let db = Db::default();
    let loader = db.pause(read(db, "ada".into())).await;
    let waiters = fleet.start(20, |_| read(db, "ada".into())).await;
    assert_eq!(loader.finish().await, no_ada());
    assert!(waiters.await.iter().all(|answer| *answer == no_ada()));
    assert_eq!(db.loads(), 1);
    db
}

async fn absence_answers_waiters_in_any_process_and_no_later_call(fleet: Fleet) {
    async fn check<F: Future<Output = Answer> + Send + 'static>(fleet: &Fleet, read: fn(Db, String) -> F) {
        let db = share_absence(fleet, read).await;
        db.write().await;
        for runtime in fleet.both() {
            assert_eq!(runtime.scope(read(db, "ada".into())).await, Ok(2));
        }
    }

    check(&fleet, plain).await;
    check(&fleet, tagged).await;
    check(&fleet, generic::<u8>).await;
    check(&fleet, local).await;
    check(&fleet, lenient).await;
}

async fn with_negative_ttl_a_later_call_makes_the_error_from_its_arguments(fleet: Fleet) {
    let db = share_absence(&fleet, remembering).await;
    db.write().await;
    for runtime in fleet.both().repeat(2) {
        assert_eq!(runtime.scope(remembering(db, "ada".into())).await, no_ada());
    }
}

async fn a_caller_that_starts_after_an_eviction_does_not_share_the_absence(fleet: Fleet) {
    let db = Db::default();
    let loader = db.pause(tagged(db, "ada".into())).await;
    db.write().await;
    fleet.there.evict_tag(cache_key!("users")).await.unwrap();
    let later = fleet.start(20, |_| tagged(db, "ada".into())).await;
    assert_eq!(loader.finish().await, no_ada());
    assert!(later.await.iter().all(|answer| *answer == Ok(2)));
}

async fn absence_that_was_for_waiters_never_stands_in_for_an_error(fleet: Fleet) {
    let db = share_absence(&fleet, lenient).await;
    db.write().await;
    db.write().await;
    assert_eq!(lenient(db, "ada".into()).await, Err(Error::Down));
}

async fn not_found_if_alone_is_an_error_for_waiters_too_and_removes_the_stale_value(fleet: Fleet) {
    /// The row exists in version 1 of the database. It is deleted in 2, and from 3 on the database is down.
    #[distributed_cacheable(
        cache = "alone", skip(db), wait = 50s, lease = 2m, ttl = 1ms, stale_if_error = 1h,
        not_found_if = |error| error == "deleted", map_err = |error| error.to_string(),
    )]
    async fn optional(db: Db) -> Result<Option<u64>, String> {
        match db.read().await {
            1 => Ok(Some(1)),
            2 => Err("deleted".into()),
            _ => Err("down".into()),
        }
    }

    let db = Db::default();
    optional(db).await.unwrap();
    db.write().await;
    tokio::time::sleep(ms(10)).await;
    let loader = db.pause(optional(db)).await;
    let waiters = fleet.start(20, |_| optional(db)).await;
    assert_eq!(loader.finish().await, Err("deleted".into()));
    assert_eq!(waiters.await, vec![Err("deleted".into()); 20]);
    assert!(db.loads() <= 3, "each process shares an error that can be cloned: {} loads", db.loads());
    db.write().await;
    assert_eq!(optional(db).await, Err("down".into()));
}
