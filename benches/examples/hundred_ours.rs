//! 100 annotated functions, each with a value type of its own. `../compile-cost` builds it.

use cache_runtime::{CacheRuntime, distributed_cacheable};

seq_macro::seq!(N in 0..100 {
    #(
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        struct Row~N {
            id: u64,
            name~N: String,
        }

        #[distributed_cacheable(cache = "rows", key = "{id}", version = N)]
        async fn row~N(id: u64) -> Result<Row~N, String> {
            Ok(Row~N { id, name~N: String::new() })
        }
    )*

    #[tokio::main]
    async fn main() {
        CacheRuntime::connect(std::env::var("REDIS_URL").unwrap()).await.unwrap().install().unwrap();
        #(tokio::spawn(row~N(1)).await.unwrap().unwrap();)*
    }
});
