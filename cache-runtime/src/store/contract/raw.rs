//! The cases that go behind the store's back, which only Redis allows.

use testkit::Redis;

use super::probe::{ANN, BOB, LONG, Probe, Subject};
use crate::entry::{LockState, ValueId};
use crate::store::{Action, Ending, Intent, Status};
use crate::time::StoreTime;

/// Gives the server that has a key.
type Owner<'a, 'r> = &'a dyn Fn(&[u8]) -> &'r Redis;

pub(super) async fn check(subject: &Subject, owner: Owner<'_, '_>) {
    foreign_data_is_replaced_or_evicted(subject, owner).await;
    a_deadline_beyond_the_key_s_life_holds_nobody_up(subject, owner).await;
    each_operation_extends_the_ttl(subject, owner).await;
    a_server_that_lost_the_script_is_sent_it_again(subject, owner).await;
}

fn ttl(key: &Probe<'_>, owner: Owner<'_, '_>) -> i64 {
    owner(key.address.bytes()).query(("TTL", key.address.bytes()))
}

async fn foreign_data_is_replaced_or_evicted(subject: &Subject, owner: Owner<'_, '_>) {
    let mut later_format = subject.key().filled(b"one").await.read().await.to_vec();
    later_format[2] += 1;
    let foreign: [(_, &[u8]); 5] = [
        ("SET", b""),
        ("SET", b"text"),
        ("SET", &later_format),
        ("SET", &[0xCA, 0xC4, 1]),
        ("RPUSH", b"item"),
    ];
    for (command, data) in foreign {
        let [loaded, tag, evicted] = [(); 3].map(|()| subject.key());
        for address in [&loaded, &tag, &evicted].map(|key| key.address.bytes()) {
            owner(address).run((command, address, data));
        }
        assert_eq!(LockState::read(&loaded.read().await), None);
        assert_eq!(loaded.status(ANN, Action::Renew { lease: LONG }).await, Status::Refused);
        let loaded = loaded.filled(b"repaired").await;
        assert_eq!(loaded.payload().await.unwrap(), b"repaired");
        assert_eq!(tag.generation(ANN).await, tag.generation(BOB).await);
        assert_eq!(evicted.status(ANN, Action::Evict).await, Status::Changed);
        assert!(ttl(&loaded, owner) > 0 && ttl(&tag, owner) > 0);
        assert_eq!(ttl(&evicted, owner), -2, "the key is gone");
    }
}

async fn a_deadline_beyond_the_key_s_life_holds_nobody_up(subject: &Subject, owner: Owner<'_, '_>) {
    let (key, mut damaged) = (subject.key(), Vec::new());
    LockState { owner: Some(ANN), deadline: StoreTime(1 << 50), ..LockState::default() }.write(&mut damaged);
    owner(key.address.bytes()).run(("SET", key.address.bytes(), damaged.as_slice()));
    key.take(BOB, Intent::Load).await;
    assert!(ttl(&key, owner) > 0);
}

async fn each_operation_extends_the_ttl(subject: &Subject, owner: Owner<'_, '_>) {
    let mut key = subject.key().filled(b"one").await;
    let claim = Action::Claim { lease: LONG, intent: Intent::Reload, rejected: ValueId::default() };
    let release = Action::Release(Ending::Unused);
    for action in [claim, Action::Renew { lease: LONG }, Action::Open, Action::Tag, release] {
        let before = key.key_life.as_secs() as i64;
        key.key_life += LONG;
        key.send(ANN, action.clone()).await;
        assert!((before + 1..=key.key_life.as_secs() as i64).contains(&ttl(&key, owner)), "{action:?}");
    }
}

async fn a_server_that_lost_the_script_is_sent_it_again(subject: &Subject, owner: Owner<'_, '_>) {
    let key = subject.key();
    let epoch = key.take(ANN, Intent::Load).await;
    owner(key.address.bytes()).run(("SCRIPT", "FLUSH"));
    assert_eq!(key.store(ANN, epoch, b"one").await, Status::Done);
}
