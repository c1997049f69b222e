//! A put: open an epoch before the write, and store after it only if that epoch is still open.

use std::time::Duration;

use tokio::time::Instant;

use super::call::Call;
use super::entries::{Grant, Packed, Reading, with_tags};
use crate::address::Target;
use crate::entry::{LockState, Token};
use crate::observe::Event;
use crate::store::{Action, Status};
use crate::value::Format;

/// The entries that a put replaces, each with its epoch.
pub(crate) struct Put {
    entries: Vec<(Target, Grant)>,
    token: Token,
    opened: Instant,
}

impl Put {
    /// `None` if Redis did not answer, in which case the put can only evict.
    ///
    /// A generic function's put replaces the plain key too. That gives the key a new generation,
    /// which voids every other instantiation.
    pub(crate) async fn open(call: &Call<'_>, plain: Target, instance: Option<u64>) -> Option<Self> {
        let (token, key_life) = (Token::random(), call.policy().load_span());
        let own = instance.map(|instance| plain.clone().instantiated(instance));
        let mut ops: Vec<_> = with_tags(&plain, token, key_life, Action::Open).collect();
        ops.extend(own.as_ref().and_then(|own| with_tags(own, token, key_life, Action::Open).next()));
        let tickets = call.engine.store.run(ops).answered().await;

        let mut tickets = tickets.as_slice();
        let reading = Reading::next(&plain, &mut tickets).ok()?;
        let (epoch, stamp) = (LockState::read(reading.entry)?.epoch?, reading.stamp?);
        let grant = Grant { epoch, stamp, now: reading.now, failures: 0 };
        let mut entries = Vec::new();
        if let Some(own) = own {
            let stamp = stamp.with_value(&plain.address, epoch);
            let epoch = LockState::read(tickets[0].reply().ok()?.bytes)?.epoch?;
            entries.push((own, Grant { epoch, stamp, ..grant }));
        }
        entries.push((plain, grant));
        Some(Self { entries, token, opened: Instant::now() })
    }

    /// `None` if this value is not to be stored.
    pub(crate) fn with<T>(
        self,
        call: &Call<'_>,
        format: Format<T>,
        value: &T,
        ttl_of: impl Fn(&T) -> Option<Duration>,
    ) -> Option<ReadyPut> {
        let packed = call.pack(format, Some(value), ttl_of)?;
        Some(ReadyPut { life: packed.life?, packed, put: self })
    }
}

pub(crate) struct ReadyPut {
    put: Put,
    packed: Packed,
    life: Duration,
}

impl ReadyPut {
    /// Whether the value is now stored.
    pub(crate) async fn store(self, call: &Call<'_>) -> bool {
        let Self { put, packed, life } = self;
        let (mut ops, mut last) = (Vec::new(), 0);
        for ((target, grant), packed) in
            put.entries.iter().zip(std::iter::repeat_n(packed, put.entries.len()))
        {
            let (entry, _) = call.seal(&target.address, packed, Some(*grant), put.opened.elapsed());
            last = ops.len();
            ops.extend(with_tags(
                target,
                put.token,
                life + call.policy().grace(),
                Action::Store { entry, purpose: crate::store::Purpose::Put },
            ));
        }
        let tickets = call.engine.store.run(ops).answered().await;
        // The plain key decides: without its new generation, no instantiation is served.
        let reply =
            tickets[last].reply().inspect_err(|error| call.cache.observer.report(Event::StoreFailed, error));
        reply.is_ok_and(|reply| Status::read(reply.bytes) != Status::Refused)
    }
}
