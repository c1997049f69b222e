//! The attribute macros of `cache-runtime`. Depend on that crate, which re-exports them.
//!
//! Every attribute goes through the same stages: `parse` reads the options and the function, `validate`
//! checks them against each other, and `expand` wraps the body in a call into the runtime.

mod attribute;
mod expand;
mod parse;
mod pipeline;
mod tokens;
mod validate;

use attribute::Attribute;
use proc_macro::TokenStream;

/// Caches an async function across a fleet, so that a miss runs one body in all processes together.
///
/// ```text
/// #[distributed_cacheable(cache = "books", key = "{id}", skip(db), ttl = 10m)]
/// async fn book(db: &Db, id: u64) -> Result<Book, AppError> { … }
/// ```
///
/// | Topic | Options |
/// |---|---|
/// | The entry | `cache`, `key`, `tags`, `codec`, `lossy`, `version`; or `entry` for them all; `skip` |
/// | The lock | `wait`, `lease`, `max_hold`, `on_wait_timeout`, `load_timeout`, `map_err` |
/// | What is stored | `when`, `unless`, `negative_ttl`, `not_found`, `not_found_if` |
/// | Expiry | `ttl`, `ttl_from`, `jitter`, `stale_while_revalidate`, `refresh_ahead`, `xfetch`, `refresh` |
/// | Protection | `stale_if_error`, `on_outage`, `max_concurrent_loads`, `max_loads_per_second` |
/// | Hot keys | `local_ttl`, `local_only`, `read_from_replicas` |
/// | Wiring | `runtime`, `crate` |
///
/// Whatever the body uses, `self` included, must be in `key`, in `entry` or in `skip`.
/// `cache_runtime::manual::attributes` describes each option.
#[proc_macro_attribute]
pub fn distributed_cacheable(options: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::Cacheable.apply(options.into(), item.into()).into()
}

/// Caches a look-up of many ids as one entry for each id. The body gets only the ids that need loading.
///
/// ```text
/// #[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in ids), skip(db))]
/// async fn books(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Book>, AppError> { … }
/// ```
///
/// A function that returns a `Vec` adds `key_of = |book| book.id`. The other options are those of
/// [`macro@distributed_cacheable`], without `not_found`, `not_found_if` and `refresh`.
#[proc_macro_attribute]
pub fn distributed_cacheable_batch(options: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::Batch.apply(options.into(), item.into()).into()
}

/// Evicts entries after the body, however it ends.
///
/// It evicts before the caller resumes, or in the background after a panic, a drop or a `Box<dyn Error>`.
///
/// ```text
/// #[cache_evict(cache = "books", key = "{id}", tags = ["author:{result.author}"])]
/// async fn set_price(db: &Db, id: u64, price: Price) -> Result<Book, AppError> { … }
/// ```
///
/// It takes `entry`, or `cache` with `key` or `all`; `tags`, `each(id in ids)`, `when`, `only_on_ok`, `runtime`
/// and `crate`, and can be repeated. A key, entry or tag that uses `result` is evicted only on `Ok`.
#[proc_macro_attribute]
pub fn cache_evict(options: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::Evict.apply(options.into(), item.into()).into()
}

/// Always runs the body and stores its value. Whenever it does not store, it evicts.
///
/// ```text
/// #[cache_put(cache = "books", key = "{book.id}", ttl = 10m)]
/// async fn save(db: &Db, book: Book) -> Result<Book, AppError> { … }
/// ```
///
/// It needs `entry`, or `cache` and `key`, and takes the options of [`macro@distributed_cacheable`] that describe
/// an entry: its lifetime, tags, codec and version, `when` and `unless`.
#[proc_macro_attribute]
pub fn cache_put(options: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::Put.apply(options.into(), item.into()).into()
}

/// Runs every caller's body, one at a time in the fleet for each key. The function must return a `Result`.
///
/// ```text
/// #[distributed_lock(key = "payout:{account}", wait = 5s)]
/// async fn pay_out(account: u64) -> Result<(), AppError> { … }
/// ```
///
/// It needs `key`, and takes `wait`, `lease`, `map_err`, `runtime` and `crate`.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::Lock.apply(options.into(), item.into()).into()
}

/// Declares what a cache stores, once, for its readers and writers to name with `entry = title(id)`.
///
/// ```text
/// #[cache_entry(cache = "titles", key = "{id}", tags = [book(id)], ttl = 1h)]
/// pub fn title(id: BookId) -> Entry<String>;
/// ```
///
/// It needs `cache`, and takes `key`, `skip`, `tags`, `version`, `codec`, `ttl`, `jitter`, `negative_ttl`, `lossy`,
/// `local_only` and `crate`. Each parameter must be in `key` or in `skip`. `cache_runtime::manual::entries` has more.
#[proc_macro_attribute]
pub fn cache_entry(options: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::Entry.apply(options.into(), item.into()).into()
}

/// An attribute that has let the ones below it go first. Its input is `name, options…`.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn deferred(input: TokenStream, item: TokenStream) -> TokenStream {
    Attribute::resume(input.into(), item.into()).into()
}

/// The body of `cache_key!`. Its input is `$crate, "template"`.
#[doc(hidden)]
#[proc_macro]
pub fn render_key(input: TokenStream) -> TokenStream {
    expand::cache_key(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
