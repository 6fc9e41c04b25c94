//! Random workloads, kills and power cuts, checked against a plain list of what was sent.
//!
//! `SEEDS=first..last cargo test model` runs other seeds. A failing one replays exactly.

mod crashes;
mod life_cycle;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::rig::Node;
use crate::format::Offset;
use crate::format::batch::{Batch, Producer};

const IN_FLIGHT: usize = 5;

type Verdict = Result<(), String>;

fn ensure(holds: bool, otherwise: &str) -> Verdict {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

fn text(error: impl Display) -> String {
    error.to_string()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// What one partition's producer has sent.
#[derive(Default)]
struct Sent {
    /// An idempotent producer sends again what was not acknowledged. The other kind moves on.
    idempotent: bool,
    batches: Vec<(Offset, Batch)>,
    acknowledged: usize,
    /// No later life may end before an offset that was acknowledged or shown.
    promised: Offset,
}

impl Sent {
    fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |(base, it)| *base + it.header.record_count.into())
    }

    fn producer(&self) -> Producer {
        match self.idempotent {
            true => Producer { id: 1, epoch: 0, base_sequence: self.end().0 as i32 },
            false => Producer::NONE,
        }
    }
}

/// Appends for ever. `invent` makes the batch that comes next.
async fn produce(
    (node, index): (&Node, usize),
    sent: &RefCell<Sent>,
    mut rng: Rng,
    invent: impl Fn(&Sent, &mut Rng) -> Batch,
) -> Verdict {
    let mut in_flight = VecDeque::new();
    loop {
        for _ in in_flight.len()..rng.usize(1..=IN_FLIGHT) {
            let mut sent = sent.borrow_mut();
            let next = sent.acknowledged + in_flight.len();
            if next == sent.batches.len() {
                let invented = (sent.end(), invent(&sent, &mut rng));
                sent.batches.push(invented);
            }
            in_flight.push_back(node.append(index, sent.batches[next].1.clone()));
        }
        if let Some(oldest) = in_flight.pop_front() {
            let appended = oldest.await.map_err(text)?;
            let mut sent = sent.borrow_mut();
            let (base, batch) = &sent.batches[sent.acknowledged];
            ensure(appended.base_offset == *base, "a batch was repeated or reordered")?;
            sent.promised = sent.promised.max(*base + batch.header.record_count.into());
            sent.acknowledged += 1;
        }
        let pause = if rng.u8(..24) == 0 { rng.u64(..2500) } else { rng.u64(..3) };
        sleep(Duration::from_millis(pause)).await;
    }
}

/// Each seed has a runtime of its own, so that it does not depend on those before it.
fn run(simulation: impl Future<Output = Verdict>) -> Verdict {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(simulation)
}

fn for_each_seed(usually: Range<u64>, simulate: impl AsyncFn(u64) -> Verdict) {
    let seeds = std::env::var("SEEDS").map_or(usually, |text| {
        let (first, last) = text.split_once("..").expect("SEEDS is first..last");
        first.parse().unwrap()..last.parse().unwrap()
    });
    for seed in seeds {
        assert_eq!(run(simulate(seed)), Ok(()), "with SEEDS={seed}..{}", seed + 1);
    }
}
