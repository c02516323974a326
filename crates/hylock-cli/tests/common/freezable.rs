//! Storage that hangs. It takes root to set up.

use std::path::PathBuf;

use super::{Rig, SPACE, finish};

/// A file system of the test's own, whose writes can be made to hang.
pub struct Freezable<'a>(&'a Rig, PathBuf);

impl Freezable<'_> {
    /// Moves the rig's lockspace onto it.
    pub fn under(rig: &Rig) -> Freezable<'_> {
        let storage = Freezable(rig, rig.path("mnt"));
        storage.sh(&format!(
            "truncate -s 16M image && mkfs.ext4 -q image && mkdir mnt && mount -o loop image mnt &&
             mv {SPACE} mnt && ln -s mnt/{SPACE} && sync -f mnt"
        ));
        storage
    }

    pub fn sh(&self, line: &str) {
        finish(self.0.command("admin", "sh").args(["-c", line])).succeeds();
    }

    /// On anything but its own mount point, fsfreeze would freeze the machine's file system.
    pub fn freeze(&self) {
        self.sh("mountpoint -q mnt && fsfreeze --freeze mnt");
    }
}

impl Drop for Freezable<'_> {
    fn drop(&mut self) {
        let line = "mountpoint -q \"$0\" && { fsfreeze --unfreeze \"$0\"; umount --lazy \"$0\"; }";
        finish(self.0.command("admin", "sh").args(["-c", line]).arg(&self.1));
    }
}
