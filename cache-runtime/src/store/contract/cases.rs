//! The cases that need nothing but the trait.

use std::time::{Duration, SystemTime};

use super::probe::{ANN, BOB, BRIEF, LONG, NAMESPACE, Subject};
use crate::address::Address;
use crate::entry::{LockState, Stamp, ValueId, value_epoch};
use crate::store::Intent::{Load, Refresh, Reload};
use crate::store::Status::{Changed, Done, Refused, Woke};
use crate::store::{Action, Claimed, Ending, LAST_TRY, Op, Purpose, Source};

const FAILED: Ending = Ending::Failed { back_off: LONG };
const UNLOCKED: Ending = Ending::Unlocked { reserve_for: LONG };
const ENDINGS: [Ending; 5] = [Ending::Unused, Ending::Cancelled, FAILED, Ending::Unstored, UNLOCKED];

pub(super) async fn check(subject: &Subject) {
    a_missing_key_reads_as_no_bytes_at_the_time_of_day(subject).await;
    a_load_that_nobody_waits_for_is_stored_in_silence(subject).await;
    a_held_lock_is_reported_and_its_store_wakes_the_waiter(subject).await;
    a_claim_returns_any_value_but_the_rejected_one(subject).await;
    a_refresh_does_not_wait(subject).await;
    only_the_owner_renews_or_releases(subject).await;
    an_epoch_that_was_waited_for_outlasts_every_abandoned_claim(subject).await;
    a_lease_lapses_by_itself(subject).await;
    after_a_takeover_the_first_to_finish_wins(subject).await;
    a_release_leaves_nothing_that_nobody_needs(subject).await;
    a_release_wakes_the_waiter_and_tells_how_the_round_ended(subject).await;
    only_an_unstored_result_removes_the_old_value(subject).await;
    a_failure_pauses_refreshes_and_not_loads(subject).await;
    each_exclusive_grant_has_a_greater_epoch(subject).await;
    a_released_lock_is_reserved_for_its_most_senior_waiter(subject).await;
    an_entry_for_waiters_is_written_only_if_there_are_any(subject).await;
    an_unfinished_load_closes_an_epoch_that_only_it_has_used(subject).await;
    deleting_a_key_voids_its_load(subject).await;
    a_put_voids_the_load_in_flight_whose_store_then_unlocks(subject).await;
    of_two_puts_only_the_later_to_open_stores(subject).await;
    a_claim_delivered_twice_is_granted_twice(subject).await;
    a_script_delivered_again_after_an_eviction_brings_nothing_back(subject).await;
    a_tag_keeps_its_generation_until_it_is_evicted(subject).await;
    whatever_makes_a_key_gives_it_a_ttl(subject).await;
    only_a_store_shortens_a_ttl(subject).await;
    payloads_come_back_whole_at_any_size(subject).await;
    many_requests_are_answered_in_order(subject).await;
    a_clear_deletes_its_prefix_alone_and_announces_it(subject).await;
}

async fn a_missing_key_reads_as_no_bytes_at_the_time_of_day(subject: &Subject) {
    let replies = subject.store.read(&mut [subject.key().address].iter(), Source::Primary).answered().await;
    let (reply, now) = (replies[0].reply().unwrap(), SystemTime::UNIX_EPOCH.elapsed().unwrap());
    assert!(reply.bytes.is_empty());
    assert!(now.abs_diff(Duration::from_millis(reply.now.0)) < Duration::from_secs(60));
    assert!(subject.run([]).await.is_empty() && subject.read(&[], Source::Primary).await.is_empty());
    assert!(subject.store.unreachable().is_empty());
}

async fn a_load_that_nobody_waits_for_is_stored_in_silence(subject: &Subject) {
    let key = subject.key().filled(b"one").await;
    assert_eq!(key.payload().await.unwrap(), b"one");
    assert_eq!(key.lock().await, LockState::default());
    assert_eq!(key.notices().await, []);
    let addresses = [key.address.clone()];
    testkit::eventually("a replica or the primary has it", async || {
        subject.read(&addresses, Source::Replica).await == [key.read().await]
    })
    .await;
}

