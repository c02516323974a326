//! A status for people.

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use hylock::admin::{Claimant, HostState, HostStatus, LockStatus, Occupant, Status};

use crate::text::{counted, escaped};
use crate::{duration, format};

const FAULTS_LISTED_MAX: usize = 10;
const USERS_TEXT: [&str; 9] = [
    "LOCKSPACE",
    "RESOURCE",
    "LOCK",
    "HOST",
    "COMMAND",
    "VALUE",
    "JOURNAL",
    "WITNESSES",
    "ACCUSED BY",
];

pub fn write(out: &mut impl Write, path: &Path, status: &Status) -> io::Result<()> {
    let path = escaped(path.as_os_str().as_bytes());
    let (free, slots) = (status.free_slots(), counted(status.superblock.geometry.slots, "slot"));
    writeln!(out, "Lockspace {path}: {free} of {slots} free")?;
    writeln!(out, "Timings: {}", format::periods_of(&status.superblock.timings))?;

    // Hosts whose slots are free again have no say in anything.
    let hosts: Vec<_> = status.hosts.iter().filter(|host| !host.is_slot_free()).collect();
    let header = ["SLOT", "HOST", "STATE", "HEARTBEAT", "PID", "ADDRESS", "FENCED BY", "JOURNAL"];
    table(out, header, hosts.iter().copied().map(host_line).collect(), "No hosts.")?;
    let beats: Vec<_> = hosts.iter().copied().filter(|it| is_member(it)).map(beat_line).collect();
    if !beats.is_empty() {
        let header = ["SLOT", "HOST", "LOAD", "CHANNEL", "SWITCHES", "WITNESSES", "ACCUSED BY"];
        table(out, header, beats, "")?;
    }
    let header = ["LOCK", "STATE", "MODE", "HOST", "FOR", "PID", "COMMAND", "VALUE"];
    table(out, header, status.locks.iter().flat_map(lock_lines).collect(), "No locks.")?;

    let notes = notes(&shell_word(&path), &hosts, status);
    if !notes.is_empty() {
        writeln!(out, "\n{}", notes.join("\n"))?;
    }
    Ok(())
}

fn host_line(host: &HostStatus) -> [String; 8] {
    let fences = host.fences().join(", ");
    let kind = if host.is_daemon { " (daemon)" } else { "" };
    [
        host.slot.to_string(),
        escaped(&host.name),
        format!("{}{}", host.state.name(), if host.is_door_shut { ", shut" } else { "" }),
        host.heartbeat.map(ago).unwrap_or_default(),
        if host.pid == 0 { String::new() } else { format!("{}{kind}", host.pid) },
        host.addresses.first().map(ToString::to_string).unwrap_or_default(),
        if fences.is_empty() && is_member(host) { "nothing".into() } else { fences },
        escaped(&host.journal),
    ]
}

/// Whether its load and its witnesses still matter.
fn is_member(host: &HostStatus) -> bool {
    matches!(host.state, HostState::Live | HostState::Silent | HostState::Breaking)
}

fn beat_line(host: &HostStatus) -> [String; 7] {
    let names = |hosts: &[Occupant]| {
        let name =
            |it: &Occupant| if it.name.is_empty() { it.to_string() } else { escaped(&it.name) };
        hosts.iter().map(name).collect::<Vec<_>>().join(", ")
    };
    let last = host.switched.map(|time| format!(", last {}", ago(time))).unwrap_or_default();
    [
        host.slot.to_string(),
        escaped(&host.name),
        if host.is_overloaded { "overloaded" } else { "normal" }.into(),
        format!("{}{}", host.channel, if host.is_slow { ", slow" } else { "" }),
        format!("{}{last}", host.switches),
        names(&host.witnesses),
        names(&host.accusers),
    ]
}

pub(super) fn ago(time: SystemTime) -> String {
    match time.elapsed() {
        Err(ahead) if ahead.duration().as_secs() > 0 => {
            format!("{} ahead", duration::rough(ahead.duration()))
        }
        age => format!("{} ago", duration::rough(age.unwrap_or_default())),
    }
}

/// Each line has the lock's name, so that `grep` finds them all.
fn lock_lines(lock: &LockStatus) -> Vec<[String; 8]> {
    let name = escaped(&lock.name);
    let roles = [("locked", &lock.holders), ("managed", &lock.owners), ("waiting", &lock.waiters)];
    let mut lines: Vec<_> = roles
        .into_iter()
        .flat_map(|(role, claimants)| claimants.iter().map(move |it| (role, it)))
        .map(|(role, claimant)| claimant_line(&name, role, claimant))
        .collect();
    if lines.is_empty() {
        lines.push([name.as_str(), "free", "", "", "", "", "", ""].map(String::from));
    }
    let [_, state, .., value] = &mut lines[0];
    *value = escaped(&lock.value);
    for (applies, note) in [(lock.is_abandoned, ", abandoned"), (lock.is_damaged, ", damaged")] {
        if applies {
            *state += note;
        }
    }
    lines
}

