//! One of the demo's hosts: a process that uses the library as it is told.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use hylock::{Error, Lock, Mode, Options, Space};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize)]
enum Order {
    Join(OsString),
    Hold(String),
    Try(String),
    TakeTurn(String, Duration),
    CountFailedWrites,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub token: u64,
    pub was_abandoned: bool,
    pub waited: Duration,
}

/// The demo's end of it. The process ends when this is dropped, or the demo dies.
pub struct Host {
    name: &'static str,
    process: Option<Pid>,
    line: BufReader<UnixStream>,
}

impl Host {
    /// Call it before any thread starts.
    pub fn start(name: &'static str) -> Result<Host> {
        let (near, far) = UnixStream::pair()?;
        let process = hylock_sys::fork(|| u8::from(obey(name, &far).is_err()))?;
        Ok(Host { name, process: Some(process), line: BufReader::new(near) })
    }

    pub fn join(&mut self, space: &Path) -> Result<()> {
        self.ask(Order::Join(space.into()))
    }

    /// Waits for a lock, and keeps it.
    pub fn hold(&mut self, lock: &str) -> Result<Held> {
        self.ask(Order::Hold(lock.into()))
    }

    pub fn try_lock(&mut self, lock: &str) -> Result<bool> {
        self.ask(Order::Try(lock.into()))
    }

    /// Takes a lock and releases it. Gives the wait, unless its patience or the storage gave out.
    pub fn take_turn(&mut self, lock: &str, patience: Duration) -> Result<Option<Duration>> {
        self.ask(Order::TakeTurn(lock.into(), patience))
    }

    /// It is an error if a lock that it kept has been lost.
    pub fn failed_writes(&mut self) -> Result<u64> {
        self.ask(Order::CountFailedWrites)
    }

    /// Under a file size limit of zero, the kernel fails every write to a file. That needs no root.
    pub fn let_write(&self, may_write: bool) -> Result<()> {
        let usual = process::getrlimit(Resource::Fsize);
        let limit = if may_write { usual } else { Rlimit { current: Some(0), ..usual } };
        process::prlimit(Some(self.process.context("it is dead")?), Resource::Fsize, limit)?;
        Ok(())
    }

    /// It has no guard to report its death, so to its peers this is a machine that vanishes.
    pub fn kill(&mut self) {
        if let Some(pid) = self.process.take() {
            let _ = process::kill_process(pid, Signal::KILL);
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
    }

    fn ask<T: DeserializeOwned>(&mut self, order: Order) -> Result<T> {
        let name = self.name;
        let mut answer = String::new();
        send(self.line.get_ref(), &order)
            .and_then(|()| Ok(self.line.read_line(&mut answer)?))
            .ok()
            .filter(|&length| length > 0)
            .with_context(|| format!("the host {name} has ended"))?;
        serde_json::from_str::<Result<T, String>>(&answer)?.map_err(|it| anyhow!("{name}: {it}"))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
    }
}

fn send(mut line: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(line.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn obey(name: &'static str, line: &UnixStream) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    hylock_sys::close_all_except(&[line.as_fd()])?;
    let mut actor = Actor { name, space: None, kept: Vec::new() };
    for order in BufReader::new(line).lines() {
        let answer = actor.act(serde_json::from_str(&order?)?);
        send(line, &answer.map_err(|error| error.to_string()))?;
    }
    Ok(())
}

/// The process's own end.
struct Actor {
    name: &'static str,
    space: Option<Space>,
    kept: Vec<Lock>,
}

impl Actor {
    fn act(&mut self, order: Order) -> Result<Value> {
        let began = Instant::now();
        let space = || self.space.as_ref().context("it has not joined");
        Ok(match order {
            Order::Join(path) => {
                // Whatever the user's variables say, it stays on loopback and in the demo's folder.
                let options = Options::new()
                    .host(self.name)
                    .state_dir(Path::new(&path).with_file_name(self.name))
                    .listen(([127, 0, 0, 1], 0).into())
                    .no_network(false)
                    .overload("off".parse()?);
                self.space = Some(options.without_daemon().without_guard().open(path)?);
                Value::Null
            }
            Order::Hold(name) => {
                let lock = space()?.lock(&name, Mode::Exclusive)?;
                let (token, was_abandoned) = (lock.token(), lock.was_abandoned());
                self.kept.push(lock);
                json!(Held { token, was_abandoned, waited: began.elapsed() })
            }
            Order::Try(name) => match space()?.try_lock(&name, Mode::Exclusive) {
                Err(Error::Busy) => json!(false),
                taken => taken.map(|_| json!(true))?,
            },
            Order::TakeTurn(name, patience) => {
                match space()?.lock_timeout(&name, Mode::Exclusive, patience) {
                    Err(Error::TimedOut | Error::Storage { .. }) => Value::Null,
                    taken => taken.map(|_| json!(began.elapsed()))?,
                }
            }
            Order::CountFailedWrites => {
                self.kept.iter().try_for_each(Lock::check)?;
                json!(space()?.stats().io_errors)
            }
        })
    }
}
