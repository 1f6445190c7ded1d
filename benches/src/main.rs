//! The benchmark: `muster-bench [GROUP…]`, beside the `muster` binary that it measures.

mod drift;
mod endurance;
mod helm_counter;
mod hub;
mod link;
#[path = "../../src/cli/memory.rs"]
mod memory;
mod nodes;
mod once;
mod planes;
mod process;
mod real;
mod rest;
mod samples;
mod simulated;
mod table;
mod workload;

use std::process::ExitCode;

use anyhow::{Result, bail};

use self::table::Table;

/// The simulated fleets run in this process, so it has the allocator and the `memory` module of the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `endurance` takes an hour, and runs only when it is named.
const GROUPS: [&str; 11] =
    ["real", "review", "real-fleet", "plain", "charts", "many", "link", "drift", "rest", "hub", "simulated"];

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [flag, clusters] if flag == simulated::FLAG => {
            memory::runtime()?.block_on(simulated::print_one(clusters.parse()?)).map(|()| ExitCode::SUCCESS)
        }
        _ => measure(arguments),
    }
}

#[tokio::main]
async fn measure(mut groups: Vec<String>) -> Result<ExitCode> {
    if groups.is_empty() {
        groups = GROUPS.map(String::from).into();
    }
    if let Some(unknown) = groups.iter().find(|group| !GROUPS.contains(&group.as_str()) && *group != "endurance") {
        bail!("there is no group `{unknown}`; the groups are {} and endurance", GROUPS.join(", "));
    }
    let mut table = Table::default();
    for group in &groups {
        eprintln!("measuring {group}");
        match group.as_str() {
            "real" => real::once::measure(&mut table).await?,
            "review" => real::offline::measure(&mut table).await?,
            "real-fleet" => real::operator::measure(&mut table).await?,
            "plain" => once::plain(&mut table).await?,
            "charts" => once::charts(&mut table).await?,
            "many" => once::many(&mut table).await?,
            "link" => link::measure(&mut table).await?,
            "drift" => drift::measure(&mut table).await?,
            "rest" => rest::measure(&mut table).await?,
            "hub" => hub::measure(&mut table).await?,
            "simulated" => simulated::measure(&mut table).await?,
            _ => endurance::measure(&mut table).await?,
        }
    }
    print!("{table}");
    Ok(if table.holds() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn rounds() -> Result<std::ops::Range<usize>> {
    Ok(0..setting("BENCH_ROUNDS", 3)?)
}

/// A count from the environment.
fn setting(name: &str, default: usize) -> Result<usize> {
    match std::env::var(name).map(|text| text.parse()) {
        Err(_) => Ok(default),
        Ok(Ok(count @ 1..)) => Ok(count),
        Ok(_) => bail!("{name} must be a whole number above zero"),
    }
}
