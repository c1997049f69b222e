//! The steady run: traffic that arrives by the clock, through faults in which Redis loses nothing.

pub mod check;
mod functions;
pub mod hiccups;
mod pauses;
mod stock;
pub mod traffic;

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use self::hiccups::Hiccup;
use crate::faults::Fault;
use crate::fleet::Fleet;
use crate::history::{Event, History, Micros, Round, Span, now};
use crate::site::Site;

pub use self::functions::Function;

/// After Redis's return, the fleet has this long to behave as if nothing had happened.
const GRACE: Duration = Duration::from_secs(1);
/// The calls that start in this time after the grace are compared with those of the rounds with no fault.
const WINDOW: Duration = Duration::from_secs(3);
/// A longer pause is a second fault, so its round is not judged.
const LONGEST_PAUSE: Micros = 250_000;
/// How often to try for a judged round of each hiccup.
const ATTEMPTS: usize = 5;

/// Takes the hiccups in turn until the time is up, then those that have no judged round yet.
pub async fn record(site: &Site, length: Duration) -> History {
    let (sender, proxy_pauses) = mpsc::channel();
    testkit::spawn_beside_proxies(pauses::watch(move |pause| _ = sender.send(pause)));
    let mut fleet = Fleet::start("steady-worker", site.url());
    restock(&mut fleet).await;

    let (started, mut rounds) = (Instant::now(), Vec::new());
    for &hiccup in Hiccup::ALL.iter().cycle().take_while(|_| started.elapsed() < length) {
        rounds.push(round(site, &mut fleet, hiccup, &proxy_pauses).await);
    }
    for hiccup in Hiccup::ALL.repeat(ATTEMPTS) {
        if !rounds.iter().any(|round| round.fault == Fault::Hiccup(hiccup) && round.calm.is_some()) {
            rounds.push(round(site, &mut fleet, hiccup, &proxy_pauses).await);
        }
    }
    History { length: started.elapsed(), events: fleet.finish().await, rounds }
}

/// The first time, this fills the cache.
async fn restock(fleet: &mut Fleet) {
    fleet.recover().await;
    fleet.ask_one(0, "restock").await;
}

async fn round(site: &Site, fleet: &mut Fleet, hiccup: Hiccup, proxy_pauses: &Receiver<Event>) -> Round {
    let struck = now();
    let fault = Fault::Hiccup(hiccup);
    fault.inject(site, fleet).await;
    let disturbed = Span::since(struck);
    sleep(GRACE).await;
    let recovered = now();
    sleep(WINDOW).await;
    let calm = Span::since(recovered);

    // Otherwise the next fault would excuse a call that this one has left waiting.
    fleet.until(|sample| sample.oldest_call.is_none_or(|start| start > calm.end)).await;
    fleet.ask_one(0, "audit").await;
    restock(fleet).await;
    let survivor = fleet.sample().await[0];
    fleet.events.extend(proxy_pauses.try_iter());
    let with_earlier_grace = Span::since(struck - GRACE.as_micros() as Micros);
    let is_judged = pauses::longest(&fleet.events, with_earlier_grace) <= LONGEST_PAUSE;
    Round { fault, may_lose_writes: false, disturbed, calm: is_judged.then_some(calm), survivor }
}
