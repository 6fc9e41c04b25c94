//! `sapwood doctor`.

use tokio::task::LocalSet;

use super::report::{Cell, Field, Format, field, print};
use super::settings::Settings;
use super::{Failure, Result};
use crate::base::config::BrokerConfig;
use crate::tools::doctor::{self, Finding, Verdict};

/// Check that this host can run the broker well, and say what to change
///
/// Give it the same settings as `serve`, and run it as the same user. It writes one small file in
/// the data directory, and removes it. Exits 1 if the broker could not serve, or would lose data.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let mut warnings = Vec::new();
        let config = BrokerConfig::check(&self.settings.gather()?, &mut warnings)?;
        let findings = LocalSet::new().run_until(doctor::examine(&config, warnings)).await;
        if self.format.is_json() {
            self.format.print(|report| report.table("checks", &findings, row))?;
        } else {
            print(findings.iter().map(lines).collect::<String>())?;
        }
        let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Fail);
        let message = |finding: &Finding| format!("the {} check has failed", finding.check);
        Failure::of_each(failed.map(message).collect())
    }
}

fn row(Finding { check, verdict, found, remedy }: &Finding) -> [Field<'_>; 4] {
    [
        field("check", *check),
        field("verdict", verdict.name()),
        field("found", &**found),
        field("remedy", remedy.as_deref()),
    ]
}

fn lines(Finding { check, verdict, found, remedy }: &Finding) -> String {
    let remedy = remedy.as_deref().map(|text| format!("{:22}remedy: {}\n", "", Cell::from(text)));
    let found = Cell::from(&**found);
    format!("{:6}{check:16}{found}\n{}", verdict.name(), remedy.unwrap_or_default())
}
