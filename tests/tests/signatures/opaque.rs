//! Functions that return `impl Trait`, as web handlers do. The attributes see the type behind it.

use std::fmt::Debug;

use cache_runtime::{cache_evict, cache_put, distributed_cacheable, distributed_lock};

use crate::{AppError, AppResult, book, fresh, is_cached, load, run, send};

fn shown(value: impl Debug) -> String {
    format!("{value:?}")
}

#[tokio::test]
async fn a_plain_value_is_cached() {
    #[distributed_cacheable(cache = "pages", local_ttl = 1m)]
    async fn page(mut name: String) -> impl Debug {
        name += &run().await.to_string();
        name
    }

    let _runtime = fresh();
    for _ in 0..2 {
        assert_eq!(shown(send(page("a".into())).await), "\"a1\"");
    }
}

#[tokio::test]
async fn an_error_is_not_cached() {
    #[distributed_cacheable(cache = "pages")]
    async fn page() -> impl Debug {
        match run().await {
            1 => Err(AppError::Down),
            number => Ok(number),
        }
    }

    let _runtime = fresh();
    assert_eq!([page().await, page().await, page().await].map(shown), ["Err(Down)", "Ok(2)", "Ok(2)"]);
}

#[tokio::test]
async fn writers_see_the_value() {
    #[distributed_lock(key = "save")]
    #[cache_put(cache = "books", key = "{id}", tags = ["book:{id}"])]
    async fn save(id: u64) -> impl Debug {
        AppResult::Ok(load(id).await)
    }

    #[cache_evict(cache = "books", key = "{result.id}")]
    async fn delete(id: u64) -> impl Debug {
        load(id).await
    }

    let _runtime = fresh();
    assert_eq!(shown(save(7).await), shown(AppResult::Ok(book(7).await)));
    delete(7).await;
    assert!(!is_cached(7).await);
}

#[tokio::test]
async fn the_type_may_be_the_bodys_own() {
    #[distributed_cacheable(cache = "pages")]
    async fn page() -> AppResult<impl Debug> {
        #[derive(Debug, serde::Serialize, serde::Deserialize)]
        struct Page(u64);
        Ok(Page(run().await))
    }

    #[distributed_lock(key = "pages")]
    async fn pages() -> AppResult<impl Iterator<Item = u64>> {
        Ok((1..3).map(|number| number * 2))
    }

    let _runtime = fresh();
    assert_eq!([page().await, page().await].map(shown), ["Ok(Page(1))", "Ok(Page(1))"]);
    assert_eq!(pages().await.unwrap().sum::<u64>(), 6);
}
