//! Real servers, a fault proxy and child processes for the tests.
