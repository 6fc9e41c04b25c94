//! `sapwood completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, Result, report};

/// Print a script that completes sapwood's commands in a shell
///
/// For example, in ~/.bashrc: source <(sapwood completions bash)
#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The script goes into memory first, because the generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "sapwood", &mut script);
        report::print(script)
    }
}
