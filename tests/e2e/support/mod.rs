//! Real API servers, the built binary, and a folder of resources for each test.

pub mod browser;
pub mod hub;
pub mod objects;
pub mod offline;
mod plane;
mod process;
pub mod servers;
pub mod signing;
mod tunnel;
mod world;

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

pub use self::{
    hub::TestHub,
    plane::{Plane, Planes},
    process::{Finished, Running},
    tunnel::Tunnel,
    world::World,
};

/// The newest versions of the programs, with Helm 4.
pub const NEWEST_TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/bin");

/// The programs that the tests run with. `make test-versions` names other ones.
pub const TOOLS: &str = match option_env!("TOOLS_BIN") {
    Some(folder) => folder,
    None => NEWEST_TOOLS,
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives something.
#[track_caller]
pub fn until<T>(what: impl Debug, mut probe: impl FnMut() -> Option<T>) -> T {
    // The soak's inputs are ten times as large.
    let patience = PATIENCE * std::env::var("MUSTER_SOAK").map_or(1, |_| 10);
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < patience, "gave up waiting for {what:?}");
        sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn eventually(what: impl Debug, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()));
}
