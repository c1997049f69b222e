//! Sends single operations to a store, and keeps its notices.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use testkit::eventually;

use crate::address::Address;
use crate::entry::{Content, Epoch, HEADER_LEN, LockState, Stamp, Token, ValueHeader, ValueId};
use crate::observe::StoreObserver;
use crate::store::{
    Action, Claimed, Ending, Intent, Notice, Op, PendingReplies, Purpose, Source, Status, Store,
};
use crate::time::StoreTime;
use crate::value::Encoding;

pub(super) const NAMESPACE: &str = "contract";
/// Outlasts any test.
pub(super) const LONG: Duration = Duration::from_secs(3600);
pub(super) const BRIEF: Duration = Duration::from_millis(1);
pub(super) const ANN: Token = Token(1);
/// Has every bit set, which a token that passed through a Lua number would not survive.
pub(super) const BOB: Token = Token(u64::MAX);

pub(super) struct Subject {
    pub store: Arc<dyn Store>,
    /// Each notice, as the status that goes with it.
    notices: Arc<Mutex<Vec<(Address, Status)>>>,
    returns: Arc<AtomicUsize>,
    pub observer: Arc<StoreObserver>,
    keys: AtomicUsize,
}

impl Subject {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        let notices = Arc::<Mutex<Vec<_>>>::default();
        let received = Arc::clone(&notices);
        let returns = Arc::<AtomicUsize>::default();
        let counted = Arc::clone(&returns);
        store.listen(Arc::new(move |notice| match notice {
            Notice::Unlocked(address) => received.lock().push((address.clone(), Status::Woke)),
            Notice::Changed(address) => received.lock().push((address.clone(), Status::Changed)),
            Notice::Reachable => _ = counted.fetch_add(1, Relaxed),
            _ => {}
        }));
        Self { store, notices, returns, observer: Arc::default(), keys: AtomicUsize::new(0) }
    }

    /// How often the store has said that a server is back.
    pub(super) fn returns(&self) -> usize {
        self.returns.load(Relaxed)
    }

    /// A key that nothing has used. Its braces let [`Probe::notices`] find a neighbour on Cluster.
    pub(super) fn key(&self) -> Probe<'_> {
        let address = format!("{NAMESPACE}:cases:{{{}}}", self.keys.fetch_add(1, Relaxed));
        Probe { subject: self, address: Address::new(address.as_bytes()), key_life: LONG }
    }

    pub(super) async fn run(&self, ops: impl IntoIterator<Item = Op>) -> Vec<Bytes> {
        replies(self.store.run(ops.into_iter().collect())).await
    }

    pub(super) async fn read(&self, addresses: &[Address], source: Source) -> Vec<Bytes> {
        replies(self.store.read(&mut addresses.iter(), source)).await
    }

    pub(super) async fn await_change(&self, address: &Address) {
        let notice = (address.clone(), Status::Changed);
        eventually("the notice", async || self.notices.lock().contains(&notice)).await;
        self.notices.lock().retain(|received| *received != notice);
    }
}

async fn replies(replies: PendingReplies) -> Vec<Bytes> {
    replies.answered().await.iter().map(|pending| pending.reply().unwrap().bytes.clone()).collect()
}

#[derive(Clone)]
pub(super) struct Probe<'a> {
    pub subject: &'a Subject,
    pub address: Address,
    pub key_life: Duration,
}

