//! Compiles every Rust snippet in the manual. The README's run as the crate's own doctests.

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
