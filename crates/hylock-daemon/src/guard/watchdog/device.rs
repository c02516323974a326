//! Finding, opening and working a watchdog device.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use hylock_sys::watchdog;
use rustix::fs::{Mode, OFlags, major, minor};

use super::ladder::{Ladder, Rung};
use crate::config::Watchdog;
use crate::guard::failure;

/// The timeouts to try, in seconds. A device may refuse or round any of them.
const TIMEOUTS: [u16; 12] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 20, 30, 60];
/// `/dev/watchdog`: the first device again, or that of an old driver which `/sys` does not list.
const LEGACY: (u32, u32) = (10, 130);
const CLASS: &str = "/sys/class/watchdog";

/// An open watchdog. The daemon and its guard share it, so that neither's death closes it.
#[derive(Debug)]
pub struct Device {
    pub file: OwnedFd,
    pub ladder: Ladder,
}

/// Why a device is of no use, and the remedy.
type Unfit = (String, &'static str);

impl Device {
    /// Opens what the operator chose, and leaves it stopped.
    pub fn choose(choice: &Watchdog, explains: bool) -> hylock::Result<Option<Device>> {
        match choice {
            Watchdog::Off => Ok(None),
            Watchdog::Device(path) => Device::open(path).map(Some).map_err(|(cause, help)| {
                failure(format!("use the watchdog {path:?}"), cause, help)
            }),
            Watchdog::Auto => Ok(candidates().into_iter().find_map(|path| {
                let explain = |(cause, help): &Unfit| {
                    if explains {
                        tracing::warn!("cannot use the watchdog {path:?}: {cause}; {help}");
                    }
                };
                Device::open(&path).inspect_err(explain).ok()
            })),
        }
    }

    fn open(path: &Path) -> Result<Device, Unfit> {
        const OTHER: &str = "name another device, or use --watchdog off";
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::ResourceBusy => (
                "another program has it".into(),
                "unset systemd's RuntimeWatchdogSec, stop wdmd or sbd, or load softdog as a second",
            ),
            io::ErrorKind::PermissionDenied => (error.to_string(), "run the daemon as root"),
            _ => (error.to_string(), OTHER),
        };
        // Opening starts it, so look first.
        let folder =
            class_folder(path).map_err(failed)?.ok_or(("it is no watchdog".into(), OTHER))?;
        if fs::read(folder.join("nowayout")).is_ok_and(|text| text.starts_with(b"1")) {
            let cause = "it can never be stopped, so stopping the daemon would reset the machine";
            return Err((cause.into(), "load its driver with nowayout=0"));
        }
        let flags = OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
        let file = rustix::fs::open(path, flags, Mode::empty()).map_err(|it| failed(it.into()))?;
        if let Err(error) = stop(&file) {
            tracing::warn!(
                "the watchdog {path:?} cannot be stopped, so its guard will stay: {error}"
            );
        }
        let info = watchdog::info(file.as_fd()).map_err(failed)?;
        if !info.resets() {
            return Err(("it raises an alarm, and resets nothing".into(), OTHER));
        }
        let ladder =
            measure(&file, info.identity()).ok_or(("its timeout is unknown".into(), OTHER))?;
        let name = String::from_utf8_lossy(info.identity());
        tracing::info!("using the watchdog {path:?} ({name:?}), from {:?} up", ladder.shortest());
        Ok(Device { file, ladder })
    }

    pub fn stop(&self) -> io::Result<()> {
        stop(&self.file)
    }

    /// Has it fire after `rung`'s time from now.
    pub fn pet(&self, rung: Rung, may_be_stopped: bool) -> io::Result<()> {
        let file = self.file.as_fd();
        if let Some(seconds) = rung.asked {
            watchdog::set_timeout(file, seconds)?;
        }
        if may_be_stopped {
            watchdog::set_running(file, true)?;
        }
        watchdog::keep_alive(file)
    }
}

/// A stopped device stays so when it is closed, with no need of the magic character. So one that is
/// closed while it runs, as when daemon and guard are both killed, goes on running.
fn stop(file: &OwnedFd) -> io::Result<()> {
    watchdog::set_running(file.as_fd(), false)
}

fn measure(file: &OwnedFd, identity: &[u8]) -> Option<Ladder> {
    // Some of these count down twice before they reset, and their driver does not say which.
    let factor = if identity == b"iTCO_wdt" { 2 } else { 1 };
    let rung = |asked, seconds: u32| Rung { asked, taken: seconds.saturating_mul(factor) };
    let set = |asked| Some(rung(Some(asked), watchdog::set_timeout(file.as_fd(), asked).ok()?));
    Ladder::new(TIMEOUTS.into_iter().filter_map(set).collect())
        .or_else(|| Ladder::new(vec![rung(None, watchdog::timeout(file.as_fd()).ok()?)]))
}

/// The machine's devices that this user may open, with hardware first: softdog stops with the kernel.
fn candidates() -> Vec<PathBuf> {
    let entries = fs::read_dir(CLASS).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|it| (!it.path().join("device").exists(), it.file_name())).collect();
    names.sort();
    let mut paths: Vec<_> = names.iter().map(|(_, name)| Path::new("/dev").join(name)).collect();
    if paths.is_empty() {
        paths.push("/dev/watchdog".into());
    }
    paths.retain(|path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok());
    paths
}

/// Where `/sys` would describe the device at `path`, if that is a watchdog.
fn class_folder(path: &Path) -> io::Result<Option<PathBuf>> {
    let metadata = path.metadata()?;
    let number = (major(metadata.rdev()), minor(metadata.rdev()));
    if !metadata.file_type().is_char_device() {
        return Ok(None);
    }
    if number == LEGACY {
        return Ok(Some(Path::new(CLASS).join("watchdog0")));
    }
    let folder = PathBuf::from(format!("/sys/dev/char/{}:{}", number.0, number.1));
    let class = folder.join("subsystem").canonicalize();
    Ok(class.is_ok_and(|class| class == Path::new(CLASS)).then_some(folder))
}