impl Probe<'_> {
    /// The same key, for operations that need it to live only for a moment.
    pub(super) fn briefly(&self) -> Self {
        Self { key_life: BRIEF, ..self.clone() }
    }

    pub(super) fn op(&self, token: Token, action: Action) -> Op {
        Op { address: self.address.clone(), token, key_life: self.key_life, action }
    }

    pub(super) async fn send(&self, token: Token, action: Action) -> Bytes {
        self.subject.run([self.op(token, action)]).await.remove(0)
    }

    pub(super) async fn status(&self, token: Token, action: Action) -> Status {
        let reply = self.send(token, action).await;
        assert_eq!(reply, Status::read(&reply).bytes(), "not a status");
        Status::read(&reply)
    }

    pub(super) async fn read(&self) -> Bytes {
        self.subject.read(std::slice::from_ref(&self.address), Source::Primary).await.remove(0)
    }

    pub(super) async fn lock(&self) -> LockState {
        LockState::read(&self.read().await).expect("the key exists")
    }

    pub(super) async fn payload(&self) -> Option<Vec<u8>> {
        ValueHeader::read(&self.address, &self.read().await).unwrap().map(|(_, payload)| payload.to_vec())
    }

    /// Claims, rejecting whatever value there is.
    pub(super) async fn claim(&self, token: Token, intent: Intent) -> Claimed {
        let rejected = ValueId::of(&self.read().await);
        Claimed::read(&self.send(token, Action::Claim { lease: LONG, intent, rejected }).await, token)
    }

    /// Asks for it as a `#[distributed_lock]`, and returns the epoch if that is granted.
    pub(super) async fn try_lock(&self, token: Token, seniority: u8) -> Option<Epoch> {
        match Claimed::read(&self.send(token, Action::Lock { lease: LONG, seniority }).await, token) {
            Claimed::Granted { epoch, .. } => Some(epoch),
            _ => None,
        }
    }

    pub(super) async fn take(&self, token: Token, intent: Intent) -> Epoch {
        match self.claim(token, intent).await {
            Claimed::Granted { epoch, .. } => epoch,
            other => panic!("expected a grant, got {other:?}"),
        }
    }

    pub(super) async fn wait(&self, token: Token) {
        assert!(matches!(
            self.claim(token, Intent::Load).await,
            Claimed::Held(LockState { waited: true, .. })
        ));
    }

    /// Ends the owner's lease now.
    pub(super) async fn lapse(&self, owner: Token) {
        assert_eq!(self.status(owner, Action::Renew { lease: Duration::ZERO }).await, Status::Done);
    }

    pub(super) async fn release(&self, token: Token, ending: Ending) -> Status {
        self.status(token, Action::Release(ending)).await
    }

    pub(super) async fn open(&self, token: Token) -> Epoch {
        LockState::read(&self.send(token, Action::Open).await).unwrap().epoch.unwrap()
    }

    pub(super) async fn generation(&self, token: Token) -> Stamp {
        Stamp::default().with(&self.address, &self.send(token, Action::Tag).await).unwrap()
    }

    pub(super) fn storing(&self, epoch: Epoch, payload: &[u8], purpose: Purpose) -> Action {
        let mut entry = [&[0; HEADER_LEN], payload].concat();
        let header = ValueHeader {
            epoch: Some(epoch),
            expires: StoreTime::default(),
            load_time: Duration::ZERO,
            version: 0,
            content: Content::Value(Encoding { codec: 1, shape: 0 }),
            stamp: Stamp::default(),
        };
        header.write(&self.address, &mut entry);
        Action::Store { entry: entry.into(), purpose }
    }

    pub(super) async fn store(&self, token: Token, epoch: Epoch, payload: &[u8]) -> Status {
        self.status(token, self.storing(epoch, payload, Purpose::Load)).await
    }

    /// Loads a value into a key that has none.
    pub(super) async fn filled(self, payload: &[u8]) -> Self {
        assert_eq!(self.store(ANN, self.take(ANN, Intent::Load).await, payload).await, Status::Done);
        self
    }

    /// The key's notices so far. A later one from the same server shows that no more are on their way.
    pub(super) async fn notices(&self) -> Vec<Status> {
        let neighbour = self.address.child(b"+");
        self.subject.run([Op::evict(neighbour.clone())]).await;
        self.subject.await_change(&neighbour).await;
        let notices = self.subject.notices.lock();
        notices.iter().filter(|(address, _)| *address == self.address).map(|(_, status)| *status).collect()
    }

    pub(super) async fn expires(&self) {
        eventually("the key's expiry", async || self.read().await.is_empty()).await;
    }
}
