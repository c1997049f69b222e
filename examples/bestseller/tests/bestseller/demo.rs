//! The routes behind the page.

use serde_json::json;

use crate::instance::alone;

#[tokio::test]
async fn the_page_fires_bounded_stampedes() {
    let (shop, _folder) = alone(|command| command).await;
    assert!(shop.get("/").await.text.contains("Fire a stampede"));
    let fire = |approach: &str, callers: u32| {
        shop.post("/demo/stampede", json!({ "approach": approach, "callers": callers }))
    };
    // The second round shows that a stampede starts cold.
    for _ in 0..2 {
        let row = fire("attribute", 200).await.json();
        assert_eq!((&row["loads"], &row["errors"]), (&json!(1), &json!(0)));
    }
    let loads = fire("cache-aside", 6).await.json()["loads"].as_u64().unwrap();
    assert!(loads > 1);
    let stats = shop.get("/demo/stats").await.json();
    assert_eq!((&stats["queries"], &stats["calls"]), (&json!(2 + loads), &json!(406)));
    assert_eq!(fire("attribute", 10_001).await.status, 400);
}

#[tokio::test]
async fn in_memory_there_is_no_link_to_cut() {
    let (shop, _folder) = alone(|command| command.env("PATH", "")).await;
    let reply = shop.put("/demo/link", json!({ "cut": true })).await;
    assert!(reply.status == 409 && reply.text.contains("in memory"), "{reply:?}");
}

#[tokio::test]
async fn the_demo_can_be_left_out() {
    let (shop, _folder) = alone(|command| command.arg("--no-demo")).await;
    assert_eq!(shop.put("/demo/link", json!({ "cut": true })).await.status, 404);
    assert_eq!(shop.get("/bestsellers").await.status, 200);
}
