//! The traffic of each user and client, within bounds.
//!
//! Clients choose their own ids, so neither memory nor the number of series may grow with them. A
//! connection counts its own [`Usage`]. Its shard collects that in a [`Tally`], and each scrape
//! moves the tallies into the [`Busiest`] names' counters. Whatever has no counter of its own is
//! counted under the empty name, so every byte is counted once and no counter ever falls.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

/// How many users, and how many clients, have series of their own.
const MAX_SERIES: usize = 100;
/// How many names a shard remembers between two scrapes, besides those of its open connections.
const MAX_TALLIED: usize = 2048;
/// A name's rate is averaged over about this long.
const AVERAGED_OVER: Duration = Duration::from_secs(60);
/// A name takes another's series only if it is this many times as busy, so that two equals do not
/// take turns.
const MARGIN: f64 = 2.0;

/// Who sent a request. The default stands for all clients that have no series of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientName {
    pub user: Arc<str>,
    pub id: Arc<str>,
}

/// What some connections have asked of the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub requests: u64,
    pub throttled: Duration,
}

impl Usage {
    /// One figure to rank by. A request, and a millisecond of throttling, each count as a kilobyte,
    /// so that a client that is busy in any one way is shown.
    fn weight(&self) -> f64 {
        let bytes = self.received_bytes as f64 + self.sent_bytes as f64;
        bytes + 1e3 * self.requests as f64 + 1e6 * self.throttled.as_secs_f64()
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.received_bytes += more.received_bytes;
        self.sent_bytes += more.sent_bytes;
        self.requests += more.requests;
        self.throttled += more.throttled;
    }
}

/// Usage by name that no scrape has collected yet.
#[derive(Default)]
pub struct Tally<Name>(HashMap<Name, Usage>);

impl<Name: Default + Eq + Hash> Tally<Name> {
    pub fn add(&mut self, name: Name, usage: Usage) {
        *self.0.entry(name).or_default() += usage;
        if self.0.len() > MAX_TALLIED {
            self.forget_the_quieter_half();
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, usage)| self.add(name, usage));
    }

    fn forget_the_quieter_half(&mut self) {
        let mut all = Vec::from_iter(self.0.drain());
        all.select_nth_unstable_by(MAX_TALLIED / 2, |a, b| b.1.weight().total_cmp(&a.1.weight()));
        let mut others = Usage::default();
        all.drain(MAX_TALLIED / 2..).for_each(|(_, usage)| others += usage);
        self.0.extend(all);
        *self.0.entry(Name::default()).or_default() += others;
    }
}

/// The counters of the busiest names, and one for all the others.
#[derive(Default)]
pub struct Busiest<Name> {
    named: BTreeMap<Name, Series>,
    others: Usage,
}

struct Series {
    total: Usage,
    /// The recent [`Usage::weight`] for each second.
    rate: f64,
}

impl<Name: Clone + Default + Eq + Hash + Ord> Busiest<Name> {
    /// Counts what has been tallied over the last `elapsed`, which the first call cannot know.
    ///
    /// A name that loses its series takes its total with it. Moving that to the others would count
    /// it twice, and show as a spike in their rate.
    pub fn add(&mut self, Tally(mut tally): Tally<Name>, elapsed: Option<Duration>) {
        let seconds = elapsed.unwrap_or(AVERAGED_OVER).as_secs_f64().max(1e-3);
        let kept = (-seconds / AVERAGED_OVER.as_secs_f64()).exp();
        self.others += tally.remove(&Name::default()).unwrap_or_default();
        // Each series is kept with its latest usage, which goes to the others if it is displaced.
        let mut ranked = Vec::new();
        for (name, Series { total, rate }) in std::mem::take(&mut self.named) {
            let usage = tally.remove(&name).unwrap_or_default();
            let latest = usage.weight() / seconds;
            let rate = kept * rate + (1.0 - kept) * latest;
            ranked.push((MARGIN * rate.max(latest), name, Series { total, rate }, usage));
        }
        for (name, usage) in tally {
            let rate = usage.weight() / seconds;
            ranked.push((rate, name, Series { total: Usage::default(), rate }, usage));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, name, mut series, usage) in ranked {
            if self.named.len() < MAX_SERIES {
                series.total += usage;
                self.named.insert(name, series);
            } else {
                self.others += usage;
            }
        }
    }

    /// Each name's counters, beginning with the empty name's.
    pub fn totals(&self) -> Vec<(Name, Usage)> {
        let named = self.named.iter().map(|(name, series)| (name.clone(), series.total));
        [(Name::default(), self.others)].into_iter().chain(named).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

    fn requests(requests: u64) -> Usage {
        Usage { requests, ..Usage::default() }
    }

    /// Adds the requests of each name, and returns the counters of requests.
    fn scrape(
        busiest: &mut Busiest<u32>,
        traffic: impl IntoIterator<Item = (u32, u64)>,
    ) -> BTreeMap<u32, u64> {
        let mut tally = Tally::default();
        for (name, count) in traffic {
            tally.add(name, requests(count));
            assert!(tally.0.len() <= MAX_TALLIED);
        }
        busiest.add(tally, Some(SCRAPE_INTERVAL));
        busiest.totals().into_iter().map(|(name, usage)| (name, usage.requests)).collect()
    }

    #[test]
    fn the_counters_rise_by_exactly_the_traffic_however_many_names_come_and_go() {
        let mut busiest = Busiest::default();
        let mut before = BTreeMap::new();
        for round in 1..=20 {
            let passing = (0..10_000).map(|at| (round * 10_000 + at, u64::from(1 + at % round)));
            let traffic = Vec::from_iter([(7, 500)].into_iter().chain(passing));
            let now = scrape(&mut busiest, traffic.iter().copied());
            let rise = |(name, total): (&u32, &u64)| total - before.get(name).unwrap_or(&0);
            let sent: u64 = traffic.iter().map(|(_, count)| count).sum();
            assert_eq!(now.iter().map(rise).sum::<u64>(), sent);
            assert_eq!((now.len(), now[&7]), (MAX_SERIES + 1, 500 * u64::from(round)));
            before = now;
        }
    }

    #[test]
    fn equals_keep_their_series_and_a_busier_newcomer_gets_one_at_once() {
        let mut busiest = Busiest::default();
        let equals =
            |round: u32| (1..=300).map(move |name| (name, u64::from(10 + (name + round) % 3)));
        let first = scrape(&mut busiest, equals(0));
        for round in 1..50 {
            assert!(scrape(&mut busiest, equals(round)).keys().eq(first.keys()));
        }
        assert_eq!(scrape(&mut busiest, equals(0).chain([(999, 40)]))[&999], 40);
    }

    #[test]
    fn a_name_that_has_gone_quiet_makes_way() {
        let mut busiest = Busiest::default();
        scrape(&mut busiest, (1..=100).map(|name| (name, 1000)));
        assert!((0..40).any(|_| scrape(&mut busiest, [(999, 1)]).contains_key(&999)));
    }
}
