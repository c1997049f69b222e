//! Compiles every Rust snippet in the manual. The README's run as the crate's own doctests.
//!
//! rustdoc links the snippets into one program, so this one sees the attributes of them all:
//!
//! ```
//! use cache_runtime::__private::Registration;
//!
//! assert!(inventory::iter::<Registration>().count() > 20, "the snippets were not linked together");
//! cache_runtime::check().unwrap();
//! ```

macro_rules! pages {
    ($($module:ident: $file:literal,)*) => {$(
        #[doc = include_str!(concat!("../../docs/", $file))]
        mod $module {}
    )*};
}

pages! {
    attributes: "attributes.md",
    by_hand: "by-hand.md",
    cachectl: "cachectl.md",
    code_map: "code-map.md",
    entries: "entries.md",
    fault_run: "fault-run.md",
    how_it_works: "how-it-works.md",
    keys_and_values: "keys-and-values.md",
    monitoring: "monitoring.md",
    operations: "operations.md",
    outbox: "outbox.md",
    partitions: "partitions.md",
    spring: "spring.md",
    testing: "testing.md",
    performance: "performance.md",
}
