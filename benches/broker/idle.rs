//! What an empty daemon costs.

use std::path::Path;
use std::time::Duration;

use crate::daemon::Daemon;
use crate::{Result, TURNS, print_spread};

pub fn run(scratch: &Path) -> Result<()> {
    let turns = (0..TURNS).map(|_| {
        let daemon = Daemon::start(scratch, &[])?;
        std::thread::sleep(Duration::from_millis(500));
        let resident = daemon.process().status_bytes("VmRSS")?;
        Ok([daemon.start_up.as_secs_f64() * 1e3, resident as f64 / 1e6])
    });
    print_spread(["ready after, ms", "resident, MB"], &turns.collect::<Result<Vec<_>>>()?);
    Ok(())
}
