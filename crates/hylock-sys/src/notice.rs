//! Memory that one process writes, and that others, whom it need not trust, can only read.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use rustix::fs::{
    MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create,
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// `N` words, at first zero. Its descriptor is sealed, so it is good for reading only.
#[derive(Debug)]
pub struct Notice<const N: usize> {
    view: NoticeView<N>,
    fd: OwnedFd,
}

impl<const N: usize> Notice<N> {
    /// `name` shows in /proc.
    pub fn new(name: &CStr) -> io::Result<Self> {
        let fd = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&fd, NoticeView::<N>::LENGTH as u64)?;
        let view = NoticeView::map(fd.as_fd(), ProtFlags::READ | ProtFlags::WRITE)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
        fcntl_add_seals(&fd, seals)?;
        Ok(Notice { view, fd })
    }

    /// Changes a word.
    pub fn set(&self, index: usize, word: u64) {
        self.view.words()[index].store(word, Ordering::SeqCst);
    }
}

impl<const N: usize> AsFd for Notice<N> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Another process's [`Notice`].
#[derive(Debug)]
pub struct NoticeView<const N: usize>(*mut [AtomicU64; N]);

// SAFETY: it owns its mapping, and touches it only through atomics.
unsafe impl<const N: usize> Send for NoticeView<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for NoticeView<N> {}

impl<const N: usize> NoticeView<N> {
    const LENGTH: usize = size_of::<[AtomicU64; N]>();

    /// Maps it, if it is long enough and will stay so.
    pub fn new(fd: BorrowedFd<'_>) -> io::Result<Self> {
        if !fcntl_get_seals(fd)?.contains(SealFlags::SHRINK)
            || (fstat(fd)?.st_size as usize) < Self::LENGTH
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Self::map(fd, ProtFlags::READ)
    }

    fn map(fd: BorrowedFd<'_>, access: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel picks an address that is not in use.
        let start =
            unsafe { mmap(ptr::null_mut(), Self::LENGTH, access, MapFlags::SHARED, fd, 0)? };
        Ok(NoticeView(start.cast()))
    }

    fn words(&self) -> &[AtomicU64; N] {
        // SAFETY: the mapping is aligned, initialised and lives as long as `self`.
        unsafe { &*self.0 }
    }

    /// Reads a word.
    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        // Only a relaxed load is allowed on memory that cannot be written.
        let word = self.words()[index].load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        word
    }
}

impl<const N: usize> Drop for NoticeView<N> {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference to it is left.
        let _ = unsafe { munmap(self.0.cast(), Self::LENGTH) };
    }
}
