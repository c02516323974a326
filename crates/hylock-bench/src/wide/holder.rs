//! Taking many locks at once, in this process or in one that can be killed with them.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use anyhow::{Context, Result};
use hylock::{Lock, Mode, Space};

use super::scene::Shape;
use crate::process::Process;
use crate::site::Site;
use crate::systems::hylock::{Machine, Way};

const THREADS: usize = 16;

/// Returns the locks, and the seconds for each.
pub fn take_all(space: &Space, shape: Shape) -> Result<(Vec<Lock>, f64)> {
    let started = Instant::now();
    let take_share = |first| -> hylock::Result<Vec<Lock>> {
        let numbers = (first..shape.held).step_by(THREADS);
        numbers.map(|number| space.lock(&shape.name('h', number), Mode::Exclusive)).collect()
    };
    let shares = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|it| scope.spawn(move || take_share(it))).collect();
        let shares = threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
        shares.collect::<hylock::Result<Vec<_>>>()
    })?;
    let each = started.elapsed().as_secs_f64() / shape.held as f64;
    Ok((shares.into_iter().flatten().collect(), each))
}

/// Has a new client of the first host take them all.
pub fn start(site: &Site, shape: Shape) -> Result<(Process, f64)> {
    let (answer, far) = std::io::pipe()?;
    let order = serde_json::to_string(&(site, shape))?;
    let holder = Process::start(
        Process::command("/proc/self/exe").args(["--role", "holder", "--", &order]).stdout(far),
    )?;
    let line = BufReader::new(answer).lines().next().context("the holder gave up")??;
    Ok((holder, line.parse()?))
}

/// The life of that client.
pub fn hold(words: &[OsString]) -> Result<()> {
    let order = words.first().context("no order came")?;
    let (site, shape) = serde_json::from_slice(order.as_encoded_bytes())?;
    let (_locks, each) = take_all(&Machine::new(&site, 0, Way::Daemon).open()?, shape)?;
    println!("{each}");
    loop {
        std::thread::park();
    }
}
