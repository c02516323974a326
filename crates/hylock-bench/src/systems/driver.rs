//! A client in another language, as a process that makes one call for each order.
//!
//! An order is two words, and so is its answer: the call's result, and the nanoseconds that it
//! took. The rest of the trip is the benchmark's own overhead.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::process::Process;

pub struct Driver {
    line: UnixStream,
    overhead: Duration,
    _process: Process,
}

impl Driver {
    /// Its standard input is a socket, on which it also answers.
    pub fn start(command: &mut Command) -> Result<Driver> {
        let (line, far) = UnixStream::pair()?;
        let _process = Process::start(command.stdin(OwnedFd::from(far)))?;
        Ok(Driver { line, overhead: Duration::ZERO, _process })
    }

    pub fn call(&mut self, verb: u64, name: u64) -> Result<u64> {
        let started = Instant::now();
        let mut words = [verb, name].map(u64::to_ne_bytes);
        self.line.write_all(words.as_flattened())?;
        self.line.read_exact(words.as_flattened_mut()).context("its client gave up")?;
        let [result, nanoseconds] = words.map(u64::from_ne_bytes);
        self.overhead += started.elapsed().saturating_sub(Duration::from_nanos(nanoseconds));
        Ok(result)
    }

    pub fn take_overhead(&mut self) -> Duration {
        std::mem::take(&mut self.overhead)
    }
}
