//! An interactive shell on a real pseudo-terminal, which runs `run` as a job or inside a script.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::common::{HYLOCK, PATIENCE, Rig, SPACE, wait_until};
use crate::support::{PATIENT, RunRig, UNTIL_GO, is_alive, is_stopped};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    leader: Child,
}

impl Terminal {
    /// Starts a session whose leader is `words`. `$run` stands for `hylock run test.locks job --`.
    fn with(rig: &Rig, words: &[&str]) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let side = || -> OwnedFd { ioctl_tiocgptpeer(&master, flags).unwrap() };
        let mut command = rig.command("tty", "setsid");
        command.args(["--ctty", "env", "--default-signal"]).args(words);
        command.env("run", format!("{HYLOCK} run {SPACE} job --")).env("PS1", "prompt:");
        command.env("TERM", "dumb").env("HISTFILE", "").env("LC_ALL", "C");
        let leader = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let keyboard = File::from(master);
        let screen = Arc::new(Mutex::new(String::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                *shown.lock().unwrap() += &String::from_utf8_lossy(&bytes[..count]);
            }
        });
        Terminal { keyboard, screen, leader }
    }

    /// An interactive shell that has been told to run `line`, directly or as part of a script.
    fn running(rig: &Rig, line: &str, is_in_script: bool) -> Terminal {
        let mut terminal = Terminal::with(rig, &["bash", "--norc", "--noprofile", "-i"]);
        terminal.expect("prompt:");
        let script = format!("{line}\nstatus=$?; touch carried-on; exit $status\n");
        fs::write(rig.path("script"), script).unwrap();
        terminal.press(&format!("{}\n", if is_in_script { "bash script" } else { line }));
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and forgets the screen up to its end.
    #[track_caller]
    fn expect(&self, text: &str) {
        let started = std::time::Instant::now();
        wait_until(text, || {
            let mut screen = self.screen.lock().unwrap();
            assert!(started.elapsed() < PATIENCE / 2, "no {text:?} on the screen:\n{screen}");
            screen.find(text).map(|at| drop(screen.drain(..at + text.len()))).is_some()
        });
    }

    #[track_caller]
    fn expect_status(&mut self, status: u8) {
        self.expect("prompt:");
        self.press("echo status=$?.\n");
        self.expect(&format!("status={status}."));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.leader.kill();
        let _ = self.leader.wait();
    }
}

/// Echoes two lines from the terminal, and says `got` only once it has read the first.
const READER: &str = "$run sh -c 'echo $$ > pid; read a; echo got-$a; read a; echo got-$a'";

#[test]
fn the_command_reads_the_terminal_and_survives_ctrl_z_and_fg() {
    for is_in_script in [false, true] {
        let rig = Rig::formatted(PATIENT);
        let mut terminal = Terminal::running(&rig, READER, is_in_script);
        let command = rig.await_process("pid");
        terminal.press("one\n");
        terminal.expect("got-one");
        terminal.press(CTRL_Z);
        terminal.expect("Stopped");
        terminal.expect("prompt:");
        assert!(is_stopped(command.pid));
        rig.run_job("bob", "-n", "true").exits(1);

        terminal.press("fg\n");
        wait_until("the command to carry on", || !is_stopped(command.pid));
        terminal.press("two\n");
        terminal.expect("got-two");
        terminal.expect_status(0);
        assert_eq!(rig.next_abandoned(), "0");
    }
}

#[test]
fn ctrl_z_and_fg_reach_a_command_that_never_touches_the_terminal() {
    let rig = Rig::formatted(PATIENT);
    let line = "$run sh -c 'echo $$ > pid; exec sleep 600'";
    let mut terminal = Terminal::running(&rig, line, true);
    let command = rig.await_process("pid");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    wait_until("the command to stop", || is_stopped(command.pid));
    terminal.press("fg\n");
    wait_until("the command to carry on", || !is_stopped(command.pid));
    terminal.press(CTRL_C);
    terminal.expect_status(130);
}

#[test]
fn ctrl_c_ends_the_command_its_children_and_the_script_around_it() {
    for is_in_script in [false, true] {
        for first in ["true", "read a"] {
            let rig = Rig::formatted(PATIENT);
            fs::write(rig.path("child"), "echo $$ > pid; exec sleep 600").unwrap();
            let line = format!("$run sh -c 'echo > started; {first}; sh child; true'");
            let mut terminal = Terminal::running(&rig, &line, is_in_script);
            rig.await_line("started");
            terminal.press("\n");
            let child = rig.await_process("pid");
            terminal.press(CTRL_C);
            terminal.expect_status(130);
            assert!(!is_alive(&child) && !rig.path("carried-on").exists());
            assert_eq!(rig.next_abandoned(), "1");
        }
    }
}

#[test]
fn ctrl_c_reaches_a_command_that_makes_a_group_of_its_own() {
    let rig = Rig::formatted(PATIENT);
    let line = "$run timeout 600 sh -c 'echo > ready; exec sleep 600'";
    let mut terminal = Terminal::running(&rig, line, false);
    rig.await_line("ready");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
}

#[test]
fn a_script_has_its_terminal_back_after_the_command() {
    let rig = Rig::formatted(PATIENT);
    let line = "$run sh -c 'echo > ready; read a; echo inner-$a'; read a; echo outer-$a";
    let mut terminal = Terminal::running(&rig, line, true);
    rig.await_line("ready");
    terminal.press("one\n");
    terminal.expect("inner-one");
    terminal.press("two\n");
    terminal.expect("outer-two");
}

#[test]
fn a_background_job_that_reads_the_terminal_stops_until_fg() {
    for job in [READER, "bash reader"] {
        let rig = Rig::formatted(PATIENT);
        fs::write(rig.path("reader"), format!("{READER}; true")).unwrap();
        let mut terminal = Terminal::running(&rig, &format!("set -b; {job} &"), false);
        terminal.expect("Stopped");
        let command = rig.await_process("pid");
        terminal.press("fg\n");
        wait_until("the command to carry on", || !is_stopped(command.pid));
        terminal.press("one\ntwo\n");
        terminal.expect("got-two");
    }
}

#[test]
fn a_wait_shows_the_holder_and_ctrl_c_ends_it() {
    let rig = Rig::formatted(PATIENT);
    let _holder = rig.hold("ada", "");
    wait_until("the holder to show", || rig.lock_status("job")["holders"][0]["host"] == "ada");
    let mut terminal = Terminal::running(&rig, "$run touch ran", false);
    terminal.expect("waiting for \"job\", held by ada");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
    rig.await_waiters(0);
    assert!(!rig.path("ran").exists());
}

#[test]
fn ctrl_z_does_not_strand_a_run_that_no_shell_could_continue() {
    let rig = Rig::formatted(PATIENT);
    let script = format!("echo > ready; {UNTIL_GO}; echo finished");
    let mut terminal = Terminal::with(&rig, &[HYLOCK, "run", SPACE, "job", "sh", "-c", &script]);
    rig.await_line("ready");
    terminal.press(CTRL_Z);
    terminal.expect("^Z");
    rig.go();
    terminal.expect("finished");
}
