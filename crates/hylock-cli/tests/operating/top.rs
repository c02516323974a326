//! `hylock top`, in a real terminal.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use hylock::Mode::{Exclusive, Shared};
use hylock_core::Io;
use hylock_core::format::{CellHeader, CellSector, ClaimState, Entry};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::common::plant::{Planter, claim};
use crate::common::{HYLOCK, PATIENCE, Rig, SPACE, finish, wait_for, wait_until};
use crate::support::{daemon, open};

/// A tmux server of the test's own, with `top` in its one window and then a pause.
struct Terminal<'a>(&'a Rig, &'a str);

impl<'a> Terminal<'a> {
    fn top(rig: &'a Rig, host: &'a str, arguments: &str) -> Terminal<'a> {
        let terminal = Terminal(rig, host);
        let line = format!("'{HYLOCK}' top -d 100ms {arguments}; echo ended $?; stty -a; sleep 60");
        terminal.tmux(&["new-session", "-d", "-x", "120", "-y", "30", &line]);
        terminal
    }

    fn tmux(&self, words: &[&str]) -> String {
        let mut command = self.0.command(self.1, "tmux");
        finish(command.args(["-u", "-f", "/dev/null", "-S", "tmux"]).args(words)).stdout
    }

    /// The screen, once a line of it has these words in a row.
    #[track_caller]
    fn until(&self, words: &str) -> String {
        wait_for(words, || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
            screen.lines().any(|line| squeezed(line).contains(words)).then_some(screen)
        })
    }

    fn resize(&self, width: u16, height: u16) {
        self.tmux(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn top_says_what_it_lacks() {
    let rig = Rig::new();
    rig.run(["top", SPACE]).fails(64, "needs a terminal", "status --json");
    rig.run(["top"]).fails(64, "no daemon", "name a lockspace");
    rig.run(["top", "absent"]).exits(66);
    rig.run(["top", "-d", "0", SPACE]).exits(64);
}

#[test]
#[ignore = "needs tmux"]
fn the_disk_alone_shows_holders_through_resizes_and_hostile_names() {
    let rig = Rig::new();
    let bob = open(&rig, "bob\x1b[31m");
    let names = ["vm".into(), "\x1b[2J\r\n\u{202e}".into(), "夜".repeat(85), "a\u{301}".repeat(80)];
    let _locks = names.map(|name: String| bob.lock(&name, Exclusive).unwrap());
    let terminal = Terminal::top(&rig, "admin", SPACE);
    terminal.until("4 listed, 4 holding");
    terminal.until(r"\u{1b}[2J\r\n\u{202e} locked exclusive bob\u{1b}[31m");
    assert!(terminal.until("vm locked exclusive").contains("from the disk alone"));

    for (width, height) in [(1, 1), (7, 3), (19, 9), (300, 2), (2, 80), (30, 14)] {
        terminal.resize(width, height);
        terminal.tmux(&["send-keys", "End", "h", "PageDown", "h"]);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    terminal.tmux(&["send-keys", "/", "v", "m", "Enter"]);
    wait_until("the filter", || !terminal.until("vm locked").contains('夜'));
    terminal.resize(120, 30);
    // tmux passes the size on late, and in a narrow terminal stty would scroll the screen.
    terminal.until("PID COMMAND");
    terminal.tmux(&["send-keys", "q"]);
    terminal.until("ended 0");
    assert!(!terminal.until("icanon").contains("-icanon"));
}

#[test]
#[ignore = "needs tmux"]
fn a_daemon_adds_each_of_its_waiters_and_hand_offs_have_a_rate() {
    let rig = Rig::new();
    let _daemon = daemon(&rig, "");
    let (ada, bob) = (open(&rig, "ada"), open(&rig, "bob"));
    let held = bob.lock("vm", Exclusive).unwrap();
    let terminal = Terminal::top(&rig, "ada", "");
    std::thread::scope(|scope| {
        let _held = held;
        for mode in [Shared, Exclusive] {
            let ada = &ada;
            scope.spawn(move || drop(ada.lock("vm", mode)));
        }
        terminal.until("0 holding, 2 waiting (longest");
        terminal.until("vm waiting shared ada");
        terminal.until("vm waiting exclusive ada");
    });
    wait_until("a rate", || {
        [&ada, &bob].into_iter().for_each(|host| drop(host.lock("turns", Exclusive)));
        !terminal.until("hand-offs/s").contains(" 0 hand-offs/s")
    });

    let shell = terminal.tmux(&["display-message", "-p", "#{pane_pid}"]);
    let top =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", shell.trim())).unwrap();
    let top = pidfd_open(Pid::from_raw(top.trim().parse().unwrap()).unwrap(), PidfdFlags::empty());
    let top = top.unwrap();
    drop(terminal);
    let ended = poll(&mut [PollFd::new(&top, PollFlags::IN)], Some(&PATIENCE.try_into().unwrap()));
    let _ = pidfd_send_signal(&top, Signal::KILL);
    assert_eq!(ended, Ok(1), "top outlived its terminal");
}

#[test]
#[ignore = "needs tmux"]
fn a_hundred_thousand_locks_can_be_scrolled_and_filtered() {
    let rig = Rig::formatted("--hosts 2 --locks 100000 --name-length 8 --sector-size 4096");
    let planter = Planter::open(rig.path(SPACE));
    planter.host(0, "bob");
    let names: Vec<_> = (0..100_000).map(|number| format!("vm-{number:05}")).collect();
    let held = Entry::Claim(claim(ClaimState::Locked, Exclusive, 7));
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for name in names.iter().map(String::as_bytes) {
        rows.entry(planter.layout.row_of(name)).or_default().push((name, held));
    }
    let file = std::fs::File::options().write(true).open(rig.path(SPACE)).unwrap();
    for (row, entries) in rows {
        let header = CellHeader { generation: 1, version: 1, ..CellHeader::default() };
        let write = CellSector { header, entries }.write(&planter.layout.row(row), 0, 0);
        let Io::Write { offset, bytes } = write else { unreachable!() };
        file.write_all_at(&bytes, offset).unwrap();
    }
    file.sync_all().unwrap();

    let terminal = Terminal::top(&rig, "admin", SPACE);
    terminal.until("100000 listed, 100000 holding");
    terminal.tmux(&["send-keys", "End"]);
    terminal.until("vm-99999 locked");
    terminal.tmux(&["send-keys", "/", "5", "4", "3", "2", "1"]);
    assert_eq!(terminal.until("/54321_").matches("vm-").count(), 1);
}