async fn a_held_lock_is_reported_and_its_store_wakes_the_waiter(subject: &Subject) {
    for intent in [Load, Reload] {
        let key = subject.key();
        let epoch = key.take(ANN, Load).await;
        let expected = LockState { waited: true, ..key.lock().await };
        assert_eq!((expected.owner, expected.epoch), (Some(ANN), Some(epoch)));
        assert_eq!(key.claim(BOB, intent).await, Claimed::Held(expected));
        assert_eq!(key.store(ANN, epoch, b"one").await, Woke);
        assert_eq!(key.notices().await, [Woke]);
    }
}

async fn a_claim_returns_any_value_but_the_rejected_one(subject: &Subject) {
    for (intent, wants_value) in [(Load, true), (Refresh, true), (Reload, false)] {
        let key = subject.key().filled(b"one").await;
        let entry = key.read().await;
        let reply = key.send(BOB, Action::Claim { lease: LONG, intent, rejected: ValueId::default() }).await;
        assert_eq!(reply == entry, wants_value, "{intent:?}");
        assert_eq!(Claimed::read(&reply, BOB) == Claimed::Value, wants_value, "{intent:?}");

        let epoch = key.take(BOB, intent).await;
        assert_eq!(key.payload().await.unwrap(), b"one", "readers keep the old value meanwhile");
        assert_eq!(key.store(BOB, epoch, b"two").await, Changed);
        assert_eq!(key.notices().await, [Changed]);
    }
}

async fn a_refresh_does_not_wait(subject: &Subject) {
    let key = subject.key().filled(b"one").await;
    key.take(ANN, Refresh).await;
    assert!(matches!(key.claim(BOB, Refresh).await, Claimed::Held(LockState { waited: false, .. })));
    assert_eq!(key.release(ANN, Ending::Unused).await, Done);
}

async fn only_the_owner_renews_or_releases(subject: &Subject) {
    let (key, missing) = (subject.key(), subject.key());
    key.take(ANN, Load).await;
    let before = key.lock().await;
    for action in ENDINGS.map(Action::Release).into_iter().chain([Action::Renew { lease: 2 * LONG }]) {
        assert_eq!(key.status(BOB, action.clone()).await, Refused);
        assert_eq!(missing.status(BOB, action).await, Refused);
    }
    assert_eq!(key.lock().await, before);
    assert!(missing.read().await.is_empty());
    assert_eq!(key.status(ANN, Action::Renew { lease: 2 * LONG }).await, Done);
    assert!(key.lock().await.deadline >= before.deadline.plus(LONG));
}

async fn an_epoch_that_was_waited_for_outlasts_every_abandoned_claim(subject: &Subject) {
    let key = subject.key();
    let epoch = key.take(ANN, Load).await;
    key.wait(BOB).await;
    for _ in 0..3 {
        assert_eq!(key.release(ANN, Ending::Unused).await, Woke);
        assert_eq!(key.take(ANN, Load).await, epoch);
    }
}

async fn a_lease_lapses_by_itself(subject: &Subject) {
    let key = subject.key();
    key.send(ANN, Action::Claim { lease: BRIEF, intent: Load, rejected: ValueId::default() }).await;
    testkit::eventually("the lapse", async || matches!(key.claim(BOB, Load).await, Claimed::Granted { .. }))
        .await;
}

async fn after_a_takeover_the_first_to_finish_wins(subject: &Subject) {
    for (first, second) in [(ANN, BOB), (BOB, ANN)] {
        let key = subject.key();
        let epoch = key.take(ANN, Load).await;
        key.lapse(ANN).await;
        assert_eq!(key.take(BOB, Load).await, epoch);
        assert_eq!(key.status(ANN, Action::Renew { lease: LONG }).await, Refused);
        assert_eq!(key.store(first, epoch, b"first").await, Woke);
        assert_eq!(key.store(second, epoch, b"second").await, Refused);
        assert_eq!(key.payload().await.unwrap(), b"first");
    }
}

