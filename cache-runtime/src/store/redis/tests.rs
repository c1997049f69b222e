#[cfg(not(any(feature = "cluster", feature = "sentinel", feature = "tls")))]
#[test]
fn a_url_that_needs_a_missing_feature_names_it() {
    for (url, feature) in [
        ("redis+cluster://127.0.0.1:1", "`cluster` feature"),
        ("redis+sentinel://127.0.0.1:1/main", "`sentinel` feature"),
        ("rediss://127.0.0.1:1/", "`tls` feature"),
    ] {
        let error = super::Servers::parse(url, &[], &Default::default()).err().unwrap().to_string();
        assert!(error.contains(feature), "{url}: {error}");
    }
}
