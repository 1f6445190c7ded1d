//! Returns freed memory to the operating system.
//!
//! The allocator does that only in the course of later allocations, so an operator that falls quiet after an
//! installation would keep the memory of its busiest moment.

use std::{
    cell::Cell,
    ffi::c_long,
    time::{Duration, Instant},
};

use mimalloc::sys::mi_option_purge_delay;
use tokio::runtime::{Builder, Runtime};

/// Memory that is given back costs page faults when it is needed again, so a short run gives back none.
const SPACING: Duration = Duration::from_secs(5);

/// A thread for blocking work keeps its free memory until it ends. Idle ones take work in turn, so with tokio's ten
/// seconds a trickle of work would keep alive the dozens that one burst has started.
const IDLE_THREAD_LIFETIME: Duration = Duration::from_millis(200);

thread_local! {
    static LAST: Cell<Instant> = Cell::new(Instant::now());
}

/// A runtime that gives memory back.
pub fn runtime() -> std::io::Result<Runtime> {
    keep_freed_pages_for(10);
    Builder::new_multi_thread().enable_all().on_thread_park(give_back).thread_keep_alive(IDLE_THREAD_LIFETIME).build()
}

/// Releases the calling thread's free pages when it has run out of work. No other thread can release them.
fn give_back() {
    if LAST.get().elapsed() >= SPACING {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}

/// Shortens the second for which the allocator keeps freed pages, which adds up to a fifth to the peak of a busy run.
/// No delay at all costs a third more CPU, and pays only where tens of megabytes are freed many times a second.
pub fn keep_freed_pages_for(milliseconds: c_long) {
    mimalloc::option_set(mi_option_purge_delay, mimalloc::option_get(mi_option_purge_delay).min(milliseconds));
}
