//! Programs that saturate a machine. The rig confines them.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::Result;
use rustix::fs::OFlags;

use super::{end_with_rig, variable};
use crate::dice::Dice;
use crate::rig::DISK_BYTES;

const CHUNK: usize = 256 << 10;
const PIECE: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Hog {
    #[command(subcommand)]
    resource: Resource,
}

#[derive(clap::Subcommand)]
enum Resource {
    /// Spins.
    Cpu,
    /// Reads at random in a file that is larger than the machine's memory.
    Memory { folder: PathBuf, bytes: u64 },
    /// Keeps writes queued on the lockspace's own disk, past its end.
    Disk,
}

#[repr(align(4096))]
struct Aligned([u8; CHUNK]);

impl Hog {
    pub fn run(self) -> Result<()> {
        end_with_rig();
        let mut chunk = Box::new(Aligned([1; CHUNK]));
        match self.resource {
            Resource::Cpu => loop {
                std::hint::spin_loop();
            },
            Resource::Memory { folder, bytes } => {
                let file = tempfile::tempfile_in(folder)?;
                for offset in (0..bytes).step_by(CHUNK) {
                    file.write_all_at(&chunk.0, offset)?;
                    // Clean pages can always be reclaimed, so nobody is killed for want of memory.
                    file.sync_data()?;
                }
                let mut dice = Dice::new(bytes);
                loop {
                    let offset = (dice.below(bytes as usize / PIECE) * PIECE) as u64;
                    // Read twice, a page is in the working set, whose loss counts as pressure.
                    (0..2).try_for_each(|_| file.read_exact_at(&mut chunk.0[..PIECE], offset))?;
                }
            }
            Resource::Disk => {
                let flags = (OFlags::DIRECT | OFlags::DSYNC).bits() as i32;
                let device = variable("TORTURE_SPACE")?;
                let disk = File::options().write(true).custom_flags(flags).open(device)?;
                let mut offsets = (DISK_BYTES / 2..DISK_BYTES).step_by(CHUNK).cycle();
                offsets.try_for_each(|offset| Ok(disk.write_all_at(&chunk.0, offset)?))
            }
        }
    }
}
