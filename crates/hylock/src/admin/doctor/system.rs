//! Asking the kernel and the system's own tools. Whatever cannot be read is simply unknown.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The contents of a file in sysfs or procfs.
pub(super) fn attribute(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).trim().into())
}

/// What a folder holds, in order.
pub(super) fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The output of a tool, if it succeeds.
pub(super) fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}
