//! Many partitions that are hardly used.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::{Result, partitions, session};

pub const CASES: &[Case] = &[("idle-partitions", idle_partitions)];

const PARTITIONS: usize = 100_000;
const TOPIC: &str = partitions::TOPIC;
/// The topic of a client that goes on writing while the others are created and deleted.
const BYSTANDER: &str = "bystander";
const MIB: f64 = (1 << 20) as f64;
/// A daemon has finished its background work if it uses less of a CPU than this.
const SETTLED_CPU_SHARE: f64 = 0.03;

fn idle_partitions(setup: &Setup<'_>) -> Result<()> {
    let count = setup.size(PARTITIONS) as i32;
    let idle_period = Duration::from_millis(setup.size(10_000) as u64);
    let runtime = session::runtime()?;
    let mut daemon = Daemon::start(setup.scratch, &[])?;
    let create = async |daemon: &Daemon, topic, count| {
        session::create(&mut session::connect(&daemon.address).await?, topic, count, &[]).await
    };
    let write_to_each = async |daemon: &Daemon| {
        partitions::write_to(&mut session::connect(&daemon.address).await?, count).await
    };
    println!("{count} partitions with a record in each");
    runtime.block_on(create(&daemon, BYSTANDER, 1))?;
    let id = runtime.block_on(beside_a_client(&daemon, "created and written", async {
        let id = create(&daemon, TOPIC, count).await?;
        write_to_each(&daemon).await.map(|()| id)
    }))?;

    for (signal, how) in [(Signal::TERM, "stopped"), (Signal::KILL, "killed")] {
        if !setup.is_quick {
            await_rest(&daemon)?;
        }
        let share = cpu_share(&daemon, idle_period)?;
        let [resident, peak] = ["VmRSS", "VmHWM"].map(|field| daemon.process().status_bytes(field));
        println!(
            "idle: {:.2}% of a CPU, {:.0} MiB resident, {:.0} MiB at most so far",
            share * 100.0,
            resident? as f64 / MIB,
            peak? as f64 / MIB,
        );
        restart(&mut daemon, signal, &format!("{how} when idle"))?;
    }
    for (signal, how) in [(Signal::TERM, "stopped"), (Signal::KILL, "killed")] {
        runtime.block_on(beside_a_client(&daemon, "written again", write_to_each(&daemon)))?;
        restart(&mut daemon, signal, &format!("{how} at once"))?;
    }
    let ends = runtime.block_on(async {
        session::ends(&mut session::connect(&daemon.address).await?, TOPIC, count).await
    })?;
    if ends.iter().any(|end| *end != 3) {
        return Err("a record was lost".into());
    }
    runtime.block_on(beside_a_client(&daemon, "deleted", session::delete(&daemon.address, id)))?;
    daemon.await_deletions()
}

/// Times `work`, and the slowest append of another client meanwhile.
async fn beside_a_client<T>(
    daemon: &Daemon,
    what: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut connection = session::connect(&daemon.address).await?;
    let batch = session::batch(&[None], 100);
    let mut slowest = Duration::ZERO;
    let appending = async {
        loop {
            let sent = Instant::now();
            if let Err(error) = session::produce(&mut connection, BYSTANDER, 0..1, &batch).await {
                return error;
            }
            slowest = slowest.max(sent.elapsed());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let cpu_before = daemon.process().cpu_time()?;
    let started = Instant::now();
    let outcome = tokio::select! {
        outcome = work => outcome?,
        error = appending => return Err(error),
    };
    println!(
        "{what} in {:.2} s, with {:.2} s of CPU; another client's slowest append took {} ms",
        started.elapsed().as_secs_f64(),
        (daemon.process().cpu_time()? - cpu_before).as_secs_f64(),
        slowest.as_millis(),
    );
    Ok(outcome)
}

fn restart(daemon: &mut Daemon, signal: Signal, what: &str) -> Result<()> {
    let signalled = Instant::now();
    let started = daemon.restart(signal)?;
    println!(
        "{what}: {:.2} s to stop, {:.2} s to start, with {:.2} s of CPU",
        (started - signalled).as_secs_f64(),
        daemon.start_up.as_secs_f64(),
        daemon.process().cpu_time()?.as_secs_f64(),
    );
    Ok(())
}

/// Waits until the partitions have come to rest, or have all been checked after a start.
fn await_rest(daemon: &Daemon) -> Result<()> {
    let started = Instant::now();
    std::thread::sleep(partitions::SETTLE);
    while cpu_share(daemon, Duration::from_secs(2))? > SETTLED_CPU_SHARE {
        if started.elapsed() > crate::TIMEOUT {
            return Err("the daemon never became idle".into());
        }
    }
    Ok(())
}

fn cpu_share(daemon: &Daemon, period: Duration) -> Result<f64> {
    let before = daemon.process().cpu_time()?;
    std::thread::sleep(period);
    Ok((daemon.process().cpu_time()? - before).div_duration_f64(period))
}
