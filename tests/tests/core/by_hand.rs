//! The by-hand API. Its evictions are among the `writers`.

use cache_runtime::{CacheError, cache_key};
use cache_tests::{Db, Error, Fleet, on_both_stores};
use futures_util::FutureExt;

use crate::fixtures::*;

on_both_stores!(entries_are_shared_with_the_attributes, a_bad_cache_name_is_an_error);

async fn entries_are_shared_with_the_attributes(fleet: Fleet) {
    let (db, rows) = (Db::default(), fleet.there.cache("rows"));
    assert_eq!(rows.get::<u64>(cache_key!("1")).await.unwrap(), None);
    row(db, 1).await;
    assert_eq!(rows.get(cache_key!("1")).await.unwrap(), Some(1_u64));

    db.write().await;
    let load = || db.read().map(Ok::<_, Error>).boxed();
    assert_eq!(rows.get_or_load(cache_key!("1"), load).await.unwrap(), 1);
    assert_eq!(rows.get_or_load(cache_key!("2"), load).await.unwrap(), 2);
    rows.put(cache_key!("3"), &30_u64).await.unwrap();

    let load_many = |ids| db.read_many(ids).map(Ok::<_, CacheError>);
    let many = rows.get_or_load_many([1, 3, 4], |id| cache_key!("{id}"), load_many).await.unwrap();
    assert_eq!(many, [(1, 1), (3, 30), (4, 2)].into());
    assert_eq!([row(db, 2).await, row(db, 3).await, row(db, 4).await], [2, 30, 2]);
    assert_eq!(db.queries(), [vec![], vec![], vec![4]]);
}

async fn a_bad_cache_name_is_an_error(fleet: Fleet) {
    for name in ["", "*", "a:b", "#lock"] {
        assert_fails!(fleet.here.cache(name).get::<u64>(cache_key!("1")).await, InvalidName);
        assert_fails!(fleet.here.cache(name).clear().await, InvalidName);
    }
}
