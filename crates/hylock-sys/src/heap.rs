//! Tuning the C library's allocator.

/// Has every thread share one heap. A heap for each costs a short-lived process more to map and to
/// tear down than the sharing does.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and only changes where later allocations go.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
