//! `/metrics`. A scrape first gathers what is not in a counter, such as lag and free space. It then
//! writes the page on a thread of low priority, where it delays no client.

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use tokio::time::timeout;

use super::clients::{self, ClientMetrics};
use super::lag::{self, Detail};
use super::page::Page;
use super::{HttpError, in_the_background};
use super::{PageSources, broker, groups, partitions, planner, requests, security, transactions};
use crate::broker::shard::Inboxes;
use crate::disk::Space;

impl PageSources {
    /// Makes the page of metrics. Whatever a stuck disk or shard has not answered in time is left
    /// out.
    pub async fn scrape(self, clients: &ClientMetrics, gzip: bool) -> Result<Vec<u8>, HttpError> {
        let lag = async {
            let report = lag::gather(&self.inboxes, &self.catalog, Detail::Metrics).await;
            (lag::explain(&self.inboxes, &self.catalog, &report.groups).await.findings, report)
        };
        let ((findings, report), totals, space, observations) = tokio::join!(
            lag,
            clients.collect(&self.inboxes),
            timeout(Inboxes::GATHER_TIMEOUT, Space::of(self.data_dir.clone())),
            self.observations()
        );
        let observations = observations.unwrap_or_default();
        let make = move || {
            let mut page = Page::new(gzip);
            broker::add_to(&mut page, &self, space.ok().and_then(Result::ok));
            requests::add_to(&mut page, &self);
            security::add_to(&mut page, &self);
            clients::add_to(&mut page, &totals);
            transactions::add_to(&mut page, &self);
            let process = ProcessCollector::for_self().collect();
            page.add_text(&TextEncoder::new().encode_to_string(&process).unwrap_or_default());
            partitions::add_to(&mut page, &self.catalog, self.config);
            planner::add_to(&mut page, &self.catalog, &report, &observations);
            groups::add_to(
                &mut page,
                &self.catalog,
                &report,
                &findings,
                &observations,
                self.config,
            );
            page.finish()
        };
        in_the_background(make).await
    }
}
