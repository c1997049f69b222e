//! One instance: its answers, and its start and end.

use serde_json::json;
use testkit::eventually;

use crate::instance::{alone, private_redis_is_up};

#[tokio::test]
async fn a_batch_shares_entries_with_product_pages_and_absence_is_cached() {
    let (shop, _folder) = alone(|command| command).await;
    let book = shop.get("/books/2").await.json();
    let batch = shop.get("/books?ids=3,9999,2").await.json();
    assert_eq!(batch, json!([shop.get("/books/3").await.json(), book]));
    assert_eq!(shop.get("/books/9999").await.status, 404);
    assert_eq!(shop.queries("books").await, 2);
}

#[tokio::test]
async fn bad_requests_get_an_answer_that_names_the_cause() {
    let (shop, _folder) = alone(|command| command).await;
    let too_many = format!("/books?ids={}", ["1"; 101].join(","));
    let order = |book_id: u32, quantity: u32| json!({ "book_id": book_id, "quantity": quantity });
    let cases = [
        (shop.get("/bestsellers?page=0").await, 400, "`page` must be from 1 to 100, not 0"),
        (shop.get("/bestsellers?size=51").await, 400, "`size` must be from 1 to 50"),
        (shop.get("/bestsellers?page=two").await, 400, "page: invalid digit"),
        (shop.get("/bestsellers?pgae=2").await, 400, "unknown field `pgae`"),
        (shop.get("/books/seven").await, 400, "seven"),
        (shop.get("/books").await, 400, "missing field `ids`"),
        (shop.get("/books?ids=1,,2").await, 400, "`ids` must be book ids"),
        (shop.get(&too_many).await, 400, "from 1 to 100, not 101"),
        (shop.get("/books/9999/stock").await, 404, "no such book"),
        (shop.get("/books/9999/summary").await, 404, "no such book"),
        (shop.put("/books/1/price", json!({ "price_cents": 0 })).await, 400, "`price_cents` must be"),
        (shop.put("/books/1/price", json!({ "price_cents": -1 })).await, 422, "price_cents"),
        (shop.put("/books/9999/price", json!({ "price_cents": 1 })).await, 404, "no such book"),
        (shop.post("/books/1/reviews", json!({ "text": " " })).await, 400, "`text` must be"),
        (shop.post("/books/9999/reviews", json!({ "text": "Fine." })).await, 404, "no such book"),
        (shop.post("/orders", order(1, 0)).await, 400, "`quantity` must be"),
        (shop.post("/orders", order(1, 501)).await, 409, "only 500 in stock"),
        (shop.post("/orders", order(9999, 1)).await, 404, "no such book"),
    ];
    for (reply, status, cause) in cases {
        assert!(reply.status == status && reply.text.contains(cause), "not {status} {cause}: {reply:?}");
    }
}

#[tokio::test]
async fn shutdown_answers_the_request_in_flight_and_leaves_nothing_behind() {
    let (mut shop, folder) = alone(|command| command.env("SUMMARY_DELAY_MS", "3000")).await;
    let (summary, ()) = tokio::join!(shop.get("/books/1/summary"), async {
        shop.await_miss().await;
        shop.terminate();
    });
    assert_eq!(summary.status, 200);
    assert!(shop.process.finish().await.success());
    assert!(!private_redis_is_up(&shop.store));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn the_private_redis_ends_when_the_service_is_killed() {
    let (mut shop, _folder) = alone(|command| command).await;
    assert!(private_redis_is_up(&shop.store));
    shop.process.kill();
    eventually("Redis to stop", async || !private_redis_is_up(&shop.store)).await;
}
