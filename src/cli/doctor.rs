//! `sapwood doctor`.

use std::path::Path;

use tokio::task::LocalSet;

use super::report::{Cell, Field, Format, field, print};
use super::settings::{Settings, environment};
use super::{Failure, Result};
use crate::base::config::BrokerConfig;
use crate::tools::doctor::systemd::{PACKAGED_UNIT, Unit};
use crate::tools::doctor::{self, Finding, Report, Verdict};

/// Check that this host can run the broker well, and say what to change
///
/// Give it the same settings as `serve`, and run it as the same user. If the systemd unit `sapwood`
/// serves that file, the checks see what the unit will see, and as root they run inside its sandbox.
/// It writes one small file in the data directory, and removes it. Exits 1 if the broker could not
/// serve, or would lose data.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    settings: Settings,
    /// Check as this systemd unit runs the broker, with its settings unless others are given
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// Check as this user and shell, even if the unit `sapwood` serves the file
    #[arg(long, conflicts_with = "unit")]
    no_unit: bool,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let Report { checks: findings, is_usage } = match self.find_unit()? {
            Some((unit, its_settings)) => {
                let settings = self.settings.with_absolute_file().over(its_settings);
                examine_as(&unit, &settings).await?
            }
            None => examine(&self.settings, environment(), None).await,
        };
        if self.format.is_json() {
            self.format.print(|report| report.table("checks", &findings, row))?;
        } else {
            print(findings.iter().map(lines).collect::<String>())?;
        }
        let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Fail);
        let mut messages =
            Vec::from_iter(failed.map(|finding| format!("the {} check has failed", finding.check)));
        messages.dedup();
        if is_usage { Err(Failure::usage(messages.join("; "))) } else { Failure::of_each(messages) }
    }

    /// The unit that `--unit` names, or else the packaged one if it serves the given file, with the
    /// settings on its command line.
    fn find_unit(&self) -> Result<Option<(Unit, Settings)>> {
        if let Some(name) = &self.unit {
            let unit = Unit::load(name).map_err(Failure::usage)?;
            let settings = settings_of(&unit)?;
            return Ok(Some((unit, settings)));
        }
        let Some(file) = self.settings.file().filter(|_| !self.no_unit) else { return Ok(None) };
        let Ok(unit) = Unit::load(PACKAGED_UNIT) else { return Ok(None) };
        let is_the_file = |word: &String| is_same_file(file, &unit.working_dir().join(word));
        if !unit.arguments.iter().any(is_the_file) {
            return Ok(None);
        }
        let settings = settings_of(&unit)?;
        Ok(Some((unit, settings)))
    }
}

fn settings_of(unit: &Unit) -> Result<Settings> {
    Settings::parse(&unit.arguments).map_err(|error| {
        let error = error.to_string();
        let why = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Failure::new(format!("`serve` refuses the ExecStart= of {}: {why}", unit.name()))
    })
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Makes the checks as nearly as this user can in the way that `unit` runs the broker.
async fn examine_as(unit: &Unit, settings: &Settings) -> Result<Report> {
    let without_sandbox = unit.examine_needed_paths().map(Report::from);
    if let Some(report) = without_sandbox.or_else(|| unit.rerun(&settings.words())) {
        return Ok(report);
    }
    let dir = unit.working_dir();
    std::env::set_current_dir(dir).map_err(|error| {
        Failure::new(format!(
            "cannot enter {dir:?}, the WorkingDirectory= of {}: {error}",
            unit.name()
        ))
    })?;
    Ok(examine(settings, unit.variables().into_iter(), Some(unit)).await)
}

/// Makes the checks in this process.
async fn examine(
    settings: &Settings,
    variables: impl Iterator<Item = (String, String)>,
    unit: Option<&Unit>,
) -> Report {
    let (config, review) = match settings.gather(variables) {
        Ok(config) => BrokerConfig::draft(&config),
        Err(error) => return doctor::unreadable(&error).into(),
    };
    LocalSet::new().run_until(doctor::examine(&config, review, unit)).await
}

fn row(Finding { check, verdict, found, remedy }: &Finding) -> [Field<'_>; 4] {
    [
        field("check", &**check),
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
