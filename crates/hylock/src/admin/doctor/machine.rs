//! The checks of this machine, which hold for any lockspace.

use std::path::Path;

use hylock_core::format::Superblock;

use super::system::{attribute, entries};
use super::{Check, Exam, Finding};
use crate::state_folder::StateFolder;

const OLDEST_KERNEL: (u32, u32) = (5, 9);

pub(super) fn examine(exam: &Exam) {
    exam.say(kernel(&rustix::system::uname().release().to_string_lossy()));
    exam.say(watchdog(Path::new("/sys/class/watchdog")));
    let processors = attribute("/proc/cpuinfo").unwrap_or_default();
    if processors.split_whitespace().any(|flag| flag == "hypervisor") {
        exam.say(Check("clock").note(
            "this is a virtual machine, whose lease and watchdog may stand still while it is paused",
            "if it can be paused for longer than the lease, use storage fencing or fencing tokens",
        ));
    }
}

fn kernel(release: &str) -> Finding {
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (check, text) = (Check("kernel"), format!("Linux {release}"));
    if version >= OLDEST_KERNEL { check.ok(text) } else { check.failure(text, "use 5.9 or later") }
}

/// From sysfs alone, because opening the device would arm it.
fn watchdog(class: &Path) -> Finding {
    let check = Check("watchdog");
    let identity = |device: &Path| attribute(device.join("identity"));
    let is_soft = |device: &Path| identity(device).is_some_and(|it| it == "Software Watchdog");
    let Some(device) = entries(class).into_iter().min_by_key(|device| is_soft(device)) else {
        return check.warning(
            "there is none, so nothing can stop a holder that cannot be killed",
            "load this machine's watchdog driver, or else softdog, and use `hylock daemon`",
        );
    };
    let mut text = format!("/dev/{}", device.file_name().unwrap_or_default().display());
    // Only kernels with CONFIG_WATCHDOG_SYSFS say more.
    text.extend(identity(&device).map(|identity| format!(" is {identity:?}")));
    text.extend(attribute(device.join("state")).map(|state| format!(", {state}")));
    text.extend(attribute(device.join("timeout")).map(|it| format!(", with a timeout of {it}s")));
    if is_soft(&device) {
        check.note(text, "it cannot reset a kernel that hangs: prefer one in hardware")
    } else {
        check.ok(text)
    }
}

pub(super) fn state_folder(chosen: Option<&Path>, superblock: &Superblock) -> Finding {
    let check = Check("state-folder");
    match StateFolder::open(chosen, superblock.uuid) {
        Ok(Some(_)) => check.ok("this machine can take its slot back after a crash"),
        Ok(None) => check.warning(
            "there is none, so after a crash this machine's slot will need `hylock forget`",
            "set HYLOCK_STATE_DIR to a local folder that this user can write",
        ),
        Err(error) => check.error(&error),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Severity;
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        let releases = ["4.19.0-6-amd64", "5.8.18", "5.9-rc1", "5.10.0", "6.1.0"];
        let is_fit = releases.map(|release| kernel(release).severity == Severity::Ok);
        assert_eq!(is_fit, [false, false, true, true, true]);
    }

    #[test]
    fn a_watchdog_in_hardware_is_preferred() {
        let class = tempfile::tempdir().unwrap();
        let add = |name: &str, identity: &str| {
            std::fs::create_dir(class.path().join(name)).unwrap();
            std::fs::write(class.path().join(name).join("identity"), identity).unwrap();
            watchdog(class.path())
        };
        assert_eq!(watchdog(class.path()).severity, Severity::Warning);
        assert_eq!(add("watchdog0", "Software Watchdog\n").severity, Severity::Note);
        assert_eq!(add("watchdog1", "iTCO_wdt\n").text, "/dev/watchdog1 is \"iTCO_wdt\"");
    }
}
