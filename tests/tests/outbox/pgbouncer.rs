//! Behind PgBouncer in transaction mode, where other clients use the same server connection.

use cache_runtime::cache_key;
use cache_runtime::outbox::Outbox;
use sqlx::PgPool;
use testkit::{PgBouncer, Postgres, eventually};

use crate::shop::{BOOK, Shop};

#[tokio::test]
#[ignore = "needs PgBouncer: tests/run --all"]
async fn the_outbox_and_its_neighbour_run_only_their_own_statements() {
    let shop = Shop::<sqlx::Postgres>::open().await;
    let server: &Postgres = shop.database.downcast_ref().unwrap();
    let bouncer = PgBouncer::start(server);
    // Between clients whose settings differ, PgBouncer runs a `SET`, which drops the unnamed statement.
    let url = format!("{}?application_name=shop", bouncer.url());
    let outbox = Outbox::new(PgPool::connect(&url).await.unwrap(), shop.runtime.clone());

    shop.sql("CREATE TABLE orders (id INTEGER)").await;
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, "INSERT INTO orders VALUES (1);").unwrap();
    let mut pgbench = Postgres::program("pgbench");
    pgbench.args(["--no-vacuum", "--protocol=extended", "--client=4", "--transactions=500", "--file"]);
    pgbench.arg(script.path()).arg(url).env("PGTZ", "UTC");
    let neighbour = tokio::task::spawn_blocking(move || pgbench.output().unwrap());

    let mut failures = Vec::new();
    let write = async {
        while !neighbour.is_finished() {
            failures.extend(outbox.migrate().await.err());
            let mut tx = outbox.begin().await.unwrap();
            let update = sqlx::query("UPDATE books SET price = $1").bind("new").persistent(false);
            update.execute(&mut *tx).await.unwrap();
            tx.evict("books", cache_key!("7"));
            failures.extend(tx.commit().await.err());
        }
    };
    let relay = async {
        while !neighbour.is_finished() {
            shop.leave(["1|cache|key|books|8"]).await;
            // A new relay reads the table at once.
            let _relay = outbox.spawn_relay();
            let is_left = async || shop.rows().await.iter().any(|row| row.ends_with('8'));
            eventually("the row to be relayed", async || !is_left().await).await;
        }
    };
    tokio::join!(write, relay);

    let neighbour = neighbour.await.unwrap();
    assert!(neighbour.status.success(), "{}", String::from_utf8_lossy(&neighbour.stderr));
    assert_eq!(shop.sql("SELECT count(*)::text FROM orders").await, ["2000"]);
    assert!(failures.is_empty(), "{failures:?}");
    assert_eq!(server.errors(), [""; 0]);
    assert_eq!(shop.price().await, "new");
    assert!(!shop.has(BOOK) && shop.rows().await.is_empty());
}
