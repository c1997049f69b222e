//! Sharing inside a process. Of the callers that miss one key, one leads: it talks to the store and
//! runs the body. The rest follow. While another process has the lock nobody leads, and a notice or
//! the lock's deadline promotes a follower to ask again.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Loading;
use crate::address::{Address, LOCKS};
use crate::entry::{Epoch, Stamp, Token, ValueHeader, ValueId};
use crate::store::Store;
use crate::time::{StoreTime, Tick};
use crate::types::Erased;

/// A value section whose checksum has been verified.
#[derive(Clone)]
pub(crate) struct Stored {
    pub id: ValueId,
    pub header: ValueHeader,
    pub payload: Bytes,
}

/// How a round ended, as told to its followers.
pub(crate) struct Landing {
    /// Taken before the claim was sent or the body began. A caller that started earlier may share the result.
    pub as_of: Tick,
    /// So may a caller that saw this epoch open, and these tag generations.
    pub load: Option<(Epoch, Stamp)>,
    pub tags: Vec<Address>,
    pub result: Landed,
}

pub(crate) enum Landed {
    /// The claim found this value, at this time.
    Found(Stored, StoreTime),
    Loaded(Stored),
    /// With the epoch, if the round had the lock, and the error, if it can be cloned.
    Failed(Option<Epoch>, Option<Arc<Erased>>),
    /// There is nothing that others could use. With the epoch, if the round was another process's.
    Nothing(Option<Epoch>),
}

pub(crate) enum Turn {
    Lead(Lead),
    Landed(Arc<Landing>),
}

pub(crate) enum Seat {
    Lead(Lead),
    Taken,
    /// The caller is inside the body that it would wait for.
    Own,
}

enum Phase {
    Claiming,
    /// The leader waits for a permit.
    Queued,
    Loading(Token),
    /// Nobody leads. Dropping the sender ends the timer.
    Parked {
        _timer: oneshot::Sender<()>,
    },
}

struct Follower {
    turn: oneshot::Sender<Turn>,
    is_nested: bool,
}

struct Flight {
    /// Changes with the leader, so that a former one can do nothing.
    term: Tick,
    phase: Phase,
    followers: VecDeque<Follower>,
    /// A notice came while the claim was on the wire, so its reply may be out of date.
    notified: bool,
    /// The epoch of the other process's load, as last seen.
    watched: Option<Epoch>,
}

type Shard = Mutex<HashMap<Address, Flight>>;

pub(crate) struct Flights {
    shards: [Shard; 16],
    store: Arc<dyn Store>,
}

impl Flights {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { shards: Default::default(), store }
    }

    fn shard(&self, address: &Address) -> &Shard {
        &self.shards[(address.fingerprint() >> 24) as usize % self.shards.len()]
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    /// A caller that `is_impatient` will not wait for another process again.
    pub(crate) fn seat(
        self: &Arc<Self>,
        address: &Address,
        parent: Option<&Loading>,
        is_impatient: bool,
    ) -> Seat {
        match self.shard(address).lock().entry(address.clone()) {
            Entry::Vacant(vacant) => {
                let (term, followers) = (Tick::next(), VecDeque::new());
                vacant.insert(Flight {
                    term,
                    phase: Phase::Claiming,
                    followers,
                    notified: false,
                    watched: None,
                });
                Seat::Lead(self.lead(address, term))
            }
            Entry::Occupied(flight) => match (&flight.get().phase, parent) {
                (Phase::Loading(token), Some(parent)) if parent.is_within(*token) => Seat::Own,
                // Its leader may be waiting for the very permit that this caller's parent holds, so
                // this caller takes the lead, and the other finds that out before it claims again.
                (Phase::Queued, Some(_)) => Seat::Lead(self.new_term(address, flight.into_mut())),
                (Phase::Parked { .. }, _) if is_impatient => {
                    Seat::Lead(self.new_term(address, flight.into_mut()))
                }
                _ => Seat::Taken,
            },
        }
    }

    fn new_term(self: &Arc<Self>, address: &Address, flight: &mut Flight) -> Lead {
        (flight.term, flight.phase, flight.notified) = (Tick::next(), Phase::Claiming, false);
        self.lead(address, flight.term)
    }

    fn lead(self: &Arc<Self>, address: &Address, term: Tick) -> Lead {
        Lead(Some(Office { flights: Arc::clone(self), address: address.clone(), term }))
    }

    /// `None` if there is nothing to wait for. A closed channel means the same.
    pub(crate) fn follow(&self, address: &Address, is_nested: bool) -> Option<oneshot::Receiver<Turn>> {
        let mut shard = self.shard(address).lock();
        let flight =
            shard.get_mut(address).filter(|flight| !(is_nested && matches!(flight.phase, Phase::Queued)))?;
        if flight.followers.len() == flight.followers.capacity() {
            flight.followers.retain(|follower| !follower.turn.is_closed());
            flight.followers.reserve(flight.followers.len());
        }
        let (turn, receiver) = oneshot::channel();
        flight.followers.push_back(Follower { turn, is_nested });
        Some(receiver)
    }

    /// The key's lock may be free.
    pub(crate) fn wake(self: &Arc<Self>, address: &Address) {
        self.promote(address, |flight| {
            flight.notified = true;
            matches!(flight.phase, Phase::Parked { .. })
        });
    }

    /// Oldest first, so that the order does not depend on a hash.
    pub(crate) fn wake_all(self: &Arc<Self>) {
        let mut by_term = BTreeMap::new();
        for shard in &self.shards {
            by_term.extend(shard.lock().iter().map(|(address, flight)| (flight.term, address.clone())));
        }
        by_term.values().for_each(|address| self.wake(address));
    }

    /// This load no longer counts as the process's one body for the key.
    pub(crate) fn retire(self: &Arc<Self>, address: &Address, load: Token) {
        self.promote(address, |flight| matches!(flight.phase, Phase::Loading(token) if token == load));
    }

    /// If the flight `is_vacant`, hands it to a follower, or ends it if there is none.
    fn promote(self: &Arc<Self>, address: &Address, is_vacant: impl FnOnce(&mut Flight) -> bool) {
        let mut shard = self.shard(address).lock();
        let Some(flight) = shard.get_mut(address) else { return };
        if !is_vacant(flight) {
            return;
        }
        // A lock serves its callers in order. A load goes to the newest, since whatever dropped the
        // leader, a client's timeout say, is about to drop the oldest.
        let pop = if address.cache_name() == LOCKS { VecDeque::pop_front } else { VecDeque::pop_back };
        let Some(next) =
            std::iter::from_fn(|| pop(&mut flight.followers)).find(|next| !next.turn.is_closed())
        else {
            shard.remove(address);
            return;
        };
        let lead = self.new_term(address, flight);
        drop(shard);
        // If the follower has just gone, dropping its lead promotes the next.
        drop(next.turn.send(Turn::Lead(lead)));
    }
}