async fn a_release_leaves_nothing_that_nobody_needs(subject: &Subject) {
    for ending in ENDINGS {
        let key = subject.key();
        key.take(ANN, Load).await;
        assert_eq!(key.release(ANN, ending).await, Done);
        assert_eq!(key.read().await.is_empty(), ending != UNLOCKED, "{ending:?}");
        assert_eq!(key.notices().await, []);
    }
}

async fn a_release_wakes_the_waiter_and_tells_how_the_round_ended(subject: &Subject) {
    for (ending, keeps_epoch) in ENDINGS.into_iter().zip([true, true, false, false, true]) {
        let key = subject.key();
        let first = key.take(ANN, Load).await;
        key.wait(BOB).await;
        assert_eq!(key.release(ANN, ending).await, Woke);
        assert_eq!(key.release(ANN, ending).await, Refused, "delivered twice");
        assert_eq!(key.notices().await, [Woke]);
        let Claimed::Granted { epoch, failures } = key.claim(BOB, Load).await else { panic!("{ending:?}") };
        let is_failure = [FAILED, Ending::Cancelled].contains(&ending);
        assert_eq!((epoch == first, failures), (keeps_epoch, is_failure.into()), "{ending:?}");
    }
}

async fn only_an_unstored_result_removes_the_old_value(subject: &Subject) {
    for ending in ENDINGS {
        let (key, removes) = (subject.key().filled(b"old").await, ending == Ending::Unstored);
        key.take(ANN, Refresh).await;
        assert_eq!(key.release(ANN, ending).await, if removes { Changed } else { Done });
        assert_eq!(key.payload().await.is_none(), removes, "{ending:?}");
        assert_eq!(key.notices().await, Vec::from_iter(removes.then_some(Changed)));
    }
}

async fn a_failure_pauses_refreshes_and_not_loads(subject: &Subject) {
    let key = subject.key().filled(b"old").await;
    key.take(ANN, Refresh).await;
    key.release(ANN, Ending::Failed { back_off: Duration::ZERO }).await;
    key.take(ANN, Refresh).await;
    key.release(ANN, FAILED).await;
    assert!(matches!(key.claim(BOB, Refresh).await, Claimed::Held(LockState { owner: None, .. })));
    let Claimed::Granted { epoch, failures: 2 } = key.claim(BOB, Load).await else { panic!("not granted") };
    key.store(BOB, epoch, b"new").await;
    assert_eq!(key.lock().await.failures, 0);
}

async fn each_exclusive_grant_has_a_greater_epoch(subject: &Subject) {
    let key = subject.key();
    let first = key.try_lock(ANN, 0).await.unwrap();
    assert_eq!(key.try_lock(ANN, 0).await, Some(first), "delivered twice");
    key.release(ANN, UNLOCKED).await;
    let second = key.try_lock(BOB, 0).await.unwrap();
    key.lapse(BOB).await;
    let third = key.try_lock(ANN, 0).await.unwrap();
    assert!(first.micros < second.micros && second.micros < third.micros);
}

async fn a_released_lock_is_reserved_for_its_most_senior_waiter(subject: &Subject) {
    for taker in [9, LAST_TRY] {
        let key = subject.key();
        key.try_lock(ANN, 0).await.unwrap();
        for seniority in [9, 3, LAST_TRY] {
            assert_eq!(key.try_lock(BOB, seniority).await, None);
        }
        assert_eq!(key.release(ANN, UNLOCKED).await, Woke);
        assert_eq!(key.try_lock(ANN, 8).await, None);
        key.try_lock(BOB, taker).await.unwrap();
        key.release(BOB, UNLOCKED).await;
        key.try_lock(ANN, 0).await.unwrap();
    }
}

