//! What the machine itself takes for the steps that any such lock is made of.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use aligned_vec::{AVec, ConstAlign};
use anyhow::Result;
use hylock::disk::{Access, Disk};

use crate::meter::{Meter, Sample};
use crate::site::{MIB, Site};

pub const NAME: &str = "floor";

type Measure = fn(&Site, Duration) -> Result<Sample>;

pub const ALL: [(&str, Measure); 4] =
    [("write", write), ("row-read", read), ("tcp-round-trip", tcp), ("unix-round-trip", unix)];

const FILE_MEBIBYTES: usize = 128;

/// About what a request for a lock takes, encrypted.
const MESSAGE_LENGTH: usize = 64;

pub fn start(site: &Site) -> Result<()> {
    site.write_disk(FILE_MEBIBYTES)
}

/// One sector, durably.
fn write(site: &Site, length: Duration) -> Result<Sample> {
    on_disk(site, length, site.sector_size, |file, bytes, offset| file.write_all_at(bytes, offset))
}

fn read(site: &Site, length: Duration) -> Result<Sample> {
    on_disk(site, length, site.row_length, |file, bytes, offset| file.read_exact_at(bytes, offset))
}

fn on_disk(
    site: &Site,
    length: Duration,
    size: usize,
    transfer: fn(&File, &mut [u8], u64) -> io::Result<()>,
) -> Result<Sample> {
    let file = File::from(Disk::open(site.disk(), Access::Write)?.as_fd().try_clone_to_owned()?);
    let mut bytes = AVec::<u8, ConstAlign<4096>>::from_slice(4096, &vec![1; size]);
    let mut place = 0;
    repeat(length, || {
        // Scattered, as rows are.
        place = (place + 37) % FILE_MEBIBYTES;
        transfer(&file, &mut bytes, (place * MIB) as u64)
    })
}

fn tcp(_: &Site, length: Duration) -> Result<Sample> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (near, (far, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    round_trips(near, far.into(), length)
}

fn unix(_: &Site, length: Duration) -> Result<Sample> {
    let (near, far) = UnixStream::pair()?;
    round_trips(near, far.into(), length)
}

fn round_trips(mut near: impl Read + Write, far: OwnedFd, length: Duration) -> Result<Sample> {
    let mut child = Command::new("/proc/self/exe").args(["--role", "echo"]).stdin(far).spawn()?;
    let mut bytes = [0; MESSAGE_LENGTH];
    let mut round_trip = || near.write_all(&bytes).and_then(|()| near.read_exact(&mut bytes));
    // The first waits for the process to start.
    round_trip()?;
    let sample = repeat(length, round_trip);
    drop(near);
    child.wait()?;
    sample
}

/// The far end of a round trip, on the socket that is its standard input.
pub fn echo() -> Result<()> {
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut bytes = [0; MESSAGE_LENGTH];
    while socket.read_exact(&mut bytes).is_ok() {
        socket.write_all(&bytes)?;
    }
    Ok(())
}

fn repeat(length: Duration, mut operation: impl FnMut() -> io::Result<()>) -> Result<Sample> {
    let mut meter = Meter::start(length);
    while !meter.is_over() {
        let started = Instant::now();
        operation()?;
        meter.record(started, Duration::ZERO);
    }
    Ok(meter.finish())
}
