//! What can go wrong, and how each case is answered.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cache_runtime::CacheError;

/// Because it is `Clone`, the callers that waited for a failed load get its error and do not load again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ShopError {
    #[error("{0}")]
    BadRequest(String),
    #[error("no such book")]
    NoSuchBook,
    #[error("only {stock} in stock")]
    OutOfStock { stock: u32 },
    #[error("the summary service failed: {0}")]
    Summarizer(String),
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("the database failed: {0}")]
    Database(Arc<sqlx::Error>),
}

impl From<sqlx::Error> for ShopError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::NoSuchBook => StatusCode::NOT_FOUND,
            Self::OutOfStock { .. } => StatusCode::CONFLICT,
            Self::Summarizer(_) => StatusCode::BAD_GATEWAY,
            Self::Cache(_) | Self::Database(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        if status.is_server_error() {
            // The cause is for the operator, not for the shopper.
            tracing::error!(error = %self, "a request failed");
            return (status, "the shop cannot answer now; try again shortly").into_response();
        }
        (status, self.to_string()).into_response()
    }
}