async fn an_entry_for_waiters_is_written_only_if_there_are_any(subject: &Subject) {
    for is_waited_for in [false, true] {
        let key = subject.key().filled(b"old").await;
        let epoch = key.take(ANN, Load).await;
        if is_waited_for {
            key.wait(BOB).await;
        }
        assert_eq!(key.status(ANN, key.storing(epoch, b"new", Purpose::ForWaiters)).await, Changed);
        assert_eq!(key.payload().await, is_waited_for.then(|| b"new".to_vec()));
    }
}

async fn an_unfinished_load_closes_an_epoch_that_only_it_has_used(subject: &Subject) {
    for ending in [Ending::Unused, Ending::Cancelled] {
        let key = subject.key().filled(b"old").await;
        key.take(ANN, Refresh).await;
        key.release(ANN, ending).await;
        assert_eq!(key.lock().await.epoch, None);

        let slow = key.take(ANN, Refresh).await;
        key.lapse(ANN).await;
        key.take(BOB, Refresh).await;
        key.release(BOB, ending).await;
        assert_eq!(key.store(ANN, slow, b"new").await, Changed);
    }
}

async fn deleting_a_key_voids_its_load(subject: &Subject) {
    for (action, notices) in [(Action::Evict, &[Changed; 2][..]), (Action::Delete, &[])] {
        let key = subject.key().filled(b"old").await;
        let voided = key.take(ANN, Reload).await;
        key.send(ANN, action.clone()).await;
        key.send(ANN, action).await;
        assert_eq!(key.notices().await, notices, "an eviction is announced even if there is no key");
        assert_eq!(key.store(ANN, voided, b"stale").await, Refused);
        assert!(key.read().await.is_empty());

        key.take(BOB, Load).await;
        assert_eq!(key.store(ANN, voided, b"stale").await, Refused);
        assert_eq!(key.lock().await.owner, Some(BOB));
    }
}

async fn a_put_voids_the_load_in_flight_whose_store_then_unlocks(subject: &Subject) {
    let key = subject.key();
    let load = key.take(ANN, Load).await;
    key.wait(BOB).await;
    let put = key.open(BOB).await;
    assert_eq!(key.store(ANN, load, b"stale").await, Refused);
    assert_eq!(key.lock().await, LockState { waited: true, epoch: Some(put), ..LockState::default() });
    assert_eq!(key.status(BOB, key.storing(put, b"new", Purpose::Put)).await, Changed);
    assert_eq!(key.notices().await, [Woke, Changed]);
}

async fn of_two_puts_only_the_later_to_open_stores(subject: &Subject) {
    let key = subject.key().filled(b"old").await;
    let (earlier, later) = (key.open(ANN).await, key.open(BOB).await);
    assert_eq!(key.status(ANN, key.storing(earlier, b"earlier", Purpose::Put)).await, Refused);
    assert_eq!(key.payload().await.unwrap(), b"old");
    assert_eq!(key.status(BOB, key.storing(later, b"later", Purpose::Put)).await, Changed);
}

async fn a_claim_delivered_twice_is_granted_twice(subject: &Subject) {
    for intent in [Load, Refresh, Reload] {
        let key = subject.key();
        assert_eq!(key.take(BOB, intent).await, key.take(BOB, intent).await, "{intent:?}");
        assert!(!key.lock().await.waited);
    }
}

async fn a_script_delivered_again_after_an_eviction_brings_nothing_back(subject: &Subject) {
    for opening in [Action::Claim { lease: LONG, intent: Load, rejected: ValueId::default() }, Action::Open] {
        let key = subject.key();
        let epoch = LockState::read(&key.send(ANN, opening.clone()).await).unwrap().epoch.unwrap();
        assert_eq!(key.store(ANN, epoch, b"one").await, Done);
        assert_eq!(key.store(ANN, epoch, b"one").await, Refused);
        assert_eq!(value_epoch(&key.read().await), Some(epoch));
        key.send(BOB, Action::Evict).await;
        key.send(ANN, opening).await;
        assert_eq!(key.store(ANN, epoch, b"one").await, Refused);
        assert_eq!(key.payload().await, None);
    }
}

