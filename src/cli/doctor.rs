//! `sapwood doctor`.

use tokio::task::LocalSet;

use super::Failure;
use super::report::{Cell, Format, field, print};
use super::settings::Settings;
use crate::Error;
use crate::base::config::BrokerConfig;
use crate::tools::doctor::{self, Finding, Verdict};

/// Check that this host can run the broker well, and say what to change
///
/// Give it the settings of `serve`, and run it as the same user. It writes one small file beside
/// the data, and removes it. Exits 1 if the broker could not serve, or would lose data.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub async fn run(self) -> Result<(), Failure> {
        let (config, mut warnings) = (self.settings.gather().map_err(Error::new)?, Vec::new());
        let config = BrokerConfig::check(&config, &mut warnings).map_err(Error::new)?;
        let findings = LocalSet::new().run_until(doctor::examine(&config, warnings)).await;
        match self.format.is_json() {
            true => self.format.print(|report| {
                report.table("checks")?;
                findings.iter().try_for_each(|Finding { check, verdict, found, remedy }| {
                    report.row(&[
                        field("check", *check),
                        field("verdict", verdict.name()),
                        field("found", &**found),
                        field("remedy", remedy.as_deref()),
                    ])
                })
            }),
            false => print(findings.iter().map(lines).collect::<String>()),
        }?;
        let failed = findings.iter().filter(|it| it.verdict == Verdict::Fail);
        Failure::of_each(failed.map(|it| format!("the {} check has failed", it.check)).collect())
    }
}

fn lines(Finding { check, verdict, found, remedy }: &Finding) -> String {
    let remedy = remedy.as_deref().map(|it| format!("{:22}remedy: {}\n", "", Cell::from(it)));
    format!(
        "{:6}{check:16}{}\n{}",
        verdict.name(),
        Cell::from(&**found),
        remedy.unwrap_or_default()
    )
}
