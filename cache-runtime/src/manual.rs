//! The pages of `docs/`, for readers of the API documentation.

macro_rules! pages {
    ($($module:ident: $file:literal,)*) => {$(
        #[doc = include_str!(concat!("../docs/", $file))]
        pub mod $module {}
    )*};
}

pages! {
    attributes: "attributes.md",
    by_hand: "by-hand.md",
    cachectl: "cachectl.md",
    entries: "entries.md",
    how_it_works: "how-it-works.md",
    keys_and_values: "keys-and-values.md",
    monitoring: "monitoring.md",
    operations: "operations.md",
    outbox: "outbox.md",
    partitions: "partitions.md",
    spring: "spring.md",
    testing: "testing.md",
}
