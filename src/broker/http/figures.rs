//! What a scrape has to ask for, since it is not in a counter: lag, the busiest clients, free space.
//!
//! All scrapes that are under way share one set of figures. Each waits for a set that was gathered
//! after it arrived, and those that wait together get the same one. Each piece of a page is then
//! made from the newest set, so a scraper that is slow or never reads keeps no older set alive.

use std::cell::RefCell;
use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::PageSources;
use super::clients::{ClientMetrics, ClientTotals};
use super::group_figures::PackedGroups;
use super::lag::{self, Detail, Explainer, Reports};
use super::limits::Occupancies;
use super::planner::TopicNeeds;
use crate::base::worker::Worker;
use crate::broker::observer::Observations;
use crate::broker::shard::Inboxes;
use crate::disk::Space;

/// The memory of an offset while its lag is being measured and explained.
const MEASURED_OFFSET_BYTES: usize = 400;

/// Whatever a stuck disk or shard has not answered in time is missing.
pub struct Figures {
    pub groups: PackedGroups,
    /// How many coordinators did not answer.
    pub unanswered: usize,
    pub needs: TopicNeeds,
    pub observations: Arc<Observations>,
    pub clients: ClientTotals,
    pub coordinators: Option<Occupancies>,
    pub space: Option<Space>,
}

/// The newest figures. They are dropped when the last scrape that is under way ends.
#[derive(Default)]
pub struct LatestFigures(std::sync::Mutex<Option<(Instant, Arc<Figures>)>>);

/// Gathers one set of figures at a time.
#[derive(Default)]
pub struct Gatherer {
    clients: ClientMetrics,
    latest: RefCell<Weak<LatestFigures>>,
    turn: Mutex<()>,
}

impl LatestFigures {
    pub fn get(&self) -> Arc<Figures> {
        self.lock().as_ref().expect("a scrape begins with figures").1.clone()
    }

    /// The figures, and when their gathering began.
    fn lock(&self) -> MutexGuard<'_, Option<(Instant, Arc<Figures>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gatherer {
    /// Returns once there are figures that are newer than this call, or `None` if there are no
    /// `sources`. Those are taken only when the gathering begins, since others may have arrived by
    /// then who expect a newer catalog.
    pub async fn refresh(
        &self,
        sources: &RefCell<Option<PageSources>>,
        worker: &Worker,
    ) -> Option<Arc<LatestFigures>> {
        let arrived = Instant::now();
        let latest = self.latest.borrow().upgrade().unwrap_or_default();
        self.latest.replace(Arc::downgrade(&latest));
        let _turn = self.turn.lock().await;
        if latest.lock().as_ref().is_none_or(|(began, _)| *began <= arrived) {
            let began = Instant::now();
            let sources = sources.borrow().clone()?;
            let figures = Arc::new(self.gather(&sources, worker).await);
            let _older = latest.lock().replace((began, figures));
        }
        Some(latest)
    }

    async fn gather(&self, sources: &PageSources, worker: &Worker) -> Figures {
        let groups = async {
            let observations = sources.observations().await.unwrap_or_default();
            (gather_groups(sources, &observations, worker).await, observations)
        };
        let (((groups, needs, unanswered), observations), clients, coordinators, space) = tokio::join!(
            groups,
            self.clients.collect(&sources.inboxes),
            Occupancies::gather(&sources.inboxes),
            timeout(Inboxes::GATHER_TIMEOUT, Space::of(sources.data_dir.clone())),
        );
        let space = space.ok().and_then(Result::ok);
        Figures { groups, unanswered, needs, observations, clients, coordinators, space }
    }
}

/// Returns the groups' figures, what they need of their topics, and how many coordinators did not
/// answer.
async fn gather_groups(
    sources: &PageSources,
    observations: &Arc<Observations>,
    worker: &Worker,
) -> (PackedGroups, TopicNeeds, usize) {
    let catalog = &sources.catalog;
    let inboxes = &sources.inboxes.without_stuck(Inboxes::GATHER_TIMEOUT).await;
    let mut groups = PackedGroups::new(sources.budget().charge(0));
    let mut needs = TopicNeeds::default();
    let mut reports = Reports::start(inboxes, catalog, false).await;
    let mut explainer = Explainer::new(inboxes, catalog);
    while let Some(piece) = reports.next().await {
        let offsets: usize = piece.iter().map(|report| report.offsets.len()).sum();
        let _charge = sources.budget().charge(offsets * MEASURED_OFFSET_BYTES);
        let lags = lag::measure(inboxes, catalog, piece, Detail::Metrics).await;
        let findings = explainer.explain(&lags).await;
        let catalog = catalog.clone();
        let observations = observations.clone();
        let packing = worker.execute(move || {
            for (group, findings) in lags.iter().zip(findings) {
                groups.add(group, &findings, &needs.add(&catalog, &observations, group));
            }
            (groups, needs)
        });
        (groups, needs) = packing.await;
    }
    let sorting = worker.execute(move || {
        groups.sort();
        groups
    });
    (sorting.await, needs, reports.unanswered)
}
