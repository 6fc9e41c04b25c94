//! Saturating writes beside `fio`, and the idle daemon.

use std::path::Path;
use std::time::Duration;

use crate::daemon::Daemon;
use crate::load::{self, Workload};
use crate::{Measured, Result, TURNS, fio, median, range};

const BULK: Workload =
    Workload { connections: 4, partitions: 16, batches_per_request: 1, records_per_batch: 250 };
const KEYED: Workload =
    Workload { connections: 50, partitions: 288, batches_per_request: 16, records_per_batch: 1 };

pub fn run(scratch: &Path, turn: Duration) -> Result<()> {
    let on_daemon = |workload: Workload| load::run(&Daemon::start(scratch, &[])?, workload, turn);
    let cases: [(&str, &dyn Fn() -> Result<Measured>); 4] = [
        ("fio: 1 MiB direct writes, 8 deep", &|| fio::sequential(scratch, turn)),
        ("fio: 4 KiB synced overwrites", &|| fio::synced(scratch, turn)),
        ("sapwood: 250 KiB batches, 16 partitions", &|| on_daemon(BULK)),
        ("sapwood: 1 KiB batches, 288 partitions", &|| on_daemon(KEYED)),
    ];
    let mut turns = cases.map(|_| Vec::new());
    for _ in 0..TURNS {
        for ((_, case), measured) in cases.iter().zip(&mut turns) {
            measured.push(case()?);
        }
    }

    println!("{:<42}{:>8}{:>14}{:>8}{:>9}{:>9}", "", "MB/s", "range", "of fio", "p50 ms", "p99 ms");
    for ((name, _), measured) in cases.iter().zip(&turns) {
        let rates = || measured.iter().map(|it| it.megabytes_per_second);
        let range = range(rates(), 0);
        let share =
            median(rates().zip(&turns[0]).map(|(rate, fio)| rate / fio.megabytes_per_second));
        let (p50, p99) = (
            median(measured.iter().map(|it| it.p50_ms)),
            median(measured.iter().map(|it| it.p99_ms)),
        );
        println!("{name:<42}{:>8.0}{range:>14}{share:>8.2}{p50:>9.2}{p99:>9.2}", median(rates()));
    }

    let idle = (0..TURNS).map(|_| {
        let daemon = Daemon::start(scratch, &[])?;
        std::thread::sleep(Duration::from_millis(500));
        Ok((daemon.start_up.as_secs_f64() * 1e3, daemon.status_bytes("VmRSS")? as f64 / 1e6))
    });
    let idle = idle.collect::<Result<Vec<_>>>()?;
    let (start_up, resident) =
        (median(idle.iter().map(|it| it.0)), median(idle.iter().map(|it| it.1)));
    println!("\nsapwood, idle: ready in {start_up:.0} ms, {resident:.1} MB resident");
    Ok(())
}
