//! Each partition's present rate. A week's history would take days to show that a key has turned
//! hot.

use rustc_hash::FxHashMap;

use crate::base::Uuid;
use crate::planner::history::WindowIngress;

/// Rates in bytes a second, by topic id and partition index. Idle topics are left out.
type Rates = FxHashMap<Uuid, Vec<f64>>;

/// The rates in the last window, and in the one before it.
#[derive(Default)]
pub struct RecentRates {
    last: Rates,
    before: Rates,
}

impl RecentRates {
    /// Adds the intakes of a window that lasted `millis`.
    pub fn add(&mut self, intakes: &[(Uuid, WindowIngress)], millis: u64) {
        let rate = |bytes: &u64| *bytes as f64 * 1e3 / millis.max(1) as f64;
        let busy = intakes.iter().filter(|(_, intake)| intake.records > 0);
        let rates = busy.map(|(id, intake)| (*id, intake.bytes.iter().map(rate).collect()));
        self.before = std::mem::replace(&mut self.last, rates.collect());
    }

    /// Each partition's lower rate of the last two windows, so that one burst does not pass for a
    /// rate.
    pub fn present(&self) -> Rates {
        let lower = |(id, last): (&Uuid, &Vec<f64>)| {
            let pairs = last.iter().zip(self.before.get(id)?);
            Some((*id, pairs.map(|(last, before)| last.min(*before)).collect()))
        };
        self.last.iter().filter_map(lower).collect()
    }
}