async fn a_tag_keeps_its_generation_until_it_is_evicted(subject: &Subject) {
    for tag in [subject.key(), subject.key().filled(b"an entry that serves as a tag").await] {
        let first = tag.generation(ANN).await;
        assert_eq!(tag.generation(BOB).await, first);
        assert_eq!(Stamp::default().with(&tag.address, &tag.read().await), Some(first));
        assert_eq!(Stamp::default().with(&tag.address, &tag.send(BOB, Action::Prolong).await), Some(first));
        tag.send(ANN, Action::Evict).await;
        assert_eq!(tag.send(ANN, Action::Prolong).await, "");
        assert_eq!(tag.read().await, "");
        assert_ne!(tag.generation(ANN).await, first);
    }
}

async fn whatever_makes_a_key_gives_it_a_ttl(subject: &Subject) {
    let claims = [Load, Refresh, Reload].map(|intent| Action::Claim {
        lease: BRIEF,
        intent,
        rejected: ValueId::default(),
    });
    for action in
        claims.into_iter().chain([Action::Open, Action::Tag, Action::Lock { lease: BRIEF, seniority: 0 }])
    {
        let key = subject.key().briefly();
        key.send(ANN, action).await;
        key.expires().await;
    }
    let key = subject.key();
    assert_eq!(key.briefly().store(ANN, key.take(ANN, Load).await, b"one").await, Done);
    key.expires().await;
}

async fn only_a_store_shortens_a_ttl(subject: &Subject) {
    let (key, witness) = (subject.key().filled(b"one").await.briefly(), subject.key().briefly());
    key.take(ANN, Reload).await;
    for action in
        [Action::Renew { lease: LONG }, Action::Open, Action::Tag, Action::Prolong, Action::Release(FAILED)]
    {
        key.send(ANN, action).await;
    }
    witness.generation(ANN).await;
    witness.expires().await;
    assert_eq!(key.payload().await.unwrap(), b"one");
}

async fn payloads_come_back_whole_at_any_size(subject: &Subject) {
    for size in [0, 1, 32 * 1024, 3 * 1024 * 1024] {
        let payload: Vec<u8> = (0..=u8::MAX).collect::<Vec<_>>().repeat(size / 256 + 1)[..size].to_vec();
        let key = subject.key().filled(&payload).await;
        assert!(key.payload().await.unwrap() == payload, "{size} bytes");
        let claim = Action::Claim { lease: LONG, intent: Load, rejected: ValueId::default() };
        assert!(key.send(BOB, claim).await.ends_with(&payload), "{size} bytes");
    }
}

async fn many_requests_are_answered_in_order(subject: &Subject) {
    let keys: Vec<_> = (0..1200).map(|_| subject.key()).collect();
    let mut locks = subject.run(keys.iter().map(|key| key.op(ANN, Action::Open))).await;
    let mut addresses: Vec<_> = keys.into_iter().map(|key| key.address).collect();
    addresses.extend([subject.key().address, addresses[0].clone()]);
    locks.extend([Default::default(), locks[0].clone()]);
    assert!(subject.read(&addresses, Source::Primary).await == locks);
}

async fn a_clear_deletes_its_prefix_alone_and_announces_it(subject: &Subject) {
    let [cleared, spared] = ["book", "books"].map(|cache| Address::prefix_of(NAMESPACE, cache));
    // More than one page of a scan.
    let mut addresses: Vec<_> = (0..1200).map(|id| cleared.child(format!("{id}").as_bytes())).collect();
    addresses.extend([cleared.child(b"*\xff\r\n"), spared.child(b"0")]);
    let open =
        |address: &Address| Op { address: address.clone(), token: ANN, key_life: LONG, action: Action::Open };
    subject.run(addresses.iter().map(open)).await;

    subject.store.clear(std::slice::from_ref(&cleared)).await.unwrap();
    subject.await_change(&cleared).await;
    let entries = subject.read(&addresses, Source::Primary).await;
    assert_eq!(entries.iter().position(|entry| !entry.is_empty()), Some(addresses.len() - 1));
}
