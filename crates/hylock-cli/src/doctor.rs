//! `hylock doctor`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hylock::admin::{self, DoctorOptions, Finding, Severity};
use serde_json::{Value, json};

use crate::host_options::HostOptions;
use crate::text::counted;
use crate::{duration, interrupt, output};

/// The exit code when something must change.
const UNFIT: u8 = 1;

/// Say whether this machine and its path to the storage are fit, and what to change
///
/// It is harmless while hosts run. It looks first, and if nothing has failed it joins for a moment
/// to time some writes. It exits with 0 if all is fit, and with 1 if not.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspace
    space: PathBuf,

    /// Meet a doctor that runs with --pair on another machine, and test that each sees the other's
    /// writes at once
    #[arg(long)]
    pair: bool,

    /// How long to wait for that doctor, and for storage that does not answer
    #[arg(short, long, value_name = "SECS", default_value = "1m", value_parser = duration::parse)]
    wait: Duration,

    /// Count a warning as unfit
    #[arg(long)]
    strict: bool,

    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments, me: &HostOptions) -> anyhow::Result<ExitCode> {
    let Arguments { space, pair, wait, strict, json } = arguments;
    let (mut out, mut findings, mut written) = (output::stdout(), Vec::new(), Ok(()));
    let worst = interrupt::deferred(|cancel| {
        let options = DoctorOptions { host: me.options(), pair, wait, cancel: cancel.clone() };
        Ok(admin::doctor(&space, &options, |finding| {
            if !json && written.is_ok() {
                written = write_finding(&mut out, &finding);
            }
            findings.push(finding);
        })?)
    })?;
    let is_fit = worst < if strict { Severity::Warning } else { Severity::Failure };
    let end = if json { document(is_fit, &findings) } else { summary(is_fit, &findings) };
    match written.and_then(|()| writeln!(out, "{end}")).and_then(|()| out.flush()) {
        // A reader that has seen enough must not turn unfit into success.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(if is_fit { 0 } else { UNFIT })),
    }
}

fn write_finding(out: &mut impl Write, finding: &Finding) -> io::Result<()> {
    let severity = match finding.severity {
        Severity::Ok | Severity::Note => finding.severity.name().into(),
        _ => finding.severity.name().to_uppercase(),
    };
    writeln!(out, "{severity:8} {:13} {}", finding.check, finding.text)?;
    if let Some(help) = &finding.help {
        writeln!(out, "{:22} help: {help}", "")?;
    }
    out.flush()
}

fn summary(is_fit: bool, findings: &[Finding]) -> String {
    let [failures, warnings] = [Severity::Failure, Severity::Warning].map(|severity| {
        counted(findings.iter().filter(|it| it.severity == severity).count(), severity.name())
    });
    format!("\n{}: {failures}, {warnings}", if is_fit { "Fit" } else { "Not fit" })
}

fn document(is_fit: bool, findings: &[Finding]) -> String {
    let findings = findings.iter().map(|it| {
        json!({ "check": it.check, "severity": it.severity.name(), "text": it.text, "help": it.help })
    });
    format!("{:#}", json!({ "fit": is_fit, "findings": Value::from_iter(findings) }))
}
