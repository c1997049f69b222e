//! The transactional outbox, on real PostgreSQL, SQLite and Redis.

/// Runs each generic case on both databases.
macro_rules! on_both_databases {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn postgres() {
                super::$case(crate::shop::Shop::<sqlx::Postgres>::open().await).await;
            }

            #[tokio::test]
            async fn sqlite() {
                super::$case(crate::shop::Shop::<sqlx::Sqlite>::open().await).await;
            }
        }
    )*};
}

mod commit;
mod partitions;
mod pgbouncer;
mod relay;
mod shop;
