//! The real actors, on clusters in memory and a paused clock.

mod api;
mod converge;
mod cost;
mod decisions;
mod deletion;
mod dice;
mod dry_run;
mod explain;
mod faults;
mod format;
mod gates;
mod halts;
mod hub;
mod lifecycle;
mod on_hub;
mod removal;
mod shards;
mod status;
mod supervision;
mod updates;
mod world;
