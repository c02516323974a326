//! A daemon on the machine `ada`, and clients of it.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use hylock::{Options, Space};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::common::{Outcome, Rig, Running, SPACE, finish, start, wait_for, wait_until};

pub const DIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../dist");

/// `hylock daemon` in the rig's lockspace, with this in its file `hylock.toml`.
pub fn daemon_command(rig: &Rig, config: &str) -> Command {
    std::fs::write(rig.path("hylock.toml"), config).unwrap();
    rig.hylock("ada", ["daemon", "--watchdog", "off", "--config", "hylock.toml", SPACE])
}

pub fn daemon(rig: &Rig, config: &str) -> Running {
    ready(start(&mut daemon_command(rig, config)))
}

pub fn ready(daemon: Running) -> Running {
    await_log(&daemon, "joined as host");
    await_log(&daemon, "is ready");
    daemon
}

#[track_caller]
pub fn await_log(process: &Running, text: &str) {
    wait_until(text, || process.stderr().contains(text));
}

/// This process, as one of the machine `host`: a client if a daemon runs there, or else a host.
pub fn open(rig: &Rig, host: &str) -> Space {
    let options = Options::new().host(host).state_dir(rig.path(format!("state-{host}")));
    let options = options.listen("127.0.0.1:0".parse().unwrap()).holder(77, "tester");
    // A slow pulse would show as a change of state.
    options.overload("off".parse().unwrap()).without_guard().open(rig.path(SPACE)).unwrap()
}

/// `None` if I/O did not come to rest in time, which puts a reload off and harms nothing.
pub fn try_reload(rig: &Rig) -> Option<Outcome> {
    let outcome = finish(&mut rig.hylock("ada", ["reload"]));
    (!outcome.stderr.contains("help: reload again when")).then_some(outcome)
}

pub fn send(process: &Running, signal: Signal) {
    kill_process(Pid::from_raw(process.pid() as i32).unwrap(), signal).unwrap();
}

/// The page, once it has a line that starts with `name` and ends with `end`.
#[track_caller]
pub fn scrape_until(daemon: &Running, name: &str, end: &str) -> String {
    let page = || {
        let log = daemon.stderr();
        let address = log.rsplit_once("metrics at http://")?.1.split_once('/')?.0;
        let mut stream = TcpStream::connect(address).ok()?;
        stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").ok()?;
        Some(std::io::read_to_string(stream).ok()?.split_once("\r\n\r\n")?.1.to_owned())
    };
    let has_it = |page: &String| page.lines().any(|it| it.starts_with(name) && it.ends_with(end));
    wait_for(&format!("{name} ...{end}"), || page().filter(has_it))
}

/// The events so far of a `watch --json`, once `count` of them are of this kind.
#[track_caller]
pub fn events_until(watcher: &Running, count: usize, kind: &str) -> Vec<Value> {
    wait_for(kind, || {
        let text = watcher.stdout();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let events: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        (events.iter().filter(|it| it["event"] == kind).count() >= count).then_some(events)
    })
}
