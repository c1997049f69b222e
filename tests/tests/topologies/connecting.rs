use std::error::Error;

use cache_runtime::ConnectErrorKind as Kind;
use cache_runtime::Outcome::{Hit, Loaded};
use cache_runtime::deadpool_redis::{Config, ConnectionAddr, ConnectionInfo};
use testkit::{Redis, TlsRedis};

use crate::fixtures::*;

#[tokio::test]
async fn tls_trusts_the_given_roots_only() {
    let (server, stranger) = (TlsRedis::start(), TlsRedis::start());
    let trusting = |whom: &TlsRedis| builder().url(server.url()).root_certificates(whom.ca_pem());
    assert_works(&trusting(&server).connect().await.unwrap()).await;
    for builder in [trusting(&stranger), builder().url(server.url())] {
        let error = refusal(builder).await;
        assert!(error.contains("certificate"), "{error}");
    }
}

#[tokio::test]
async fn tls_presents_a_client_certificate() {
    let server = TlsRedis::start_with_client_auth();
    let anonymous = builder().url(server.url()).root_certificates(server.ca_pem());
    let with_key = |key| anonymous.clone().client_certificate(server.client_cert_pem(), key);
    let runtime = with_key(server.client_key_pem()).connect().await.unwrap();
    assert_works(&runtime).await;
    assert_notice_arrives(&runtime, &with_key(server.client_key_pem()).connect().await.unwrap(), 1).await;

    assert!(refusal(with_key("not a key")).await.contains("bad TLS certificate or key"));
    assert!(refusal(anonymous).await.contains(&server.address()));
}

#[tokio::test]
async fn certificates_are_not_ignored_on_a_plain_url() {
    let server = TlsRedis::start();
    let plain = builder().url(format!("redis://{}", server.address())).root_certificates(server.ca_pem());
    assert!(refusal(plain).await.contains("rediss://"));
}

#[tokio::test]
async fn a_password_with_or_without_a_user() {
    let server = Redis::start_with(&["--requirepass", "p@ss/w#rd"]);
    server.run(("ACL", "SETUSER", "app", "on", ">other", "~*", "&*", "+@all"));
    for (login, database) in [(":p%40ss%2Fw%23rd", 0), ("app:other", 1)] {
        assert_works(&connect(with_login(&format!("{}{database}", server.url()), login)).await).await;
    }
    for url in [with_login(&server.url(), ":hunter2"), with_login(&server.url(), "app:hunter2"), server.url()]
    {
        let error = refusal(builder().url(url)).await;
        assert!(
            ["password", "authentication"].iter().any(|cause| error.to_lowercase().contains(cause))
                && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn databases_are_apart() {
    let server = Redis::start();
    let one = connect(format!("{}1", server.url())).await.cache("books");
    let two = connect(format!("{}2", server.url())).await.cache("books");
    assert_reads(&one, [1], 1, Loaded).await;
    assert_reads(&two, [1], 2, Loaded).await;
    two.clear().await.unwrap();
    assert_reads(&one, [1], 1, Hit).await;
    assert!(!has_book(&server, 1));
    assert!(refusal(builder().url(format!("{}99", server.url()))).await.contains("out of range"));
}

#[tokio::test]
async fn a_unix_socket() {
    let server = Redis::start_with(&["--requirepass", "secret"]);
    assert_works(&connect(format!("{}?db=2&pass=secret", server.unix_url())).await).await;
    assert!(server.info::<String>("db2").is_some());
}

#[tokio::test]
async fn a_deadpool_config() {
    let server = Redis::start();
    let addr = ConnectionAddr::Tcp("127.0.0.1".into(), server.port());
    let by_parts = Config::from_connection_info(ConnectionInfo { addr, ..ConnectionInfo::default() });
    for config in [Config::from_url(server.url()), by_parts] {
        server.run("FLUSHALL");
        assert_works(&builder().deadpool(config).connect().await.unwrap()).await;
        assert!(has_book(&server, 1));
    }
    let both = builder().url(server.url()).deadpool(Config::from_url(server.url()));
    assert!(refusal(both).await.contains("not both"));
}

#[tokio::test]
async fn a_bad_url_is_explained_without_its_password() {
    let server = Redis::start();
    for (url, explanation) in [
        ("", "expected redis://"),
        (":hunter2@HOST", "expected redis://"),
        ("http://:hunter2@HOST", "expected redis://"),
        ("redis://:hunter2/x@HOST", "percent-encoded"),
        ("redis://:hunter2@HOST0000", "expected redis://"),
        ("redis://:hunter2@HOST/books", "database"),
        ("redis://:hunter2%FF@HOST", "UTF-8"),
        ("redis+cluster://:hunter2@HOST,", "expected redis://"),
        ("redis+cluster://:hunter2#x@HOST", "percent-encoded"),
        ("redis+sentinel://:hunter2@HOST", "name the service"),
        ("redis+sentinel://HOST/cache?password=hunter2", "sentinel_password"),
    ] {
        let builder = builder().url(url.replace("HOST", &server.address()));
        let error = builder.clone().connect_lazy().expect_err(url);
        let shown = format!("{error} {error:?} {builder:?}");
        assert!(shown.contains(explanation) && !shown.contains("hunter2"), "{url}: {shown}");
    }
}

#[tokio::test]
async fn with_no_server_only_a_lazy_runtime_starts() {
    let server = Redis::start();
    server.kill();
    assert!(refusal(builder().url(server.url())).await.contains(&server.address()));

    let books = builder().url(server.url()).connect_lazy().unwrap().cache("books");
    assert_eq!(read(&books, 1, 1).await.0, 1);
    server.restart();
    assert_caching_resumes(&books, 1, 2).await;
}

#[tokio::test]
async fn an_error_has_a_kind_and_the_client_s_error_as_its_source() {
    let (dead, replica, tls) = (Redis::start(), Redis::start(), TlsRedis::start());
    let guarded = Redis::start_with(&["--requirepass", "secret"]);
    guarded.run(("ACL", "SETUSER", "reader", "on", ">secret", "~*", "&*", "+@all", "-set"));
    guarded.run(("ACL", "SETUSER", "deaf", "on", ">secret", "~*", "&*", "+@all", "-subscribe"));
    dead.kill();
    replica.follow(&dead);
    let login = |login| with_login(&guarded.url(), login);
    for (url, kind, has_source) in [
        ("nonsense".to_owned(), Kind::InvalidSettings, false),
        (dead.url(), Kind::Unreachable, true),
        (format!("redis+cluster://{}", dead.address()), Kind::Unreachable, true),
        (format!("redis+sentinel://{}/main", dead.address()), Kind::Unreachable, true),
        (replica.url(), Kind::ReadOnly, false),
        (guarded.url(), Kind::Authentication, true),
        (login(":hunter2"), Kind::Authentication, true),
        (
            format!("redis+cluster://:hunter2@{},{}", guarded.address(), dead.address()),
            Kind::Authentication,
            true,
        ),
        (login("reader:secret"), Kind::PermissionDenied, false),
        (login("deaf:secret"), Kind::PermissionDenied, true),
        (tls.url(), Kind::Tls, true),
        (format!("{}99", login(":secret")), Kind::UnsuitableServer, true),
        (format!("redis+cluster://{}", replica.address()), Kind::UnsuitableServer, true),
    ] {
        let error = builder().url(&url).connect().await.unwrap_err();
        let is_client_error = error.source().is_some_and(|source| source.is::<redis::RedisError>());
        assert_eq!((error.kind(), is_client_error), (kind, has_source), "{url}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}
