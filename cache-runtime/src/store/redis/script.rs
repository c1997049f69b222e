//! Operations as calls of `protocol.lua`.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::BufMut;
use redis::{Cmd, Script};
use smallvec::SmallVec;

use crate::store::{Action, Ending, Op};
use crate::time::millis;

const SOURCE: &str = include_str!("protocol.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// How a call names the script.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScriptBy {
    Hash,
    /// For a server that does not have the script. Running it this way also loads it.
    Source,
}

pub(super) fn call(ops: &[Op], channel: &str, script_by: ScriptBy) -> Cmd {
    let bytes = ops.iter().map(|op| op.address.bytes().len() + 32 + data(op).len()).sum::<usize>();
    let mut command = Cmd::with_capacity(4 + 3 * ops.len(), 128 + bytes);
    match script_by {
        ScriptBy::Hash => command.arg("EVALSHA").arg(SCRIPT.get_hash()),
        ScriptBy::Source => command.arg("EVAL").arg(SOURCE),
    };
    command.arg(ops.len());
    for op in ops {
        command.arg(op.address.bytes());
    }
    command.arg(channel);
    for op in ops {
        command.arg(request(op).as_slice()).arg(data(op));
    }
    command
}

pub(super) fn data(op: &Op) -> &[u8] {
    match &op.action {
        Action::Claim { rejected, .. } => rejected.bytes(),
        Action::Store { entry, .. } => entry,
        _ => &[],
    }
}

/// Action, mode, token and span, then `key_life` in decimal, which Redis takes without a conversion.
fn request(op: &Op) -> SmallVec<[u8; 32]> {
    let none = Duration::ZERO;
    let (action, mode, span) = match op.action {
        Action::Claim { lease, intent, .. } => (1, intent as u8, lease),
        Action::Renew { lease } => (2, 0, lease),
        Action::Release(Ending::Unused) => (3, 0, none),
        Action::Release(Ending::Failed { back_off }) => (3, 1, back_off),
        Action::Release(Ending::Unstored) => (3, 2, none),
        Action::Release(Ending::Unlocked { reserve_for }) => (3, 3, reserve_for),
        Action::Release(Ending::Cancelled) => (3, 4, none),
        Action::Store { purpose, .. } => (4, purpose as u8, none),
        Action::Open => (5, 0, none),
        Action::Tag => (6, 0, none),
        Action::Prolong => (6, 1, none),
        Action::Evict => (7, 0, none),
        Action::Delete => (7, 1, none),
        Action::Lock { lease, seniority } => (8, seniority, lease),
    };
    let mut request = SmallVec::from_elem(0, 18);
    let mut out = request.as_mut_slice();
    out.put_slice(&[action, mode]);
    out.put_u64_le(op.token.0);
    out.put_f64_le(millis(span) as f64);
    request.extend_from_slice(itoa::Buffer::new().format(millis(op.key_life).max(1)).as_bytes());
    request
}
