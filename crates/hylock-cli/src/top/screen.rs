//! The board, drawn.

use std::time::{Duration, SystemTime};

use hylock::admin::{Claimant, HostState, HostStatus};
use hylock::{Channel, HostId};
use hylock_core::Route;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span, Text};

use super::board::{Board, Daemon, Role};
use super::table::Kind::{Number, Text as Users, Word};
use super::table::{self, Column};
use crate::duration::{brief, exact, rough};
use crate::text::{counted, escaped};

const HOSTS: [Column; 10] = [
    ("SLOT", Number, 3),
    ("HOST", Users(8), 0),
    ("STATE", Word, 1),
    ("LEASE LEFT", Word, 0),
    ("HOLDS", Number, 4),
    ("WAITS", Number, 5),
    ("GRANTS/S", Number, 6),
    ("HAND-OFFS/S", Number, 2),
    ("BEATS BY", Word, 7),
    ("WITNESSES", Users(9), 8),
];

const LOCKS: [Column; 7] = [
    ("LOCK", Users(14), 0),
    ("STATE", Word, 0),
    ("MODE", Word, 3),
    ("HOST", Users(8), 1),
    ("FOR", Number, 2),
    ("PID", Number, 5),
    ("COMMAND", Users(10), 4),
];

const BAR: usize = 8;

pub fn draw(frame: &mut Frame<'_>, board: &mut Board) {
    let top = summary(board);
    let taken = |board: &'_ Board| hosts(board).len();
    let room = usize::from(frame.area().height).saturating_sub(top.len() + 2);
    let host_lines = match board.shows_only_hosts {
        true => room,
        false => (taken(board) + 2).min(room / 2),
    };
    let [top_area, _, mut hosts_area, locks_area, foot] = frame.area().layout(&Layout::vertical([
        Constraint::Length(top.len() as u16),
        Constraint::Length(1),
        Constraint::Length(host_lines as u16),
        Constraint::Fill(1),
        Constraint::Length(1),
    ]));
    let (list, count) = match board.shows_only_hosts {
        true => (hosts_area, taken(board) + 1),
        false => (locks_area, board.lines.len()),
    };
    board.page = usize::from(list.height).saturating_sub(1).max(1);
    board.scroll = board.scroll.min(count.saturating_sub(board.page));
    let board = &*board;

    frame.render_widget(Text::from(top), top_area);
    hosts_area.height = hosts_area.height.saturating_sub(1);
    let all = hosts(board);
    let skipped = if board.shows_only_hosts { board.scroll } else { 0 };
    let visible = all.iter().skip(skipped).take(usize::from(hosts_area.height).saturating_sub(1));
    let rows: Vec<_> = visible.map(|host| host_row(board, host)).collect();
    if let (more @ 1.., 1..) = (all.len().saturating_sub(skipped + rows.len()), host_lines) {
        let hint = if board.shows_only_hosts { "" } else { ": press h" };
        let below = ratatui::layout::Rect { y: hosts_area.bottom(), height: 1, ..hosts_area };
        frame.render_widget(format!("{}{hint}", counted(more, "more host")).dim(), below);
    }
    table::draw(HOSTS, rows, hosts_area, frame.buffer_mut());
    if !board.shows_only_hosts {
        let visible = board.lines.iter().skip(board.scroll).take(board.page);
        let rows = visible.map(|&(lock, role)| lock_row(board, lock, role)).collect();
        table::draw(LOCKS, rows, locks_area, frame.buffer_mut());
    }
    frame.render_widget(footer(board), foot);
}

/// Those that take up a slot; the ones in trouble first, where there are many.
fn hosts(board: &Board) -> Vec<&HostStatus> {
    let all = board.hosts.iter().flat_map(|(status, _)| &status.hosts);
    let mut hosts: Vec<_> = all.filter(|it| !it.is_slot_free()).collect();
    if hosts.len() > 8 {
        hosts.sort_by_key(|it| (it.state == HostState::Live, !it.is_overloaded));
    }
    hosts
}

fn summary(board: &Board) -> Vec<Line<'static>> {
    let mut title = Line::from(board.path.clone().bold());
    if let (at, count @ 2..) = board.place {
        title += format!(" ({} of {count})", at + 1).into();
    }
    if let Some((status, _)) = &board.hosts {
        let (free, slots) = (status.free_slots(), status.superblock.geometry.slots);
        let text = Span::from(format!("  {free} of {slots} slots free"));
        title += if free == 0 { text.red() } else { text };
        let timings = status.superblock.timings;
        let [beat, lease, ride] = [timings.beat, timings.lease, timings.ride_through].map(exact);
        title += format!("  beat {beat}, lease {lease}, ride-through {ride}").dim();
    }
    let mut lines = vec![title, labelled("Locks", locks_summary(board))];
    lines.extend(daemon_summary(board));
    let silence = board.hosts_read_at.elapsed();
    if let Some(failure) = board.failures.iter().flatten().next() {
        lines.push(failure.clone().red().bold().into());
    } else if silence > board.interval + Duration::from_secs(2) {
        let stall =
            format!("No answer from the storage for {}: the tables are old", rough(silence));
        lines.push(stall.red().bold().into());
    }
    lines
}

