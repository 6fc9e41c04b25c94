//! `sapwood man`.

use std::io::{self, Write};

use clap::CommandFactory;

use super::{Arguments, Failure, Result, report};

const EXIT_STATUS: &str = ".SH \"EXIT STATUS\"\n0 on success, 1 on failure and 2 on bad usage.\n";

/// Print the man page, which covers every command
///
/// To read it: sapwood man | man -l -
#[derive(clap::Args)]
pub struct Man {}

impl Man {
    pub fn run(self) -> Result<()> {
        report::print(page().map_err(Failure::new)?)
    }
}

/// Builds one page for all commands. The generator's own would refer to a page for each command,
/// which nobody has installed.
fn page() -> io::Result<Vec<u8>> {
    let mut sapwood = Arguments::command().disable_help_subcommand(true);
    sapwood.build();
    let man = clap_mangen::Man::new(sapwood.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    sapwood.get_subcommands().try_for_each(|command| describe(command, &mut page))?;
    page.write_all(EXIT_STATUS.as_bytes())?;
    Ok(page)
}

/// Adds a subsection for `command`, or for each of its subcommands.
fn describe(command: &clap::Command, page: &mut Vec<u8>) -> io::Result<()> {
    if command.has_subcommands() {
        return command.get_subcommands().try_for_each(|command| describe(command, page));
    }
    let man = clap_mangen::Man::new(command.clone());
    let mut sections = Vec::new();
    man.render_synopsis_section(&mut sections)?;
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;
    writeln!(page, ".SS \"{}\"", command.get_bin_name().unwrap_or(command.get_name()))?;
    for line in String::from_utf8_lossy(&sections).lines() {
        // The command's sections become paragraphs of its subsection.
        writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    Ok(())
}
