//! `hylock status`.

mod areas;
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
    /// The lockspace; or PATH[:OFFSET[:LENGTH]] with the areas of sanlock's clients
    space: PathBuf,

    /// Show only this lock, which is quicker
    lock: Option<String>,

    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { space, lock, json }: Arguments) -> anyhow::Result<ExitCode> {
    let mut out = output::stdout();
    if let Some(extent) = crate::areas::extent(&space) {
        let status = areas::Status::read(&extent, lock.as_deref())?;
        if json { status.write_json(&mut out) } else { status.write_tables(&mut out) }?;
        out.flush()?;
        return Ok(ExitCode::SUCCESS);
    }
    let status = match &lock {
        Some(lock) => admin::lock_status(&space, lock)?,
        None => admin::status(&space)?,
    };
    if json {
        json::write(&mut out, &status)?;
    } else {
        tables::write(&mut out, &space, &status)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
