//! Fixtures shared by the test binaries.

pub mod urls;
