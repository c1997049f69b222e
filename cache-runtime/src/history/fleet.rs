//! Several runtimes, and callers that use them at random through the attributes' entry points.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::record::{Answer, Call, History, Hold, Identity, Load, Moment, Path, Row, Write, WriteKind};
use super::scenario::{PATIENT, Scenario, ms, one_in, pause};
use super::wire::Wire;
use crate::__private::{Cloner, Eviction, Format, Item, Policy, Probe, Site, Types};
use crate::__private::{KeyCheck, cached, cached_batch, cached_with_refresh, locked, put};
use crate::address::PARTITIONS;
use crate::store::MemoryStore;
use crate::{CacheError, CacheRuntime, Key, current_lock, force_refresh, transaction_scope, with_outcome};

const CACHE: &str = "rows";
const CALLERS_PER_PROCESS: usize = 3;
const ACTIONS_PER_CALLER: usize = 4;

#[derive(Clone)]
enum Failure {
    Body,
    NotFound,
    Cache(CacheError),
}

pub(super) struct Fleet {
    scenario: Scenario,
    started: Instant,
    steps: AtomicU32,
    history: Mutex<History>,
}

struct Process {
    fleet: Arc<Fleet>,
    id: usize,
    runtime: CacheRuntime,
    partitions: Vec<(Path, CacheRuntime)>,
    policy: Policy,
}

impl Fleet {
    /// Panics if a caller hangs, or if anything is left behind.
    pub(super) async fn play(scenario: Scenario) -> History {
        let (steps, history) = Default::default();
        let fleet = Arc::new(Self { scenario, started: Instant::now(), steps, history });
        let store = Arc::new(MemoryStore::new());
        let (mut tasks, mut processes) = (JoinSet::new(), Vec::new());
        for id in 0..scenario.processes {
            let wire = Wire::to(Arc::clone(&store), scenario.faults);
            let runtime = CacheRuntime::on(wire.clone(), scenario.settings());
            runtime.engine.tokens.0.store(fastrand::u64(..), Relaxed);
            let policy =
                Policy { version: (scenario.faults.mixed_versions && id == 0).into(), ..scenario.policy };
            let partitions = scenario.partitions.iter().map(|&path| (path, follow(&runtime, path))).collect();
            let process = Arc::new(Process { fleet: Arc::clone(&fleet), id, runtime, partitions, policy });
            for _ in 0..CALLERS_PER_PROCESS {
                tasks.spawn(Arc::clone(&process).act());
            }
            if scenario.faults.outages {
                tasks.spawn(async move {
                    pause(ms(150)).await;
                    wire.suffer_outage().await;
                });
            }
            processes.push(process);
        }
        let is_done = timeout(PATIENT, tasks.join_all()).await.is_ok();
        assert!(is_done, "a caller hangs: {scenario:#?}\n{}", fleet.history.lock());

        // Whatever the writers have left in either tier comes to light here.
        for process in &processes {
            for &partition in scenario.partitions {
                for key in scenario.all_keys() {
                    process.call(vec![Identity { partition, key, ..process.any_identity() }], false).await;
                }
            }
        }
        sleep(PATIENT).await;
        for process in processes {
            let health = process.runtime.health();
            let tables = (health.keys_in_flight, health.running_bodies, health.queued_evictions);
            assert_eq!(tables, (0, 0, 0), "tables return to empty: {health:?}");
            assert_eq!(*process.runtime.engine.origin.free.lock(), scenario.settings().origin_limit);
        }
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0, "a task is left");
        assert_eq!(Arc::strong_count(&store), 1, "a dropped runtime still holds the store");
        std::mem::take(&mut fleet.history.lock())
    }

    fn now(&self) -> Moment {
        Moment { step: self.steps.fetch_add(1, Relaxed), time: self.started.elapsed() }
    }

    fn row(&self, of: Identity, at: Moment, is_put: bool, (is_storable, fails): (bool, bool)) -> Row {
        let is_absent = !is_put && self.scenario.has_absent_rows && one_in(2);
        let is_storable =
            if is_absent { !fails && self.scenario.policy.negative_ttl.is_some() } else { is_storable };
        let row = Row { of, as_of: at.step, is_put, is_storable, is_absent };
        self.history.lock().rows.push(row);
        row
    }

    /// Whether a body's value may be stored, and whether the body fails.
    fn fate(&self) -> (bool, Result<(), Failure>) {
        let is_useless = self.scenario.faults.useless_bodies && one_in(3);
        (!is_useless, if is_useless && one_in(2) { Err(Failure::Body) } else { Ok(()) })
    }

    async fn maybe_cancel(&self, action: impl Future<Output = ()>) {
        if self.scenario.faults.cancellations && one_in(4) {
            let _ = timeout(ms(fastrand::u64(..30)), action).await;
        } else {
            action.await;
        }
    }

    fn item(&self, key: u8) -> Item {
        Item { key: key_of(key), tags: self.scenario.has_tags.then(|| tag_of(key)).into_iter().collect() }
    }

    fn types(&self) -> Types<Row, Failure> {
        Types {
            format: Format::automatic(),
            fail: self.scenario.can_fail.then_some(Failure::Cache as _),
            errors: self.scenario.shares_errors.then(Cloner::new),
            local: Some(Cloner::new()),
            is_not_found: Some(|failure| matches!(failure, Failure::NotFound)),
        }
    }
}

