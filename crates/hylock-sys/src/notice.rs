//! Memory that one process writes, and that others, whom it need not trust, can only read.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use rustix::fs::{
    MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate,
    memfd_create,
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// `N` words, at first zero. Its descriptor is good for reading only.
#[derive(Debug)]
pub struct Notice<const N: usize> {
    view: NoticeView<N>,
    fd: OwnedFd,
    /// A seal against writing would keep out the next program in this process too.
    writable: OwnedFd,
}

impl<const N: usize> Notice<N> {
    /// `name` shows in /proc.
    pub fn new(name: &CStr) -> io::Result<Self> {
        let fd = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&fd, NoticeView::<N>::LENGTH as u64)?;
        fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // Or a reader could open it anew for writing.
        fchmod(&fd, Mode::RUSR)?;
        Self::from_writable(fd)
    }

    /// Goes on with what [`Notice::writable`] gave the last program in this process.
    pub fn from_writable(writable: OwnedFd) -> io::Result<Self> {
        let view = NoticeView::map(writable.as_fd(), ProtFlags::READ | ProtFlags::WRITE)?;
        let fd = File::open(format!("/proc/thread-self/fd/{}", writable.as_raw_fd()))?.into();
        Ok(Notice { view, fd, writable })
    }

    /// The descriptor that no reader may have.
    pub fn writable(&self) -> BorrowedFd<'_> {
        self.writable.as_fd()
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
