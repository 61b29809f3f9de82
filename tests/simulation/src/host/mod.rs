//! Makes ordinary threaded code deterministic, and its waiting free.
//!
//! Threads are real, but only one runs at a time, until it would block. A seeded scheduler then picks the next, and
//! moves the clock on when none is ready. So the code under test needs no seams for threads, locks, clocks or
//! randomness. Without [`take_over`], and so on any system but Linux, the same code runs freely on the real clock.

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the shims call most of it"))]
mod scheduler;
#[cfg(target_os = "linux")]
mod shims;

pub use scheduler::{Freezer, fingerprint, on_behalf_of};

/// Puts this thread, and all that it starts, under a scheduler with this seed.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "it does nothing there"))]
pub fn take_over(seed: u64) {
    // Handing over between threads costs half as much on one core.
    #[cfg(target_os = "linux")]
    {
        let mut here = rustix::thread::CpuSet::new();
        here.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &here).ok();
        scheduler::start(seed);
    }
}
