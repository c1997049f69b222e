//! The same 100 functions with `cached`. `../compile-cost` builds it.

use cached::macros::concurrent_cached;

seq_macro::seq!(N in 0..100 {
    #(
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        struct Row~N {
            id: u64,
            name~N: String,
        }

        #[concurrent_cached(redis = true, ttl_secs = 600, map_error = "|error| error.to_string()")]
        async fn row~N(id: u64) -> Result<Row~N, String> {
            Ok(Row~N { id, name~N: String::new() })
        }
    )*

    #[tokio::main]
    async fn main() {
        #(tokio::spawn(row~N(1)).await.unwrap().unwrap();)*
    }
});
