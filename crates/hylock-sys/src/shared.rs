//! Memory that processes share.

use std::io;
use std::ops::Deref;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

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

    /// A file of words for [`SharedWords::map`], which unlike a mapping can be sent to another
    /// process, or kept across an exec. Pages take memory only once they are touched.
    pub fn file(name: &str) -> io::Result<OwnedFd> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, Self::LENGTH as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(file)
    }

    /// Maps what [`SharedWords::file`] made.
    pub fn map(file: BorrowedFd<'_>) -> io::Result<Self> {
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || fs::fstat(file)?.st_size as u64 != Self::LENGTH as u64
        {
            return Err(io::Error::other("shared memory of another size"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that is not in use, and the file cannot shrink.
        let start =
            unsafe { mmap(ptr::null_mut(), Self::LENGTH, access, MapFlags::SHARED, file, 0)? };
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
