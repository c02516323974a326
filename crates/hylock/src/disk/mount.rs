//! The mount that a file is reached through.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, StatxFlags};

/// One line of `/proc/self/mountinfo`. Texts keep the kernel's octal escapes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    pub point: String,
    /// The type of its file system.
    pub kind: String,
    pub source: String,
    options: String,
}

impl Mount {
    pub fn of(file: impl AsFd) -> io::Result<Mount> {
        let id = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
        let table = std::fs::read("/proc/thread-self/mountinfo")?;
        Mount::find(&String::from_utf8_lossy(&table), id)
            .ok_or_else(|| io::Error::other("its mount is not listed"))
    }

    pub fn find(table: &str, id: u64) -> Option<Mount> {
        let start = format!("{id} ");
        let (place, system) = table.lines().find(|it| it.starts_with(&start))?.split_once(" - ")?;
        let mut fields = system.split(' ').map(String::from);
        let (kind, source, options) = (fields.next()?, fields.next()?, fields.next()?);
        Some(Mount { point: place.split(' ').nth(4)?.into(), kind, source, options })
    }

    /// Whether its file system was given this option.
    pub fn has(&self, option: &str) -> bool {
        self.options.split(',').any(|it| it == option)
    }

    /// Whether it gives up on a write that the server may yet carry out.
    pub fn is_soft(&self) -> bool {
        self.has("soft") || self.has("softerr")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_its_id_and_options_match_whole() {
        let table = "31 1 0:40 / /a rw shared:7 - nfs4 nas:/a rw,vers=4.2,softerr\n\
                     3 1 0:41 / /b\\040-\\040c rw - nfs nas:/b rw,softreval,hard\n";
        assert!(Mount::find(table, 31).unwrap().is_soft());
        let hard = Mount::find(table, 3).unwrap();
        assert_eq!((&*hard.point, &*hard.kind), (r"/b\040-\040c", "nfs"));
        assert!(!hard.is_soft());
        assert_eq!(Mount::find(table, 1), None);
    }
}
