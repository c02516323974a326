//! `hylock status`.

mod json;
mod tables;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use hylock::admin;

use crate::output;

/// Show hosts and locks: who holds what, since when, and who waits
///
/// This only reads the disk, so it works from any machine that can. What hosts have published may
/// be up to a beat old.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspace
    space: PathBuf,

    /// Show only this lock, which is quicker
    lock: Option<String>,

    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { space, lock, json }: Arguments) -> anyhow::Result<ExitCode> {
    let status = match &lock {
        Some(lock) => admin::lock_status(&space, lock)?,
        None => admin::status(&space)?,
    };
    let mut out = output::stdout();
    if json {
        json::write(&mut out, &status)?;
    } else {
        tables::write(&mut out, &space, &status)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
