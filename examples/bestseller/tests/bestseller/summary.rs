//! The review summary, from a mock of an OpenAI-compatible API and without one.

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use testkit::soon;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::instance::{Fleet, alone};

/// A request to the mock, which the test answers.
struct Completion {
    headers: HeaderMap,
    body: Value,
    reply: oneshot::Sender<(StatusCode, Json<Value>)>,
}

async fn fleet_with_model() -> (Fleet, mpsc::UnboundedReceiver<Completion>) {
    let (sender, completions) = mpsc::unbounded_channel();
    let complete = move |headers: HeaderMap, Json(body): Json<Value>| async move {
        let (reply, replied) = oneshot::channel();
        sender.send(Completion { headers, body, reply }).unwrap();
        replied.await.unwrap()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1/", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete))).into_future(),
    );
    let settings = [("SUMMARY_API_URL", &*url), ("SUMMARY_MODEL", "mock"), ("SUMMARY_API_KEY", "test-key")];
    (Fleet::start(&settings).await, completions)
}

fn completed(text: &str) -> (StatusCode, Json<Value>) {
    (StatusCode::OK, Json(json!({ "choices": [{ "message": { "role": "assistant", "content": text } }] })))
}

#[tokio::test]
async fn fifty_requests_are_fifty_outcomes_and_one_load() {
    let (fleet, mut completions) = fleet_with_model().await;
    let (replies, ()) = tokio::join!(fleet.crowd(50, "/books/1/summary"), async {
        let completion = soon("a request to the model", completions.recv()).await.unwrap();
        assert_eq!(completion.headers["authorization"], "Bearer test-key");
        assert_eq!(completion.body["model"], "mock");
        assert!(completion.body["messages"][1]["content"].as_str().unwrap().contains("A good gift."));
        for instance in &fleet.instances {
            instance.await_miss().await;
        }
        completion.reply.send(completed("Mostly liked.")).unwrap();
    });
    assert!(completions.is_empty());
    assert!(replies.iter().all(|reply| reply.json()["text"] == "Mostly liked."));
    assert_eq!(replies.iter().filter(|reply| reply.was("loaded")).count(), 1);

    let (mut outcomes, mut loads) = (0, 0);
    for instance in &fleet.instances {
        outcomes += instance.metric(r#"cache_calls_total{cache="reviewSummaries","#).await;
        loads += instance.metric(r#"cache_calls_total{cache="reviewSummaries",outcome="loaded"}"#).await;
    }
    assert_eq!((outcomes, loads), (50, 1));
}

#[tokio::test]
async fn a_failure_of_the_model_is_not_cached() {
    let (fleet, mut completions) = fleet_with_model().await;
    let rate_limited = (StatusCode::TOO_MANY_REQUESTS, Json(json!({})));
    for (answer, status) in [(rate_limited, 502), (completed(" "), 502), (completed("Liked."), 200)] {
        let (reply, ()) = tokio::join!(fleet.instances[0].get("/books/1/summary"), async {
            soon("a request to the model", completions.recv()).await.unwrap().reply.send(answer).unwrap();
        });
        assert_eq!(reply.status, status);
    }
}

#[tokio::test]
async fn without_a_model_the_summary_is_extractive_and_follows_new_reviews() {
    let (shop, _folder) = alone(|command| command.env("SUMMARY_DELAY_MS", "5")).await;
    let before = shop.get("/books/1/summary").await.json();
    assert_eq!(before["source"], "extractive, after a simulated delay of 5ms");
    for _ in 0..9 {
        assert_eq!(shop.post("/books/1/reviews", json!({ "text": "It's superb!" })).await.status, 204);
    }
    let after = shop.get("/books/1/summary").await.json();
    assert_eq!((&before["reviews"], &after["reviews"]), (&json!(8), &json!(17)));
    assert!(after["text"].as_str().unwrap().starts_with("It's superb! "), "{after}");
}
