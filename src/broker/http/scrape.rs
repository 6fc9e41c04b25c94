//! The page of `/metrics`: its parts in order, and how far one response has come through them.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;

use super::body::{PIECE_BYTES, Piece, PieceMaker};
use super::figures::{Figures, LatestFigures};
use super::gzip::Gzip;
use super::page::{Page, Place, Progress};
use super::{PageSources, broker, clients, groups, limits, partitions, planner, requests};
use super::{security, transactions};

/// The page's text shrinks by more than this when it is compressed.
const COMPRESSION_RATIO: usize = 8;

enum Part {
    /// A few families whose size does not follow the number of topics or groups.
    Fixed(fn(&mut Page, &PageSources, &Figures)),
    Topics(partitions::Column),
    RecommendedPartitions,
    Groups(groups::Column),
}

const FIXED: [Part; 8] = [
    Part::Fixed(|page, sources, figures| broker::add_to(page, sources, figures.space.as_ref())),
    Part::Fixed(|page, sources, _| requests::add_to(page, sources)),
    Part::Fixed(|page, sources, _| security::add_to(page, sources)),
    Part::Fixed(|page, sources, figures| limits::add_to(page, sources, figures.coordinators)),
    Part::Fixed(|page, _, figures| clients::add_to(page, &figures.clients)),
    Part::Fixed(|page, sources, _| transactions::add_to(page, sources)),
    Part::Fixed(|page, _, figures| groups::add_unavailable(page, figures.unanswered)),
    Part::Fixed(|page, _, _| {
        let process = ProcessCollector::for_self().collect();
        page.add_text(&TextEncoder::new().encode_to_string(&process).unwrap_or_default());
    }),
];

/// One response. Between pieces it keeps nothing of its own but its place.
pub struct Scrape {
    sources: PageSources,
    figures: Arc<LatestFigures>,
    /// The parts that are not complete. The first goes on at `place`.
    parts: VecDeque<Part>,
    place: Place,
    page: Page,
    gzip: Option<Gzip>,
}

impl Scrape {
    pub fn new(sources: PageSources, figures: Arc<LatestFigures>, is_compressed: bool) -> Self {
        let mut parts = VecDeque::from(FIXED);
        parts.extend(partitions::columns(sources.config).map(Part::Topics));
        parts.push_back(Part::RecommendedPartitions);
        parts.extend(groups::columns(sources.config).map(Part::Groups));
        let page = Page::new(PIECE_BYTES * if is_compressed { COMPRESSION_RATIO } else { 1 });
        let gzip = is_compressed.then(Gzip::default);
        Self { sources, figures, parts, place: Place::default(), page, gzip }
    }
}

impl PieceMaker for Scrape {
    fn next_piece(&mut self) -> Piece {
        let figures = self.figures.get();
        while let Some(part) = self.parts.front().filter(|_| !self.page.is_full()) {
            match part.add_to(&mut self.page, &self.sources, &figures, &self.place) {
                Break(place) => self.place = place,
                Continue(()) => {
                    self.parts.pop_front();
                    self.place = Place::default();
                }
            }
        }
        let is_last = self.parts.is_empty();
        let text = self.page.take_piece();
        let compressed = self.gzip.as_mut().map(|gzip| gzip.compress(&text, is_last));
        Piece { bytes: compressed.unwrap_or(text), is_last }
    }
}

impl Part {
    fn add_to(
        &self,
        page: &mut Page,
        sources: &PageSources,
        figures: &Figures,
        from: &Place,
    ) -> Progress {
        let PageSources { catalog, config, .. } = sources;
        match self {
            Self::Fixed(add_to) => {
                add_to(page, sources, figures);
                Continue(())
            }
            Self::Topics(column) => partitions::add_to(page, catalog, *config, *column, from),
            Self::RecommendedPartitions => {
                planner::add_to(page, catalog, &figures.observations, &figures.needs, from)
            }
            Self::Groups(column) => groups::add_to(page, &figures.groups, *config, *column, from),
        }
    }
}