fn follow(root: &CacheRuntime, path: Path) -> CacheRuntime {
    path.names().iter().fold(root.clone(), |outer, name| outer.partition(name))
}

fn key_of(key: u8) -> Key {
    key.to_string().parse().unwrap()
}

fn tag_of(key: u8) -> Key {
    key_of(key % 2)
}

fn ttl_of(row: &Row) -> Option<Duration> {
    (!row.is_storable).then_some(Duration::ZERO)
}

impl Process {
    async fn act(self: Arc<Self>) {
        let scenario = &self.fleet.scenario;
        for _ in 0..ACTIONS_PER_CALLER {
            pause(scenario.longest_rest).await;
            let one = self.any_identity();
            if fastrand::u32(..10) < scenario.writes {
                self.write(one).await;
                continue;
            }
            if scenario.locks && one_in(2) {
                self.fleet.maybe_cancel(self.lock(one.partition)).await;
                continue;
            }
            let mut asked = vec![one];
            if one_in(4) {
                asked = (0..scenario.keys).map(|key| Identity { key, ..one }).collect();
                fastrand::shuffle(&mut asked);
            }
            let is_forced = one_in(15);
            let call = self.call(asked, is_forced);
            self.fleet.maybe_cancel(if is_forced { force_refresh(call).boxed() } else { call }).await;
        }
    }

    fn any_identity(&self) -> Identity {
        let scenario = &self.fleet.scenario;
        Identity {
            partition: *fastrand::choice(scenario.partitions).unwrap(),
            key: fastrand::u8(scenario.all_keys()),
            instance: scenario.is_generic.then(|| fastrand::u64(..2)),
            version: self.policy.version,
        }
    }

    fn runtime_of(&self, partition: Path) -> Option<&CacheRuntime> {
        self.partitions.iter().find(|(path, _)| *path == partition).map(|(_, runtime)| runtime)
    }

