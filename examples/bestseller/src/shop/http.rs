//! The routes, and the checks on their parameters.

use std::ops::RangeInclusive;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use cache_runtime::with_outcome;
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalog::Book;
use super::reviews::Summary;
use super::sales::Order;
use super::{Bestseller, BookId, Page, Shop, ShopError};

type Answer<T> = Result<Json<T>, ShopError>;

pub fn routes(shop: Shop) -> Router {
    Router::new()
        .route("/bestsellers", get(best_sellers))
        .route("/books", get(books))
        .route("/books/{id}", get(book))
        .route("/books/{id}/summary", get(summary))
        .route_layer(middleware::from_fn(report_outcome))
        .route("/books/{id}/stock", get(stock))
        .route("/books/{id}/price", put(set_price))
        .route("/books/{id}/reviews", post(add_review))
        .route("/orders", post(place_order))
        .route("/health", get(health))
        .with_state(shop)
}

/// Tells the client how the cache answered.
async fn report_outcome(request: Request, next: Next) -> Response {
    let (mut response, outcome) = with_outcome(next.run(request)).await;
    response.headers_mut().insert("x-cache", HeaderValue::from_static(outcome.as_str()));
    response
}

/// Refuses a number outside its range, and says which.
pub fn check<T>(name: &str, value: T, range: RangeInclusive<T>) -> Result<(), ShopError>
where
    T: PartialOrd + std::fmt::Display,
{
    if range.contains(&value) {
        return Ok(());
    }
    Err(ShopError::BadRequest(format!(
        "{name} must be from {} to {}, not {value}",
        range.start(),
        range.end()
    )))
}

async fn best_sellers(State(shop): State<Shop>, Query(page): Query<Page>) -> Answer<Vec<Bestseller>> {
    check("`page`", page.number, 1..=100)?;
    check("`size`", page.size, 1..=50)?;
    shop.best_sellers(page).await.map(Json)
}

async fn book(State(shop): State<Shop>, Path(id): Path<BookId>) -> Answer<Book> {
    shop.book(id).await?.map(Json).ok_or(ShopError::NoSuchBook)
}

#[derive(Deserialize)]
struct Ids {
    ids: String,
}

async fn books(State(shop): State<Shop>, Query(Ids { ids }): Query<Ids>) -> Answer<Vec<Book>> {
    let ids: Vec<BookId> = ids.split(',').map(str::parse).collect::<Result<_, _>>().map_err(|_| {
        ShopError::BadRequest("`ids` must be book ids with commas between them, such as 1,2,3".into())
    })?;
    check("the number of `ids`", ids.len(), 1..=100)?;
    shop.books(&ids).await.map(Json)
}

async fn summary(State(shop): State<Shop>, Path(id): Path<BookId>) -> Answer<Summary> {
    shop.review_summary(id).await.map(Json)
}

async fn stock(State(shop): State<Shop>, Path(id): Path<BookId>) -> Answer<Value> {
    Ok(Json(json!({ "stock": shop.stock(id).await? })))
}

#[derive(Deserialize)]
struct NewPrice {
    price_cents: u32,
}

async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<BookId>,
    Json(new): Json<NewPrice>,
) -> Answer<Book> {
    check("`price_cents`", new.price_cents, 1..=1_000_000)?;
    shop.set_price(id, new.price_cents).await.map(Json)
}

#[derive(Deserialize)]
struct NewReview {
    text: String,
}

async fn add_review(
    State(shop): State<Shop>,
    Path(id): Path<BookId>,
    Json(review): Json<NewReview>,
) -> Result<StatusCode, ShopError> {
    let text = review.text.trim();
    check("the length of `text`", text.chars().count(), 1..=1000)?;
    shop.add_review(id, text).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct NewOrder {
    book_id: BookId,
    quantity: u32,
}

async fn place_order(
    State(shop): State<Shop>,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), ShopError> {
    check("`quantity`", order.quantity, 1..=1000)?;
    Ok((StatusCode::CREATED, Json(shop.place_order(order.book_id, order.quantity).await?)))
}

/// Without Redis the shop still sells, so only a failed database takes an instance out of service.
async fn health(State(shop): State<Shop>) -> Answer<Value> {
    sqlx::query("SELECT id FROM shop").execute(shop.database.pool()).await?;
    let cache = shop.cache.health();
    Ok(Json(json!({ "status": if cache.is_healthy() { "ok" } else { "degraded" }, "cache": cache })))
}