fn labelled(label: &str, text: impl Into<Span<'static>>) -> Line<'static> {
    Line::from(vec![format!("{label:<10}").cyan(), text.into()])
}

fn locks_summary(board: &Board) -> String {
    let Some(read_at) = board.locks_read_at else { return "reading...".into() };
    let [holds, waits] = [0, 1]
        .map(|role| board.counts.keys().map(|&slot| board.counts_of(slot)[role]).sum::<usize>());
    let mut text = format!("{} listed, {holds} holding, {waits} waiting", board.locks.len());
    if !board.rates.is_empty() {
        let hand_offs = board.rates.values().map(|it| it.hand_offs).sum();
        text += &format!(", {} hand-offs/s", rate(hand_offs));
    }
    if read_at.elapsed() > board.interval + Duration::from_secs(2) {
        text += &format!(" (read {} ago)", rough(read_at.elapsed()));
    }
    text
}

fn daemon_summary(board: &Board) -> Vec<Line<'static>> {
    let only = |text: Span<'static>| vec![labelled("Daemon", text)];
    let local = match &board.daemon {
        Daemon::Absent => return only("none: this is from the disk alone".dim()),
        Daemon::Elsewhere => {
            return only("not in this lockspace: this is from the disk alone".dim());
        }
        Daemon::Failing(why) => return only(why.clone().red()),
        Daemon::Here(local) => local,
    };
    let Some(me) = &local.vitals.membership else { return only("has no lease here".red().bold()) };
    let mut first = labelled("Daemon", "");
    if me.is_riding_through {
        let [stall, limit] = [me.pulse_age, me.ride_through].map(rough);
        first += format!("RIDING THROUGH for {stall} of {limit}, ").red().bold();
    }
    let pulse = local.pulse.map(|it| format!(", pulse {}", brief(it))).unwrap_or_default();
    let (id, margin) = (me.id, me.margin.as_secs_f64());
    first += format!(
        "host {id}, lease {margin:.1}s{pulse}, {} holding, {} waiting",
        me.holds, me.waiting
    )
    .into();
    if me.waiting > 0 {
        first += format!(" (longest {})", brief(me.longest_wait)).into();
    }
    let of = |route: Route| {
        let rate = local.rates.map_or("-".into(), |rates| rate(rates[route as usize]));
        format!("{} {rate}", route.name())
    };
    vec![first, labelled("Grants/s", Route::ALL.map(of).join(", "))]
}

fn rate(per_second: f64) -> String {
    match per_second {
        0.05..9.95 => format!("{per_second:.1}"),
        _ => format!("{:.0}", per_second.abs()),
    }
}

fn host_row(board: &Board, host: &HostStatus) -> [Line<'static>; 10] {
    let is_me = board.membership().is_some_and(|me| me.id == id(host));
    let state = match host.state {
        // Silent on the disk, but the daemon knows better.
        HostState::Silent if is_me || heard(board, host).is_some() => "stalled".yellow(),
        HostState::Live if host.is_overloaded => "overloaded".yellow(),
        HostState::Live => "live".green(),
        _ if host.is_door_shut => "shut".yellow(),
        state => state.name().red().bold(),
    };
    let name = Span::from(escaped(&host.name));
    let [holds, waits] = board.counts_of(host.slot);
    let rates = board.rates.get(&host.slot);
    let witnesses: Vec<_> = host.witnesses.iter().map(|it| escaped(&it.name)).collect();
    [
        host.slot.to_string().into(),
        if is_me { name.bold() } else { name }.into(),
        state.into(),
        lease_left(board, host),
        holds.to_string().into(),
        waits.to_string().into(),
        rates.map_or("-".into(), |it| rate(it.grants)).into(),
        rates.map_or("-".into(), |it| rate(it.hand_offs)).into(),
        host.channel.to_string().into(),
        witnesses.join(", ").into(),
    ]
}

fn id(host: &HostStatus) -> HostId {
    HostId { slot: host.slot, generation: host.generation }
}

/// How long ago the daemon heard from `host`, if that is less than a lease.
fn heard(board: &Board, host: &HostStatus) -> Option<Duration> {
    let peer = board.membership()?.peers.iter().find(|it| it.id == id(host) && it.is_online);
    peer.map(|it| it.silence)
}

