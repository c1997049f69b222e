//! `doctor`. It reads only `INFO`, because managed services tend to forbid `CONFIG`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::InfoDict;
use serde::Serialize;

use super::Session;
use super::output::{Report, Size, printable, row};
use crate::store::StoreError;
use crate::store::redis::Primary;

const CPU_SAMPLE: Duration = Duration::from_millis(500);
const BUSY_PERCENT: f64 = 80.0;
const FULL_PERCENT: u64 = 90;

#[derive(Default, Serialize)]
pub(super) struct Diagnosis {
    shards: Vec<ServerFigures>,
    /// What keeps an application from connecting.
    problems: Vec<String>,
    warnings: Vec<String>,
}

/// A figure is `None` where the server does not give it.
#[derive(Default, Serialize)]
struct ServerFigures {
    server: String,
    version: Option<String>,
    used_memory: Option<Size>,
    maxmemory: Option<Size>,
    maxmemory_policy: Option<String>,
    evicted_keys: Option<u64>,
    cpu_percent: Option<f64>,
}

pub(super) async fn examine(session: &Session) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    diagnosis.problems.extend(session.store.ready().await.err().map(|cause| printable(&cause.to_string())));
    // `ready` has reported why there are none.
    let primaries = session.store.primaries().await.unwrap_or_default();
    for (primary, measured) in
        primaries.iter().zip(join_all(primaries.iter().map(ServerFigures::measure)).await)
    {
        let shard = measured.unwrap_or_else(|cause| {
            diagnosis.warnings.push(printable(&format!("INFO failed, so the figures are unknown: {cause}")));
            ServerFigures { server: printable(primary.name()), ..ServerFigures::default() }
        });
        diagnosis.warnings.extend(shard.warnings().map(|warning| format!("{}: {warning}", shard.server)));
        diagnosis.shards.push(shard);
    }
    let unreachable = session.runtime.health().unreachable;
    if diagnosis.problems.is_empty() && !unreachable.is_empty() {
        diagnosis.problems.push(printable(&format!("cannot use {}", unreachable.join(", "))));
    }
    diagnosis
}

impl ServerFigures {
    async fn measure(primary: &Primary) -> Result<Self, StoreError> {
        let (before, started) = (primary.info().await?, Instant::now());
        tokio::time::sleep(CPU_SAMPLE).await;
        let info = primary.info().await?;
        let cpu =
            |info: &InfoDict| Some(info.get::<f64>("used_cpu_sys")? + info.get::<f64>("used_cpu_user")?);
        let cpu_percent = match (cpu(&before), cpu(&info)) {
            (Some(before), Some(after)) => {
                Some((100.0 * (after - before) / started.elapsed().as_secs_f64()).round())
            }
            _ => None,
        };
        let text = |field| info.get::<String>(field).map(|text| printable(&text));
        Ok(Self {
            server: printable(primary.name()),
            version: text("valkey_version").or_else(|| text("redis_version")),
            used_memory: info.get("used_memory").map(Size),
            maxmemory: info.get("maxmemory").map(Size),
            maxmemory_policy: text("maxmemory_policy"),
            evicted_keys: info.get("evicted_keys"),
            cpu_percent,
        })
    }

    fn warnings(&self) -> impl Iterator<Item = &'static str> + use<> {
        let is_full = match (self.used_memory, self.maxmemory) {
            (Some(Size(used)), Some(Size(max))) => max > 0 && used >= max / 100 * FULL_PERCENT,
            _ => false,
        };
        let checks = [
            (self.maxmemory == Some(Size(0)), "maxmemory is not set, so only TTLs bound the server's size"),
            (
                is_full && self.maxmemory_policy.as_deref() == Some("noeviction"),
                "memory is nearly full under noeviction: once it is, misses are neither locked nor stored",
            ),
            (
                self.evicted_keys.is_some_and(|keys| keys > 0),
                "keys have been evicted for lack of memory. That can take a lock, and admit a second holder",
            ),
            (
                self.cpu_percent.is_some_and(|percent| percent >= BUSY_PERCENT),
                "the server is using most of a core: give hot keys a local_ttl, or add shards",
            ),
        ];
        checks.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
    }
}

impl Diagnosis {
    pub(super) fn has_problem(&self) -> bool {
        !self.problems.is_empty()
    }
}

impl Report for Diagnosis {
    fn rows(&self) -> Vec<Vec<String>> {
        fn known(figure: Option<impl ToString>) -> String {
            figure.map_or_else(|| "?".to_owned(), |figure| figure.to_string())
        }
        let mut rows = vec![row!["SERVER", "VERSION", "MEMORY", "MAXMEMORY", "POLICY", "EVICTED", "CPU %"]];
        for shard in &self.shards {
            rows.push(row![
                shard.server,
                known(shard.version.as_ref()),
                known(shard.used_memory),
                known(shard.maxmemory),
                known(shard.maxmemory_policy.as_ref()),
                known(shard.evicted_keys),
                known(shard.cpu_percent),
            ]);
        }
        rows.extend((!self.has_problem()).then(|| row!["ok: this user may do all that the runtime needs"]));
        rows.extend(self.problems.iter().map(|problem| row![format!("problem: {problem}")]));
        rows.extend(self.warnings.iter().map(|warning| row![format!("warning: {warning}")]));
        rows
    }
}
