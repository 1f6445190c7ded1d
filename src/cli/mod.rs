//! The command line: results go to standard output, progress and logs to standard error.

mod args;
mod backup;
mod cluster;
mod commands;
mod completions;
mod configs;
mod converge;
mod dashboard;
mod decide;
mod diff;
#[cfg(test)]
mod examples;
mod explain;
mod history;
mod import;
mod init;
mod lint;
mod memory;
mod notify;
mod observe;
mod outcome;
mod output;
mod publishing;
mod rename;
mod render;
mod repository;
mod run;
mod setup;
mod signals;
mod status;
mod wait;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context as _, Result};
use clap::Parser as _;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::{
    commands::Cli,
    outcome::Exit,
    output::{logs, terminal::Terminal},
};

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let terminal = Terminal::new();
    let exit = start(cli, &terminal).unwrap_or_else(|error| {
        let (exit, messages) = outcome::of_error(&error);
        logs::fatal(&messages, &terminal);
        exit
    });
    ExitCode::from(exit as u8)
}

fn start(cli: Cli, terminal: &Terminal) -> Result<Exit> {
    logs::install(cli.verbose, cli.log_format, terminal)?;
    allow_many_connections();
    let runtime = memory::runtime().context("cannot start")?;
    let result = runtime.block_on(cli.command.run(terminal));
    // Dropping the tasks ends child processes and removes their files. A read of standard input may never return.
    runtime.shutdown_timeout(Duration::from_millis(300));
    result
}

/// Without HTTP/2 every watch is a connection, and the usual 1,024 open files would do for a few dozen clusters.
fn allow_many_connections() {
    // The most that macOS accepts where there is no hard limit.
    const WITHOUT_LIMIT: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    let most = limit.maximum.unwrap_or(WITHOUT_LIMIT);
    if limit.current.is_some_and(|current| current < most)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(most), ..limit })
    {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
