//! Two hosts with daemons of one kind, each with two clients, on a folder of their own.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::LazyLock;

use crate::common::daemon::Daemon;
use crate::common::{HYLOCK, PATIENCE, Rig, Running, finish, start, wait_for, wait_until};

pub const SANLOCK: &str = "/usr/sbin/sanlock";

/// A client's name is its host's number and a letter.
pub const CLIENTS: [&str; 4] = ["1a", "1b", "2a", "2b"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sanlock,
    Hylock,
}

enum Server {
    Sanlock(#[allow(dead_code, reason = "killed on drop")] Running),
    Hylock(Daemon),
}

pub struct Site {
    pub kind: Kind,
    clients: HashMap<String, Client>,
    servers: Vec<Server>,
    pub rig: Rig,
}

impl Site {
    /// Its folder has the empty files `ids`, `leases` and `other`.
    pub fn new(kind: Kind) -> Site {
        let rig = Rig::within("/var/tmp");
        for name in ["ids", "leases", "other"] {
            fs::File::create(rig.path(name)).unwrap();
        }
        let mut site = Site { kind, clients: HashMap::new(), servers: Vec::new(), rig };
        site.switch_to(kind);
        site
    }

    /// Kills the clients and the daemons, and starts daemons of `kind` on the same files.
    pub fn switch_to(&mut self, kind: Kind) {
        self.clients.clear();
        self.servers.clear();
        self.kind = kind;
        self.servers = ["1", "2"].map(|host| self.serve(host)).into();
    }

    fn serve(&self, host: &str) -> Server {
        let folder = self.run_folder(host);
        fs::create_dir_all(&folder).unwrap();
        let server = match self.kind {
            Kind::Sanlock => {
                let mut command = self.command(host, SANLOCK);
                // No watchdog, memory locking, raised priority or log files.
                command.args("daemon -D -w 0 -l 0 -h 0 -L -1 -S -1 -e".split(' ')).arg(host);
                Server::Sanlock(start(command.env("SANLOCK_PRIVILEGED", "0")))
            }
            Kind::Hylock => {
                Server::Hylock(Daemon::start_with(&mut self.command(host, HYLOCK), &["--sanlock"]))
            }
        };
        wait_until("sanlock.sock", || UnixStream::connect(folder.join("sanlock.sock")).is_ok());
        server
    }

    fn run_folder(&self, host: &str) -> PathBuf {
        self.rig.path(format!("state-{host}-{:?}", self.kind))
    }

    /// Runs `program` on a host, where sanlock's client library finds that host's daemon.
    pub fn command(&self, host: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.rig.command(host, program);
        command.env("SANLOCK_RUN_DIR", self.run_folder(host));
        command
    }

    /// What hylock's daemons have logged.
    pub fn logs(&self) -> String {
        let log = |server: &Server| match server {
            Server::Sanlock(_) => String::new(),
            Server::Hylock(daemon) => daemon.running.stderr(),
        };
        self.servers.iter().map(log).collect()
    }

    /// Makes a call, written as a client's name and a line for `client.c`. In calls and answers,
    /// `@` is the site's folder. A client's name as a target is its pid.
    ///
    /// Three more verbs are about the client itself: `exit` kills it, `ended` says whether a signal
    /// has, and `has FILE` says whether its killpath has made that.
    pub fn ask(&mut self, call: &str) -> String {
        self.begin(call);
        self.end(call)
    }

    /// Runs calls, each followed by ` => ` and how its answer must start.
    #[track_caller]
    pub fn expect(&mut self, script: &str) {
        for line in script.lines().map(str::trim) {
            let (call, expected) = line.split_once(" => ").unwrap_or((line, "0"));
            let answer = self.ask(call);
            let is_expected = format!("{answer} ").starts_with(&format!("{expected} "));
            assert!(is_expected, "{:?} answered {answer:?} to: {line}\n{}", self.kind, self.logs());
        }
    }

    /// The first half of [`Site::ask`], so that several sites can work at once.
    pub fn begin(&mut self, call: &str) {
        let (name, line) = call.split_once(' ').unwrap();
        if matches!(line.split(' ').next(), Some("exit" | "ended" | "has")) {
            return;
        }
        let mut words: Vec<_> = line.split(' ').map(String::from).collect();
        if let Some(target) = words.get_mut(1).filter(|it| CLIENTS.contains(&it.as_str())) {
            *target = self.client(target).process.id().to_string();
        }
        let line = words.join(" ").replace('@', &self.folder());
        self.client(name).send(&line);
    }

    pub fn end(&mut self, call: &str) -> String {
        let (name, line) = call.split_once(' ').unwrap();
        match line.split_once(' ').unwrap_or((line, "")) {
            ("exit", _) => {
                let pid = self.client(name).process.id();
                self.clients.remove(name);
                wait_until("the daemon to see an exit", || {
                    self.ask(&format!("{name} inquire {pid} none")) == "-3"
                });
                "0".into()
            }
            ("ended", _) => match self.client(name).process.try_wait().unwrap() {
                Some(status) => format!("by signal {}", status.signal().unwrap_or(0)),
                None => "no".into(),
            },
            ("has", file) => self.rig.path(file).exists().to_string(),
            _ => self.client(name).receive().replace(&self.folder(), "@"),
        }
    }

    /// sanlock releases the leases of a client that is gone, and orphans, in the background.
    pub fn finish_releases(&self, host: &str) {
        wait_until("sanlock's releases", || {
            let mut status = self.command(host, SANLOCK);
            self.kind == Kind::Hylock
                || !finish(status.args(["client", "status"])).succeeds().stdout.contains(" REM\n")
        });
    }

    fn folder(&self) -> String {
        self.rig.path("").to_str().unwrap().trim_end_matches('/').into()
    }

    fn client(&mut self, name: &str) -> &mut Client {
        if !self.clients.contains_key(name) {
            let client = Client::start(self.command(&name[..1], &*PROGRAM));
            self.clients.insert(name.into(), client);
        }
        self.clients.get_mut(name).unwrap()
    }
}

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("sanlock-client");
    // Another run of the tests may be using the last one.
    let fresh = program.with_extension(std::process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drop_in/client.c");
    let mut compiler = Command::new("cc");
    finish(compiler.args(["-Wall", source, "-lsanlock_client", "-o"]).arg(&fresh)).succeeds();
    fs::rename(fresh, &program).unwrap();
    program
});

/// Killed on drop.
struct Client {
    process: Child,
    line: BufReader<UnixStream>,
}

impl Client {
    fn start(mut command: Command) -> Client {
        let (line, far) = UnixStream::pair().unwrap();
        line.set_read_timeout(Some(PATIENCE)).unwrap();
        command.stdin(OwnedFd::from(far.try_clone().unwrap())).stdout(OwnedFd::from(far));
        let mut client = Client { process: command.spawn().unwrap(), line: BufReader::new(line) };
        drop(command);
        // Registering gets no reply.
        wait_for("a client to register", || {
            client.send("inquire self none");
            (client.receive() == "0").then_some(())
        });
        client
    }

    /// A client that is gone shows in its answer.
    fn send(&mut self, line: &str) {
        let _ = self.line.get_mut().write_all(format!("{line}\n").as_bytes());
    }

    fn receive(&mut self) -> String {
        let mut answer = String::new();
        match self.line.read_line(&mut answer) {
            Ok(1..) => answer.trim_end().into(),
            other => format!("no answer: {other:?}"),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
