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

/// Those limits free only the end of a heap. A listing of a million files leaves holes all through one, and the next is
/// made on another thread: a stream that followed them grew to 1.7 GiB.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "malloc_trim has no safe form")]
pub async fn trim_regularly() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        // SAFETY: it takes a plain number, locks each heap, and gives back only pages that are free.
        drop(tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_freed_memory() {}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub async fn trim_regularly() {}