struct Office {
    flights: Arc<Flights>,
    address: Address,
    term: Tick,
}

/// The right to claim and load a key for this process. Dropping it promotes a follower.
pub(crate) struct Lead(Option<Office>);

impl Lead {
    fn with_flight<R>(&self, change: impl FnOnce(&mut Flight) -> R) -> Option<R> {
        let Office { flights, address, term } = self.0.as_ref()?;
        flights.shard(address).lock().get_mut(address).filter(|flight| flight.term == *term).map(change)
    }

    /// False if a nested call has taken the lead meanwhile.
    pub(crate) fn leave_queue(&self) -> bool {
        self.with_flight(|flight| flight.phase = Phase::Claiming).is_some()
    }

    pub(crate) fn queue(&self) {
        self.with_flight(|flight| {
            flight.phase = Phase::Queued;
            flight.followers.retain(|follower| !follower.is_nested);
        });
    }

    pub(crate) fn start_loading(&self, token: Token) {
        self.with_flight(|flight| (flight.phase, flight.notified) = (Phase::Loading(token), false));
    }

    /// Ends the flight. `landing` is called only if someone follows.
    pub(crate) fn land(mut self, landing: impl FnOnce() -> Landing) {
        let Some(Office { flights, address, term }) = self.0.take() else { return };
        let followers = match flights.shard(&address).lock().entry(address) {
            Entry::Occupied(flight) if flight.get().term == term => flight.remove().followers,
            _ => return,
        };
        tell(followers, landing);
    }

    /// Notes the epoch of the load that another process runs. If that is a new one, the last gave
    /// nothing: the followers are told so, and its epoch is returned.
    pub(crate) fn watch(
        &self,
        epoch: Option<Epoch>,
        landing: impl FnOnce(Epoch) -> Landing,
    ) -> Option<Epoch> {
        let (ended, followers) = self.with_flight(|flight| {
            let ended = std::mem::replace(&mut flight.watched, epoch).filter(|&last| Some(last) != epoch)?;
            Some((ended, std::mem::take(&mut flight.followers)))
        })??;
        tell(followers, || landing(ended));
        Some(ended)
    }

    /// Steps down until a notice comes, or for `at_most`.
    pub(crate) fn park(mut self, at_most: Duration) {
        let (timer, unparked) = oneshot::channel();
        let parked = self.with_flight(|flight| {
            flight.phase = Phase::Parked { _timer: timer };
            !flight.notified
        });
        let Some(Office { flights, address, .. }) = self.0.take_if(|_| parked == Some(true)) else { return };
        let weak = Arc::downgrade(&flights);
        // Wakes on drop, so that an executor that ends does not leave the flight parked for good.
        let alarm = Alarm(weak, Some(address));
        flights.store.spawn(Box::pin(async move {
            let mut alarm = alarm;
            if tokio::time::timeout(at_most, unparked).await.is_ok() {
                alarm.1 = None;
            }
        }));
    }
}

struct Alarm(std::sync::Weak<Flights>, Option<Address>);

impl Drop for Alarm {
    fn drop(&mut self) {
        if let (Some(flights), Some(address)) = (self.0.upgrade(), &self.1) {
            flights.wake(address);
        }
    }
}

fn tell(followers: VecDeque<Follower>, landing: impl FnOnce() -> Landing) {
    if !followers.is_empty() {
        let landing = Arc::new(landing());
        followers
            .into_iter()
            .for_each(|follower| drop(follower.turn.send(Turn::Landed(Arc::clone(&landing)))));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        if let Some(Office { flights, address, term }) = self.0.take() {
            flights.promote(&address, |flight| flight.term == term);
        }
    }
}
