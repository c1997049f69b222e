//! Every diagnostic of the macros. `TRYBUILD=overwrite` rewrites the snapshots.

#[test]
fn mistakes_get_one_error_that_names_the_fix() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
