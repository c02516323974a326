//! sanlock at its best settings: one daemon a host, used through its C client library.
//!
//! A small C program, built at run time, makes the calls, so the workspace builds without sanlock.
//! It times each call, and the rest of the trip to it and back is taken off sanlock's clock.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Locker, Name, System};
use crate::site::Site;

pub const SYSTEM: System = System { name: "sanlock", install, join };

/// sanlock's locks must be formatted beforehand, a mebibyte each, which is not on its clock. It
/// keeps nothing of a released lock, so names go round a pool of this many.
const RESOURCES: u64 = 128;

const REMEDY: &str = "on Debian, `apt-get install sanlock libsanlock-dev gcc`";

fn install(site: &Site) -> Result<()> {
    daemon()?;
    let source = site.local.join("sanlock-driver.c");
    std::fs::write(&source, include_str!("sanlock-driver.c"))?;
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-o"]).arg(driver(site)).arg(source).arg("-lsanlock_client");
    let built = compiler.output().with_context(|| format!("cannot run `cc`; {REMEDY}"))?;
    let complaint = String::from_utf8_lossy(&built.stderr);
    ensure!(built.status.success(), "cannot build its client; {REMEDY}\n{}", complaint.trim());
    Ok(())
}

fn daemon() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Debian puts it in sbin, beside a bin that is on everyone's PATH.
    let mut places = (std::env::split_paths(&path))
        .flat_map(|folder| [folder.join("sanlock"), folder.with_file_name("sbin").join("sanlock")]);
    places.find(|it| it.is_file()).with_context(|| format!("it is not on PATH; {REMEDY}"))
}

fn driver(site: &Site) -> PathBuf {
    site.local.join("sanlock-driver")
}

fn join(site: &Site, index: usize) -> Result<Box<dyn Locker>> {
    let leases = site.written_file("sanlock.leases", 1 + RESOURCES as usize)?;
    let run_dir = site.local.join(format!("sanlock-{index}"));
    std::fs::create_dir(&run_dir)?;
    let (line, far) = UnixStream::pair()?;
    let driver = Command::new(driver(site))
        .args([daemon()?, leases])
        .args([index as u64 + 1, site.sector_size as u64, RESOURCES].map(|it| it.to_string()))
        .env("SANLOCK_RUN_DIR", run_dir)
        .env("SANLOCK_PRIVILEGED", "0")
        // Or the daemon maps and unmaps its I/O buffer in every call.
        .env("MALLOC_MMAP_THRESHOLD_", "16777216")
        .env("MALLOC_TRIM_THRESHOLD_", "268435456")
        .stdin(OwnedFd::from(far))
        .stdout(Stdio::null())
        .spawn()?;
    let mut client = Client { driver, line, held: 0, overhead: Duration::ZERO };
    client.answer()?;
    Ok(Box::new(client))
}

struct Client {
    driver: Child,
    line: UnixStream,
    held: Name,
    overhead: Duration,
}

/// As the driver numbers them.
enum Verb {
    Acquire = 0,
    Release = 1,
}

impl Client {
    /// Returns false if another host has the lock.
    fn call(&mut self, verb: Verb, name: Name) -> Result<bool> {
        let started = Instant::now();
        let request = [verb as u64, name % RESOURCES].map(u64::to_ne_bytes);
        self.line.write_all(request.as_flattened())?;
        let [is_done, nanoseconds] = self.answer()?;
        self.overhead += started.elapsed().saturating_sub(Duration::from_nanos(nanoseconds));
        Ok(is_done != 0)
    }

    fn answer(&mut self) -> Result<[u64; 2]> {
        let mut bytes = [[0; 8]; 2];
        self.line.read_exact(bytes.as_flattened_mut()).context("sanlock's client gave up")?;
        Ok(bytes.map(u64::from_ne_bytes))
    }
}

impl Locker for Client {
    fn lock(&mut self, name: Name) -> Result<Option<u64>> {
        ensure!(self.try_lock(name)?, "sanlock refused a lock that nobody holds");
        Ok(None)
    }

    fn try_lock(&mut self, name: Name) -> Result<bool> {
        self.held = name;
        self.call(Verb::Acquire, name)
    }

    fn unlock(&mut self) -> Result<()> {
        self.call(Verb::Release, self.held).map(drop)
    }

    fn take_overhead(&mut self) -> Duration {
        std::mem::take(&mut self.overhead)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.line.shutdown(Shutdown::Both);
        let _ = self.driver.wait();
    }
}
