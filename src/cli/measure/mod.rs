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
use super::{Failure, report};
use crate::tools::measure::{
    Experiment, Load, Meter, Outcome, Scratch, Settings, Step, check_reachable,
};

impl Measure {
    pub async fn run(self) -> Result<(), Failure> {
        let (experiment, common) = self.experiment()?;
        let settings = common.settings()?;
        let plot = common.plot.as_deref().map(PlotFile::check).transpose()?;
        check_reachable(&settings.cluster).await?;
        report::note(text::forecast(&experiment, &settings));

        let mut outcome =
            Outcome { settings: &settings, experiment: &experiment, steps: Vec::new() };
        let finished = run_steps(&mut outcome).await;
        // The steps before a failure may have taken half an hour.
        if outcome.steps.is_empty() {
            return finished;
        }
        let plotted = plot.map_or(Ok(()), |it| it.write(&outcome));
        let printed = match common.format.is_json() {
            true => report::print_json(&json::of(&outcome)),
            false => text::of(&outcome).and_then(report::print),
        };
        let chosen = outcome.chosen().map(drop).ok_or_else(|| no_result(&experiment));
        finished.and(plotted).and(printed).and(chosen)
    }
}

async fn run_steps(outcome: &mut Outcome<'_>) -> Result<(), Failure> {
    let (loads, mut signals) = (outcome.experiment.loads(), StopSignals::catch_all()?);
    let progress = Progress::new(loads.len(), outcome.settings);
    for (index, load) in loads.into_iter().enumerate() {
        let (meter, mut topic) = (Meter::new(outcome.settings), Scratch::new(outcome.settings));
        let measuring = async {
            let measured =
                measure(load, outcome.settings, &mut topic, (&meter, &mut signals)).await;
            let failure = measured.map(|step| outcome.steps.push(step)).err();
            match remove(&topic, outcome.settings, &mut signals).await {
                Ok(()) => failure.map_or(Ok(()), Err),
                Err(left) => Err(left.after(failure)),
            }
        };
        progress.follow(index, &meter, measuring).await?;
    }
    Ok(())
}

async fn measure(
    load: Load,
    settings: &Settings,
    topic: &mut Scratch<'_>,
    (meter, signals): (&Meter, &mut StopSignals),
) -> Result<Step, Failure> {
    // Were this cut short, the topic might be made after its deletion.
    signals.outlast(topic.create(load.partitions)).await.ok_or_else(interrupted)??;
    tokio::select! {
        biased;
        () = signals.received() => Err(interrupted()),
        ran = load.run(settings, &topic.name, meter) => Ok(ran.map(|()| Step::new(load, meter, settings))?),
    }
}

async fn remove(
    topic: &Scratch<'_>,
    settings: &Settings,
    signals: &mut StopSignals,
) -> Result<(), Failure> {
    let why = match signals.outlast(topic.remove()).await {
        Some(Ok(())) => return Ok(()),
        Some(Err(error)) => error.to_string(),
        None => "interrupted again".into(),
    };
    let (name, broker) = (&topic.name, &settings.cluster.bootstrap[0]);
    Err(Failure::new(format!(
        "{why}. Topic {name} may be left; remove it with `sapwood topic delete {name} --bootstrap {broker}`"
    )))
}

fn interrupted() -> Failure {
    Failure::new("interrupted")
}

fn no_result(experiment: &Experiment) -> Failure {
    Failure::new(match experiment {
        Experiment::Ingress { .. } => {
            "no step was both stable and within --max-latency; try a longer --window, or a smaller --batch-size"
        }
        _ => "no step passed; try a longer --window, or a quieter broker",
    })
}