fn claimant_line(lock: &str, role: &str, claimant: &Claimant) -> [String; 8] {
    let age = |since: SystemTime| duration::rough(since.elapsed().unwrap_or_default());
    let host = match claimant.host_state {
        HostState::Live => escaped(&claimant.host),
        state => format!("{} ({})", escaped(&claimant.host), state.name()),
    };
    [
        lock.into(),
        role.into(),
        claimant.mode.to_string(),
        host,
        claimant.since.map(age).unwrap_or_default(),
        claimant.pid.map(|pid| pid.to_string()).unwrap_or_default(),
        escaped(&claimant.label),
        String::new(),
    ]
}

/// What the operator may have to do something about.
fn notes(path: &str, hosts: &[&HostStatus], status: &Status) -> Vec<String> {
    let mut notes = Vec::new();
    if hosts.iter().any(|host| host.state == HostState::Silent) {
        let timings = &status.superblock.timings;
        let [accusation, death] = [timings.accusation(), timings.death()].map(duration::rough);
        notes.push(format!(
            "A silent host has died, has lost the storage or has a wrong clock. Others take\n\
             over its locks once they have watched it stay silent for {accusation} if its witnesses\n\
             accuse it, and otherwise for {death}."
        ));
    }
    if let Some(host) = hosts.iter().find(|host| host.awaits_fence) {
        notes.push(format!(
            "A dead host's locks stay taken until it is fenced, by a host that has the means or\n\
             by hylock fence. Once its machine is off or has restarted: hylock forget {path} {}",
            host.slot
        ));
    }
    if let Some(host) = hosts.iter().find(|host| host.awaits_replay()) {
        notes.push(format!(
            "A dead host's locks stay taken until its journal is replayed, as by\n\
             hylock run --replay. To skip the replay: hylock forget {path} {}",
            host.slot
        ));
    }
    if let Some(host) = hosts.iter().find(|host| host.state == HostState::Broken) {
        notes.push(format!(
            "A broken host's slot is held back. Once its machine is off or has restarted,\n\
             free it: hylock forget {path} {}",
            host.slot
        ));
    }
    if let Some(host) = hosts.iter().find(|host| host.is_door_shut) {
        notes.push(format!(
            "A slot is shut while a host joins it. If it stays shut, free it:\n\
             hylock forget {path} {}",
            host.slot
        ));
    }
    let listed = status.damage.iter().take(FAULTS_LISTED_MAX);
    notes.extend(listed.map(|fault| format!("Damage in {}: {}", fault.place, fault.damage)));
    if let Some(more @ 1..) = status.damage.len().checked_sub(FAULTS_LISTED_MAX) {
        notes.push(format!("Damage in {}: see hylock dump {path}", counted(more, "more place")));
    }
    notes
}

/// `text` as one argument of a command that the reader may paste.
fn shell_word(text: &str) -> String {
    if text.chars().all(|it| it.is_alphanumeric() || "/._-:+@".contains(it)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Leaves out the columns that are empty.
pub(super) fn table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    lines: Vec<[String; N]>,
    when_empty: &str,
) -> io::Result<()> {
    if lines.is_empty() {
        return writeln!(out, "\n{when_empty}");
    }
    let is_used: [bool; N] = std::array::from_fn(|at| lines.iter().any(|it| !it[at].is_empty()));
    let last = is_used.iter().rposition(|&is_used| is_used);
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(lines);
    if let Some(width) = terminal_width() {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    for (column, title) in table.column_iter_mut().zip(header) {
        column.set_padding((0, if Some(column.index) == last { 0 } else { 2 }));
        if !is_used[column.index] {
            column.set_constraint(ColumnConstraint::Hidden);
        } else if !USERS_TEXT.contains(&title) {
            // Only users' text wraps on a narrow terminal.
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    writeln!(out, "\n{}", table.trim_fmt())
}

/// `None` in a pipe, where every line stays whole.
fn terminal_width() -> Option<u16> {
    let stdout = io::stdout();
    let size = stdout.is_terminal().then(|| rustix::termios::tcgetwinsize(&stdout).ok())??;
    // Below this, wrapping within columns is harder to read than the terminal's own.
    (size.ws_col >= 72).then_some(size.ws_col)
}
