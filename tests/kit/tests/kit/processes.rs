use testkit::Child;

#[tokio::test]
async fn a_worker_talks_by_lines_across_a_pause() {
    let mut worker = Child::start("cat", ["-u"]);
    worker.pause();
    worker.send("hello");
    worker.resume();
    worker.expect("hello").await;
    assert!(worker.finish().await.success());
}

#[tokio::test]
async fn a_killed_worker_says_no_more() {
    let mut worker = Child::start("cat", ["-u"]);
    worker.pause();
    worker.send("hello");
    worker.kill();
    assert_eq!(worker.next_line().await, None);
    assert!(!worker.finish().await.success());
}