/// Exact for the daemon's host. For any other, a lease after its last sign of life: its witnesses
/// may be giving it more, which only it knows.
fn lease_left(board: &Board, host: &HostStatus) -> Line<'static> {
    let Some((status, at)) = &board.hosts else { return Line::default() };
    let (lease, me) = (status.superblock.timings.lease, board.membership());
    // The reading may have taken a while to get here, but it is not the host that is late.
    let age = host.heartbeat.map(|it| at.duration_since(it).unwrap_or_else(|it| it.duration()));
    let is_off_disk = host.channel == Channel::Network || host.state == HostState::Silent;
    let Some(silence) = heard(board, host).filter(|_| is_off_disk).or(age) else {
        return Line::default();
    };
    let left = match me.filter(|me| me.id == id(host)) {
        Some(me) => me.margin,
        None if !matches!(host.state, HostState::Live | HostState::Silent) => {
            return Line::default();
        }
        None if silence < lease => lease - silence,
        None if host.state == HostState::Live => return "by network".dim().into(),
        None => return format!("silent {}", rough(silence)).red().into(),
    };
    let share = left.div_duration_f64(lease).min(1.0);
    let full = (share * BAR as f64).round() as usize;
    let colour = match share {
        0.5.. => Color::Green,
        0.25.. => Color::Yellow,
        _ => Color::Red,
    };
    let text = format!(" {:>4.1}s", left.as_secs_f64());
    Line::from(vec!["━".repeat(full).fg(colour), "╌".repeat(BAR - full).dim(), text.into()])
}

fn lock_row(board: &Board, lock: usize, role: Role) -> [Line<'static>; 7] {
    let lock = &board.locks[lock];
    let on_disk = |it: &Claimant| {
        let host = match it.host_state {
            HostState::Live => escaped(&it.host).into(),
            state => format!("{} ({})", escaped(&it.host), state.name()).red(),
        };
        let age = |since: SystemTime| since.elapsed().unwrap_or_default();
        Some((it.mode, host, it.since.map(age), it.pid, escaped(&it.label)))
    };
    let (state, who) = match role {
        Role::Holder(at) => ("locked".green(), on_disk(&lock.holders[at])),
        Role::Waiter(at) => ("waiting".yellow(), on_disk(&lock.waiters[at])),
        Role::Owner(at) => ("managed".dim(), on_disk(&lock.owners[at])),
        Role::Nobody => ("free".dim(), None),
        Role::LocalWaiter(at) => {
            let who = board.membership().map(|me| {
                let mut all = board.hosts.iter().flat_map(|(status, _)| &status.hosts);
                let host = all.find(|it| id(it) == me.id).map(|it| escaped(&it.name));
                let it = &me.waiters[at];
                (
                    it.mode,
                    host.unwrap_or_default().into(),
                    Some(it.waited + board.daemon_read_at.elapsed()),
                    Some(it.pid),
                    escaped(&it.label),
                )
            });
            ("waiting".yellow(), who)
        }
    };
    let mut state = Line::from(state);
    for (applies, note) in [(lock.is_abandoned, ", abandoned"), (lock.is_damaged, ", damaged")] {
        state.extend(applies.then(|| note.red()));
    }
    let name = escaped(&lock.name).into();
    let Some((mode, host, age, pid, command)) = who else {
        return [name, state, "".into(), "".into(), "".into(), "".into(), "".into()];
    };
    let (age, pid) = (age.map(rough).unwrap_or_default(), pid.map(|it| it.to_string()));
    [
        name,
        state,
        mode.to_string().into(),
        host.into(),
        age.into(),
        pid.unwrap_or_default().into(),
        command.into(),
    ]
}

fn footer(board: &Board) -> Line<'static> {
    let mut line = Line::default();
    if board.is_typing || !board.filter.is_empty() {
        let cursor = if board.is_typing { "_" } else { "" };
        line += format!("/{}{cursor}  ", escaped(&board.filter)).yellow().bold();
    }
    let keys: &[_] = match (board.is_typing, board.shows_only_hosts) {
        (true, _) => &[("Enter", "keep"), ("Esc", "clear")],
        (_, true) => &[("q", "quit"), ("h", "locks"), ("↑↓", "scroll")],
        _ => &[("q", "quit"), ("/", "filter"), ("h", "hosts"), ("↑↓", "scroll")],
    };
    let tab = (board.place.1 > 1).then_some(&("Tab", "next lockspace"));
    for (key, effect) in keys.iter().chain(tab) {
        line.extend([key.bold(), format!(" {effect}  ").dim()]);
    }
    let count = board.lines.len();
    if count > board.page && !board.shows_only_hosts {
        line += format!("{}-{} of {count}", board.scroll + 1, board.scroll + board.page).into();
    }
    line
}
