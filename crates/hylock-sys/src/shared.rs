//! Memory that a process shares with those that it forks.

use std::io;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// `N` atomic words, at first zero, which every later fork of this process also sees.
#[derive(Debug)]
pub struct SharedWords<const N: usize>(*mut [AtomicU64; N]);

// SAFETY: it owns its mapping, and hands out nothing but atomics.
unsafe impl<const N: usize> Send for SharedWords<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for SharedWords<N> {}

impl<const N: usize> SharedWords<N> {
    const LENGTH: usize = size_of::<[AtomicU64; N]>();

    /// Maps them.
    pub fn new() -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that is not in use.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), Self::LENGTH, access, MapFlags::SHARED)? };
        Ok(SharedWords(start.cast()))
    }
}

impl<const N: usize> Deref for SharedWords<N> {
    type Target = [AtomicU64; N];

    fn deref(&self) -> &[AtomicU64; N] {
        // SAFETY: the mapping is aligned, initialised and lives as long as `self`.
        unsafe { &*self.0 }
    }
}

impl<const N: usize> Drop for SharedWords<N> {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference to it is left.
        let _ = unsafe { munmap(self.0.cast(), Self::LENGTH) };
    }
}
