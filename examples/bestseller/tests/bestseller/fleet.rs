//! Two instances on one Redis and one database.

use futures_util::future::join_all;
use serde_json::json;
use testkit::eventually;

use crate::instance::Fleet;

#[tokio::test]
async fn a_stampede_is_one_query() {
    let fleet = Fleet::start(&[]).await;
    let replies = fleet.crowd(100, "/bestsellers?page=2&size=5").await;
    let ranking = replies[0].json();
    assert_eq!(ranking.as_array().unwrap().len(), 5);
    assert!(replies.iter().all(|reply| reply.json() == ranking));
    assert_eq!(fleet.queries("bestsellers").await, 1);

    let first_ten = fleet.instances[0].get("/bestsellers").await.json();
    assert_eq!(first_ten.as_array().unwrap()[5..], ranking.as_array().unwrap()[..]);
}

#[tokio::test]
async fn a_price_change_shows_on_both() {
    let fleet = Fleet::start(&[]).await;
    for instance in &fleet.instances {
        eventually("a local copy", async || instance.get("/books/7").await.was("local_hit")).await;
    }
    let [here, there] = &fleet.instances;
    here.put("/books/7/price", json!({ "price_cents": 4242 })).await.json();
    assert_eq!(here.price(7).await, 4242);

    // Sooner than `local_ttl`, so it was the notice that dropped the copy.
    let changed = eventually("the new price", async || there.price(7).await == 4242);
    tokio::time::timeout(std::time::Duration::from_secs(20), changed).await.unwrap();
}

#[tokio::test]
async fn an_order_evicts_every_page_and_shows_in_the_stock() {
    let fleet = Fleet::start(&[]).await;
    let [here, there] = &fleet.instances;
    let pages = ["/bestsellers?size=1", "/bestsellers?page=2"];
    let best = there.get(pages[0]).await.json()[0].take();
    there.get(pages[1]).await.json();
    let stock_path = format!("/books/{}/stock", best["id"]);
    assert_eq!(there.get(&stock_path).await.json()["stock"], 500);

    assert_eq!(here.post("/orders", json!({ "book_id": best["id"], "quantity": 400 })).await.status, 201);
    assert_eq!(there.get(&stock_path).await.json()["stock"], 100);
    let [first, second] = [there.get(pages[0]).await, there.get(pages[1]).await];
    assert!(first.was("loaded") && second.was("loaded"), "{first:?} {second:?}");
    // Old orders leave the week all the time, so the rise can fall a little short.
    assert!(first.json()[0]["sold"].as_u64().unwrap() > best["sold"].as_u64().unwrap() + 350);
}

#[tokio::test]
async fn racing_orders_never_oversell() {
    let fleet = Fleet::start(&[]).await;
    let instances = fleet.instances.iter().cycle().take(12);
    let orders = instances.map(|instance| instance.post("/orders", json!({ "book_id": 3, "quantity": 100 })));
    let mut statuses: Vec<_> = join_all(orders).await.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [[201; 5].as_slice(), &[409; 7]].concat());
    assert_eq!(fleet.instances[0].get("/books/3/stock").await.json()["stock"], 0);
}

#[tokio::test]
async fn a_price_changed_while_the_link_is_cut_reaches_the_other_instance() {
    let fleet = Fleet::start(&[]).await;
    let [here, there] = &fleet.instances;
    assert_ne!(there.price(7).await, 4242);

    assert_eq!(here.put("/demo/link", json!({ "cut": true })).await.status, 204);
    here.await_health("degraded").await;
    here.put("/books/7/price", json!({ "price_cents": 4242 })).await.json();
    assert_eq!(here.price(7).await, 4242);
    // Only the outbox can deliver it, since the link here is still cut.
    eventually("the new price", async || there.price(7).await == 4242).await;

    here.put("/demo/link", json!({ "cut": false })).await;
    here.await_health("ok").await;
    eventually("hits again", async || here.get("/bestsellers").await.was("hit")).await;
}
