//! Has the linker send the simulation's calls for threads, time and randomness to `src/host/shims.rs`.

const WRAPPED: [&str; 8] = [
    "syscall",
    "clock_gettime",
    "nanosleep",
    "clock_nanosleep",
    "sched_yield",
    "getrandom",
    "pthread_create",
    "pthread_join",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        WRAPPED.iter().for_each(|name| println!("cargo::rustc-link-arg-bins=-Wl,--wrap={name}"));
    }
}
