//! What a service would write for itself, on one multiplexed connection, with bincode.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{IntoConnectionInfo, Script, cmd};

use crate::load::Contender;
use crate::origin::{Book, Value, load};

const TTL_MS: u64 = 600_000;
static UNLOCK: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0",
    )
});

pub async fn connect(url: &str) -> MultiplexedConnection {
    let info = url.into_connection_info().unwrap().set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config =
        redis::AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1024);
    redis::Client::open(info).unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

fn decode<V: Value>(bytes: &[u8]) -> V {
    bincode::serde::decode_from_slice(bytes, bincode::config::standard()).unwrap().0
}

fn set<V: Value>(value: &V) -> redis::Cmd {
    let bytes = bincode::serde::encode_to_vec(value, bincode::config::standard()).unwrap();
    cmd("SET").arg(key(value.id())).arg(bytes).arg("PX").arg(TTL_MS).take()
}

fn key(id: u64) -> String {
    format!("hand:{id}")
}

async fn get<V: Value>(redis: &mut impl ConnectionLike, id: u64) -> Option<V> {
    let bytes: Option<Vec<u8>> = cmd("GET").arg(key(id)).query_async(redis).await.unwrap();
    bytes.map(|bytes| decode(&bytes))
}

async fn fill<V: Value>(redis: &mut impl ConnectionLike, id: u64) -> V {
    let value = load(id).await;
    set(&value).exec_async(redis).await.unwrap();
    value
}

async fn cache_aside<V: Value>(mut redis: impl ConnectionLike, id: u64) -> u64 {
    match get::<V>(&mut redis, id).await {
        Some(value) => value.id(),
        None => fill::<V>(&mut redis, id).await.id(),
    }
}

async fn try_lock(redis: &mut MultiplexedConnection, id: u64) -> Option<u64> {
    let token = fastrand::u64(..);
    let lock = cmd("SET").arg(format!("lock:{id}")).arg(token).arg("NX").arg("PX").arg(1000).take();
    lock.query_async::<bool>(redis).await.unwrap().then_some(token)
}

async fn unlock(redis: &mut MultiplexedConnection, id: u64, token: u64) {
    UNLOCK.key(format!("lock:{id}")).arg(token).invoke_async::<()>(redis).await.unwrap();
}

/// Double-checked locking. A loser sleeps, then `reads_again` or only tries the lock again.
async fn locking(mut redis: MultiplexedConnection, id: u64, reads_again: bool) -> u64 {
    let mut reads = true;
    loop {
        if reads && let Some(book) = get::<Book>(&mut redis, id).await {
            return book.id();
        }
        if let Some(token) = try_lock(&mut redis, id).await {
            let id = cache_aside::<Book>(redis.clone(), id).await;
            unlock(&mut redis, id, token).await;
            return id;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        reads = reads_again;
    }
}

pub(crate) async fn plain<V: Value>(url: &str) -> Contender {
    Contender::new("by hand: GET", connect(url).await, |redis, id| cache_aside::<V>(redis.clone(), id))
}

pub async fn on_cluster(urls: Vec<String>) -> Contender {
    let client =
        redis::cluster::ClusterClient::builder(urls).tcp_settings(TcpSettings::default().set_nodelay(true));
    let redis = client.build().unwrap().get_async_connection().await.unwrap();
    Contender::new("by hand: GET", redis, |redis, id| cache_aside::<Book>(redis.clone(), id))
}

pub async fn polling(url: &str) -> Contender {
    Contender::new("by hand: lock, losers poll", connect(url).await, |redis, id| {
        locking(redis.clone(), id, true)
    })
}

pub async fn in_turn(url: &str) -> Contender {
    Contender::new("by hand: lock in turn", connect(url).await, |redis, id| locking(redis.clone(), id, false))
}

/// One call in twenty deletes its key first.
pub async fn with_writes(url: &str) -> Contender {
    Contender::new("by hand: lock, losers poll", connect(url).await, |redis, id| async move {
        if fastrand::u8(..20) == 0 {
            cmd("DEL").arg(key(id)).exec_async(&mut redis.clone()).await.unwrap();
        }
        locking(redis.clone(), id, true).await
    })
}

pub async fn delete(url: &str) -> Contender {
    Contender::new("by hand: DEL", connect(url).await, |redis, id| async move {
        cmd("DEL").arg(key(id)).exec_async(&mut redis.clone()).await.unwrap();
        id
    })
}

pub async fn put(url: &str) -> Contender {
    Contender::new("by hand: SET", connect(url).await, |redis, id| async move {
        fill::<Book>(&mut redis.clone(), id).await.id()
    })
}

pub async fn lock(url: &str) -> Contender {
    Contender::new("by hand: SET NX, unlock", connect(url).await, |redis, id| async move {
        let token = try_lock(&mut redis.clone(), id).await.expect("keys are distinct");
        unlock(&mut redis.clone(), id, token).await;
        id
    })
}

/// Gives the 100 ids of a batch.
pub type Ids = fn(u64) -> Vec<u64>;

/// `MGET`, then one pipeline of `SET`s for the misses, with no lock.
pub async fn batch(url: &str, ids: Ids) -> Contender {
    Contender::new("by hand: MGET, no lock", (connect(url).await, ids), |(redis, ids), first| async move {
        let (mut redis, ids, mut sets) = (redis.clone(), ids(first), redis::pipe());
        let keys: Vec<_> = ids.iter().copied().map(key).collect();
        let found: Vec<Option<Vec<u8>>> = cmd("MGET").arg(keys).query_async(&mut redis).await.unwrap();
        let mut books = std::collections::HashMap::with_capacity(ids.len());
        for (id, bytes) in ids.into_iter().zip(found) {
            let book = bytes.map(|bytes| decode(&bytes)).unwrap_or_else(|| {
                let book = Book::new(id);
                sets.add_command(set(&book));
                book
            });
            books.insert(id, book);
        }
        if !sets.is_empty() {
            sets.exec_async(&mut redis).await.unwrap();
        }
        assert_eq!(books.len(), 100);
        first
    })
}

/// Readers of small and of large values that share a connection.
pub async fn small_and_large(url: &str) -> (Contender, Contender) {
    let redis = connect(url).await;
    (
        Contender::new("by hand: GET", redis.clone(), |redis, id| cache_aside::<Book>(redis.clone(), id)),
        Contender::new("by hand: GET", redis, |redis, id| {
            cache_aside::<crate::origin::Text>(redis.clone(), id)
        }),
    )
}
