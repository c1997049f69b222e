//! Faults in which Redis keeps its data and its primaries.

use std::time::Duration;

use testkit::Links;
use tokio::time::sleep;

use crate::site::{Site, Topology};

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
/// Sentinels and cluster nodes replace a primary that is silent for two seconds.
const LONGEST_WITHOUT_FAILOVER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hiccup {
    /// The round that the others are compared with.
    None,
    /// Nothing passes, and then all of it arrives.
    Stall,
    /// Redis runs the commands, but their replies are late.
    StallReplies,
    /// Connections close, and new ones are refused.
    Cut,
    /// Only the subscriptions close, over and over.
    CutSubscriptions,
    /// A primary's process stops, as in a slow command.
    Freeze,
}

impl Hiccup {
    pub const ALL: [Self; 6] =
        [Self::None, Self::Stall, Self::Cut, Self::StallReplies, Self::CutSubscriptions, Self::Freeze];

    /// Strikes one primary or every server, and returns when Redis is back.
    pub async fn strike(self, site: &Site) {
        let primary = site.any_primary();
        let proxies = if fastrand::bool() { site.proxies.all() } else { vec![site.proxies.of(primary)] };
        let length = length_up_to(LONGEST);
        match self {
            Self::None => {}
            Self::Stall | Self::StallReplies => {
                let mut holds: Vec<_> = proxies.iter().map(|proxy| proxy.hold_replies(Links::All)).collect();
                if self == Self::Stall {
                    holds.extend(proxies.iter().map(|proxy| proxy.hold_requests(Links::All)));
                }
                sleep(length).await;
            }
            Self::Cut => {
                for proxy in &proxies {
                    proxy.refuse_connections(true);
                    proxy.cut(Links::All);
                }
                sleep(length).await;
                proxies.iter().for_each(|proxy| proxy.refuse_connections(false));
            }
            Self::CutSubscriptions => {
                for _ in 0..length.div_duration_f64(SHORTEST) as u32 {
                    proxies.iter().for_each(|proxy| proxy.cut(Links::Subscribers));
                    sleep(SHORTEST).await;
                }
            }
            Self::Freeze => {
                let is_alone = matches!(site.topology, Topology::Standalone(_));
                primary.freeze();
                sleep(if is_alone { length } else { length_up_to(LONGEST_WITHOUT_FAILOVER) }).await;
                primary.thaw();
            }
        }
    }
}

/// Each doubling of the length is as likely as any other.
fn length_up_to(longest: Duration) -> Duration {
    SHORTEST.mul_f64(longest.div_duration_f64(SHORTEST).powf(fastrand::f64()))
}