    fn site(&self, of: Identity) -> Site<'_> {
        Site {
            runtime: self.runtime_of(of.partition),
            cache: CACHE,
            policy: &self.policy,
            instance: of.instance,
        }
    }

    fn call(self: &Arc<Self>, asked: Vec<Identity>, is_forced: bool) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (began, is_batch) = (self.fleet.now(), asked.len() > 1);
            let call =
                Call { process: self.id, asked: asked.clone(), is_batch, is_forced, began, answer: None };
            let id = {
                let calls = &mut self.fleet.history.lock().calls;
                calls.push(call);
                calls.len() - 1
            };
            let rows =
                if is_batch { self.get_many(id, asked).boxed() } else { self.get(id, asked[0]).boxed() };
            let answer = match with_outcome(rows).await {
                (Ok(rows), outcome) => Answer::Rows(rows, outcome),
                (Err(Failure::Cache(CacheError::WaitTimeout { .. })), _) => Answer::WaitTimeout,
                (Err(_), _) => Answer::OtherError,
            };
            self.fleet.history.lock().calls[id].answer = Some(answer);
        })
    }

    async fn get(self: &Arc<Self>, call: usize, of: Identity) -> Result<Vec<Option<Row>>, Failure> {
        let (site, item, types) = (self.site(of), Some(&self.fleet.item(of.key)), &self.fleet.types());
        let not_found = Probe::<Failure>::NEW.not_found(|| Failure::NotFound);
        let body =
            move |this: Arc<Self>| this.load(call, vec![of]).map(|rows| rows?.pop().ok_or(Failure::NotFound));
        let checked = move |check: KeyCheck, this| async move {
            let pause = check.render(|| None);
            pause.await;
            body(this).await
        };
        let row = match fastrand::bool() {
            true => cached(site, item, types, not_found, ttl_of, || body(Arc::clone(self))).await,
            false => {
                cached_with_refresh(site, item, types, not_found, ttl_of, Arc::clone(self), checked, checked)
                    .await
            }
        };
        match row {
            Err(Failure::NotFound) => Ok(vec![None]),
            row => Ok(vec![Some(row?)]),
        }
    }

    async fn get_many(
        self: &Arc<Self>,
        call: usize,
        asked: Vec<Identity>,
    ) -> Result<Vec<Option<Row>>, Failure> {
        let (first, keys) = (asked[0], asked.iter().map(|of| of.key).collect());
        let body = |keys: Vec<u8>| {
            let load =
                Arc::clone(self).load(call, keys.iter().map(|&key| Identity { key, ..first }).collect());
            load.map(|rows| Ok(rows?.into_iter().map(|row| (row.of.key, row)).collect()))
        };
        let items = Some(asked.iter().map(|of| self.fleet.item(of.key)).collect());
        let rows: Vec<(u8, Row)> =
            cached_batch(self.site(first), keys, items, self.fleet.types(), ttl_of, body).await?;
        Ok(asked.iter().map(|of| rows.iter().find(|(key, _)| *key == of.key).map(|(_, row)| *row)).collect())
    }

    async fn lock(&self, partition: Path) {
        let fleet = &self.fleet;
        let body = async {
            let hold = Hold {
                partition,
                fencing_token: current_lock().unwrap().fencing_token(),
                began: fleet.now(),
                ended: None,
            };
            let id = fleet.history.lock().holds.len();
            fleet.history.lock().holds.push(hold);
            pause(fleet.scenario.longest_body).await;
            fleet.history.lock().holds[id].ended = Some(fleet.now());
            Ok(())
        };
        let hold = |output| Probe::<Result<(), Failure>>::NEW.hold(output);
        let result =
            locked(self.runtime_of(partition), key_of(0), &self.policy, Failure::Cache, body, hold).await;
        let is_stuck = matches!(result, Err(Failure::Cache(CacheError::WaitTimeout { .. })));
        assert!(!(is_stuck && self.policy.wait == PATIENT), "the lock is never free");
    }

    /// The body, which returns the rows that exist. It reads the database first, and is slow afterwards.
    fn load(
        self: Arc<Self>,
        call: usize,
        wanted: Vec<Identity>,
    ) -> BoxFuture<'static, Result<Vec<Row>, Failure>> {
        Box::pin(async move {
            let (fleet, scenario) = (&self.fleet, &self.fleet.scenario);
            let (began, (is_storable, result)) = (fleet.now(), fleet.fate());
            let rows: Vec<_> = wanted
                .iter()
                .map(|&of| fleet.row(of, began, false, (is_storable, result.is_err())))
                .collect();
            fleet.history.lock().loads.extend(rows.iter().map(|&row| Load { row, call, began, ended: None }));
            if scenario.nests && wanted[0].key != scenario.inner_key() {
                let is_forced = fleet.history.lock().calls[call].is_forced;
                self.call(vec![Identity { key: scenario.inner_key(), ..wanted[0] }], is_forced).await;
            }
            pause(scenario.longest_body).await;
            let (ended, loads) = (Some(fleet.now()), &mut fleet.history.lock().loads);
            loads.iter_mut().filter(|load| load.began == began).for_each(|load| load.ended = ended);
            result.map(|()| rows.into_iter().filter(|row| !row.is_absent).collect())
        })
    }

    async fn write(&self, of: Identity) {
        let (fleet, all_keys) = (&self.fleet, self.fleet.scenario.all_keys());
        let (kind, keys) = match fastrand::u8(..10) {
            0 => (WriteKind::Clear, all_keys.collect()),
            9 if of.partition != Path::Root => (WriteKind::Purge, all_keys.collect()),
            1..4 if fleet.scenario.has_tags => {
                (WriteKind::EvictTag, all_keys.filter(|&key| tag_of(key) == tag_of(of.key)).collect())
            }
            1..6 => (WriteKind::Evict, vec![of.key]),
            _ => (WriteKind::Put(of), vec![of.key]),
        };
        let (began, mut committed) = (fleet.now(), None);
        let change = self.change(kind, of, &mut committed).boxed();
        fleet.maybe_cancel(if one_in(8) { transaction_scope(change).boxed() } else { change }).await;
        let returned = fleet.now();
        while self.runtime.health().queued_evictions > 0 {
            sleep(ms(3)).await;
        }
        let write = Write {
            process: self.id,
            kind,
            partition: of.partition,
            keys,
            began,
            committed,
            returned,
            acknowledged: fleet.now(),
        };
        fleet.history.lock().writes.push(write);
    }

    async fn change(&self, kind: WriteKind, of: Identity, committed: &mut Option<Moment>) {
        let (fleet, key) = (&self.fleet, of.key);
        let mut eviction = Eviction::new(self.runtime_of(of.partition));
        match kind {
            WriteKind::Evict => eviction.key(CACHE, &key_of(key)),
            WriteKind::EvictTag => eviction.tag(&tag_of(key)),
            WriteKind::Clear => eviction.all(CACHE),
            WriteKind::Purge => eviction.all(PARTITIONS),
            WriteKind::Put(of) => {
                let body = async {
                    pause(ms(15)).await;
                    let (at, (is_storable, result)) = (*committed.insert(fleet.now()), fleet.fate());
                    pause(ms(15)).await;
                    result.map(|()| fleet.row(of, at, true, (is_storable, false)))
                };
                let hold = |output| Probe::<Result<Row, Failure>>::NEW.hold(output);
                let _ = put(self.site(of), fleet.item(key), fleet.types(), ttl_of, body, hold).await;
                return;
            }
        }
        *committed = Some(fleet.now());
        // One that fails is queued, and the caller waits for that.
        let _ = eviction.apply().await;
    }
}
