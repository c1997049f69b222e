//! A caller that waits for another's load gets an error that its own function could have given it.

use std::error::Error as StdError;

use cache_runtime::distributed_cacheable;
use cache_tests::{Db, Error, Fleet, catch_up, connect, on_both_stores};
use error_stack::Report;
use futures_util::future::try_join_all;
use testkit::Redis;

use crate::fixtures::*;

on_both_stores!(
    with_no_option_every_kind_of_error_reaches_every_caller,
    a_not_found_of_every_kind_takes_one_load,
    not_found_if_alone_gives_each_caller_the_error_of_its_own_body,
);

const CALLERS: usize = 50;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("no row {0}")]
struct Missing(u64);

type BoxError = Box<dyn StdError>;

async fn query(db: Db, id: u64) -> Result<u64, Missing> {
    db.read().await;
    Err(Missing(id))
}

/// Has many callers wait for one load, and returns the number of loads. `call` says whether its error was right.
async fn stampede<F: Future<Output = bool> + Send + 'static>(fleet: &Fleet, call: impl Fn(Db) -> F) -> usize {
    let db = Db::default();
    let loader = db.pause(call(db)).await;
    let waiters = fleet.start(CALLERS, |_| call(db)).await;
    assert!(loader.finish().await);
    assert_eq!(waiters.await, [true; CALLERS]);
    db.loads()
}

/// Runs a [`stampede`] for each common type of error, each with its own options.
macro_rules! stampedes {
    ($fleet:expr, [$($anyhow:tt)*], [$($sqlx:tt)*], [$($report:tt)*], [$($boxed:tt)*]) => {{
        #[distributed_cacheable(cache = "anyhow", skip(db), wait = 50s, lease = 2m, $($anyhow)*)]
        async fn with_anyhow(db: Db) -> anyhow::Result<u64> {
            Ok(query(db, 7).await?)
        }

        #[distributed_cacheable(cache = "sqlx", skip(db), wait = 50s, lease = 2m, on_wait_timeout = load, $($sqlx)*)]
        async fn with_sqlx(db: Db) -> sqlx::Result<u64> {
            query(db, 7).await.map_err(|_| sqlx::Error::RowNotFound)
        }

        #[distributed_cacheable(
            cache = "report", skip(db), wait = 50s, lease = 2m,
            map_err = |error| Report::new(error).change_context(Missing(0)), $($report)*
        )]
        async fn with_report(db: Db) -> Result<u64, Report<Missing>> {
            Ok(query(db, 7).await?)
        }

        #[distributed_cacheable(cache = "boxed", skip(db), wait = 50s, lease = 2m, $($boxed)*)]
        async fn with_box(db: Db) -> Result<u64, BoxError> {
            Ok(query(db, 7).await?)
        }

        const MISSING: Option<&Missing> = Some(&Missing(7));
        [
            stampede($fleet, async |db| with_anyhow(db).await.unwrap_err().downcast_ref() == MISSING).await,
            stampede($fleet, async |db| matches!(with_sqlx(db).await, Err(sqlx::Error::RowNotFound))).await,
            stampede($fleet, async |db| Some(with_report(db).await.unwrap_err().current_context()) == MISSING).await,
            stampede($fleet, async |db| with_box(db).await.unwrap_err().downcast_ref() == MISSING).await,
        ]
    }};
}

async fn with_no_option_every_kind_of_error_reaches_every_caller(fleet: Fleet) {
    assert_eq!(stampedes!(&fleet, [], [], [], []), [CALLERS + 1; 4]);
}

async fn a_not_found_of_every_kind_takes_one_load(fleet: Fleet) {
    let loads = stampedes!(
        &fleet,
        [not_found = Missing(7).into(), not_found_if = |error| error.is::<Missing>()],
        [not_found = sqlx::Error::RowNotFound],
        [not_found = Report::new(Missing(7)), not_found_if = |error| error.current_context().0 == 7],
        [not_found = Missing(7).into(), not_found_if = |error| error.is::<Missing>()]
    );
    assert_eq!(loads, [1; 4]);
}

async fn not_found_if_alone_gives_each_caller_the_error_of_its_own_body(fleet: Fleet) {
    let loads = stampedes!(
        &fleet,
        [not_found_if = |error| error.is::<Missing>()],
        [not_found_if = |error| matches!(error, sqlx::Error::RowNotFound)],
        [not_found_if = |error| error.current_context().0 == 7],
        [not_found_if = |error| error.is::<Missing>()]
    );
    assert_eq!(loads, [CALLERS + 1; 4]);
}

#[tokio::test]
async fn an_error_that_can_be_cloned_reaches_every_caller_in_16_processes() {
    let (redis, db) = (Redis::start(), Db::default());
    let call = move || cached(1, PATIENT, failure(db));
    let loader = db.pause(connect(redis.url()).await.scope(call())).await;
    let mut waiters = Vec::new();
    for _ in 0..16 {
        let process = connect(redis.url()).await;
        waiters.extend((0..CALLERS).map(|_| tokio::spawn(process.scope(call()))));
        catch_up(&process).await;
    }
    loader.finish().await.unwrap_err();
    for answer in try_join_all(waiters).await.unwrap() {
        assert!(matches!(answer, Err(Error::Query)), "{answer:?}");
    }
    assert!(db.loads() <= 17, "{} loads", db.loads());
}
