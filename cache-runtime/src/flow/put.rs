//! A put: open an epoch before the write, and store after it only if that epoch is still open.

use std::time::Duration;

use tokio::time::Instant;

use super::call::{Call, EncodedValue, Grant};
use crate::address::Target;
use crate::entry::{LoadId, LockState, Token};
use crate::observe::Event;
use crate::store::{Action, Purpose, Reading, Status};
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
        let (token, key_life) = (call.engine.tokens.next(), call.policy().load_span());
        let own = instance.map(|instance| plain.clone().instantiated(instance));
        let mut ops: Vec<_> = plain.ops(token, key_life, Action::Open).collect();
        ops.extend(own.as_ref().and_then(|own| own.ops(token, key_life, Action::Open).next()));
        let replies = call.backend.store.run(ops).answered().await;

        let mut replies = replies.as_slice();
        let reading = Reading::next(&plain, &mut replies).ok()?;
        let grant = Grant { load: reading.load()?, now: reading.now, failures: 0 };
        let mut entries = Vec::new();
        if let Some(own) = own {
            let stamp = grant.load.stamp.with_value(&plain.address, grant.load.epoch);
            let epoch = LockState::read(replies[0].reply().ok()?.bytes)?.epoch?;
            entries.push((own, Grant { load: LoadId { epoch, stamp }, ..grant }));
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
        let value = call.encode(format, Some(value), ttl_of)?;
        Some(ReadyPut { key_life: value.life? + call.policy().grace(), value, put: self })
    }
}

pub(crate) struct ReadyPut {
    put: Put,
    value: EncodedValue,
    key_life: Duration,
}

impl ReadyPut {
    /// Whether the value is now stored.
    pub(crate) async fn store(self, call: &Call<'_>) -> bool {
        let Self { put, value, key_life } = self;
        let (mut ops, mut last) = (Vec::new(), 0);
        for ((target, grant), value) in put.entries.iter().zip(std::iter::repeat_n(value, put.entries.len()))
        {
            let (entry, _) = call.entry(&target.address, value, Some(*grant), put.opened.elapsed());
            last = ops.len();
            ops.extend(target.ops(put.token, key_life, Action::Store { entry, purpose: Purpose::Put }));
        }
        let replies = call.backend.store.run(ops).answered().await;
        // The plain key decides: without its new generation, no instantiation is served.
        let reply =
            replies[last].reply().inspect_err(|error| call.cache.observer.report(Event::StoreFailed, error));
        reply.is_ok_and(|reply| Status::read(reply.bytes) != Status::Refused)
    }
}
