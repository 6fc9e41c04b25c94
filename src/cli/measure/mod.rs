//! `sapwood measure`.

mod flags;
mod json;
mod plot;
mod progress;
mod text;

pub use self::flags::Measure;
use self::plot::PlotFile;
use self::progress::Progress;
use super::signals::StopSignals;
use super::{Failure, Result, report};
use crate::tools::measure::{
    Experiment, Meter, Outcome, ScratchTopic, Settings, Step, check_reachable,
};

impl Measure {
    pub async fn run(self) -> Result<()> {
        let (experiment, common) = self.experiment()?;
        let settings = common.settings()?;
        let plot = common.plot.as_deref().map(PlotFile::check).transpose()?;
        check_reachable(&settings.cluster).await?;
        report::note(text::forecast(&experiment, &settings));

        let mut outcome =
            Outcome { settings: &settings, experiment: &experiment, steps: Vec::new() };
        let finished = run_steps(&mut outcome).await;
        // After a failure the finished steps are still reported, since they may have taken half an
        // hour.
        if outcome.steps.is_empty() {
            return finished;
        }
        let plotted = plot.map_or(Ok(()), |plot| plot.write(&outcome));
        let printed = if common.format.is_json() {
            report::print_json(&json::of(&outcome))
        } else {
            text::of(&outcome).and_then(report::print)
        };
        let chosen = outcome.chosen().map(drop).ok_or_else(|| no_result(&outcome));
        finished.and(plotted).and(printed).and(chosen)
    }
}

/// Runs each step on a topic of its own, and adds it to `outcome`. The topic is deleted even after
/// a failure or a signal.
async fn run_steps(outcome: &mut Outcome<'_>) -> Result<()> {
    let settings = outcome.settings;
    let loads = outcome.experiment.loads();
    let mut signals = StopSignals::catch_all()?;
    let progress = Progress::new(loads.len(), settings);
    for (index, load) in loads.into_iter().enumerate() {
        let meter = Meter::new(settings);
        let mut topic = ScratchTopic::new(settings);
        let measuring = async {
            let measured = async {
                // If this were cut short, the topic might be created after its deletion.
                signals.outlast(topic.create(load.partitions)).await.ok_or_else(interrupted)??;
                tokio::select! {
                    biased;
                    () = signals.received() => Err(interrupted()),
                    ran = load.run(settings, &topic.name, &meter) => Ok(ran?),
                }
            };
            let measured =
                measured.await.map(|()| outcome.steps.push(Step::new(load, &meter, settings)));
            match remove(&topic, settings, &mut signals).await {
                Ok(()) => measured,
                Err(left) => Err(left.after(measured.err())),
            }
        };
        progress.follow(index, &meter, measuring).await?;
    }
    Ok(())
}

/// Deletes a step's topic, or says how to do so by hand.
async fn remove(
    topic: &ScratchTopic<'_>,
    settings: &Settings,
    signals: &mut StopSignals,
) -> Result<()> {
    let why = match signals.outlast(topic.remove()).await {
        Some(Ok(())) => return Ok(()),
        Some(Err(error)) => error.to_string(),
        None => "interrupted again".into(),
    };
    Err(Failure::new(format!(
        "{why}. Topic {0} may be left; remove it with `sapwood topic delete {0} --bootstrap {1}`",
        topic.name, settings.cluster.bootstrap[0]
    )))
}

fn interrupted() -> Failure {
    Failure::new("interrupted")
}

fn no_result(outcome: &Outcome<'_>) -> Failure {
    if outcome.fastest_throttled().is_some() {
        let quota = match outcome.experiment {
            Experiment::Ingress { .. } => "producer_byte_rate",
            _ => "consumer_byte_rate",
        };
        return Failure::new(format!(
            "the broker throttled this client, so the most that a partition sustains was not \
             found; plan with the rate that it did reach, raise its {quota} or request_percentage \
             with `sapwood quota`, or log in as a user without a quota with --command-config"
        ));
    }
    Failure::new(match outcome.experiment {
        Experiment::Ingress { .. } => {
            "no step was both stable and within --max-latency; try a longer --window, or a smaller --batch-size"
        }
        _ => "no step passed; try a longer --window, or a quieter broker",
    })
}
