//! Keeps freed memory from piling up in the C library's heaps.

/// glibc gives threads heaps of their own, and after the first large free lets each keep up to 64 MiB. Attempts run on
/// any thread of a pool, so a long word count grew from 80 to 325 MiB a worker. Setting either limit ends that.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "mallopt has no safe form")]
pub fn return_freed_memory() {
    // SAFETY: both calls take plain numbers, and change only when later frees reach the kernel.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_freed_memory() {}
