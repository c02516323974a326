//! Measures what each primitive costs: `reservation-costs DISK DISK DISK ACQUISITIONS PERIOD_MS`.
//!
//! The three are one LUN, seen by three initiators. **It is overwritten.** Two hosts take ten locks
//! in turn, while a bystander writes 4 KiB to the LUN's end every few milliseconds.

use std::error::Error;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use hylock::admin::Primitive;
use hylock::{FormatOptions, Mode, Options, Space, Timings};
use rustix::fs::OFlags;
use rustix::io::Errno;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const LOCKS: u32 = 10;
const BYSTANDERS_PAUSE: Duration = Duration::from_millis(5);

#[repr(align(4096))]
struct Page([u8; 4096]);

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [ada, bob, bystander, count, period] = &arguments[..] else {
        return Err("usage: reservation-costs DISK DISK DISK ACQUISITIONS PERIOD_MS".into());
    };
    let (count, period): (u32, _) = (count.parse()?, Duration::from_millis(period.parse()?));
    println!("primitive MANAGED  per 1000 acquisitions:      bystander's write, ms:");
    println!("                   reservations  conflicts     median     p99     max");
    // SCSI-3 goes last, as its keys rule SCSI-2 out.
    for primitive in [Primitive::Stake, Primitive::Scsi2, Primitive::Scsi3] {
        for (managed, keep) in [("off", Duration::ZERO), ("on", Duration::from_secs(600))] {
            let timings = Timings { keep, lease: Duration::from_secs(60), ..Timings::default() };
            let (hosts, locks) = (4, Some(100));
            let usual = FormatOptions::default();
            hylock::format(
                ada,
                &FormatOptions { hosts, locks, timings, primitive, force: true, ..usual },
            )?;
            // Joining registers its key, without which SCSI-3 would keep it from writing too.
            join(bystander)?.close()?;
            let hosts = [join(ada)?, join(bob)?];

            let is_over = AtomicBool::new(false);
            let (reservations, written) = thread::scope(|scope| {
                let writer = scope.spawn(|| stand_by(bystander, &is_over));
                let reservations = take_turns(&hosts, count, period);
                is_over.store(true, Relaxed);
                (reservations, writer.join().expect("it does not panic"))
            });
            let (conflicts, mut waits) = written?;
            waits.sort();
            let [median, p99, max] =
                [50, 99, 100].map(|it| waits[(waits.len() - 1) * it / 100].as_secs_f64() * 1e3);
            let [reservations, conflicts] =
                [reservations?, conflicts].map(|it| it as f64 * 1000.0 / f64::from(count));
            let name = format!("{primitive:?}").to_lowercase();
            println!(
                "{name:<9} {managed:<8} {reservations:>12.0} {conflicts:>10.0} {median:>10.1} \
                 {p99:>7.1} {max:>7.1}"
            );
            hosts.into_iter().try_for_each(|host| host.close())?;
        }
    }
    Ok(())
}

fn join(disk: &str) -> hylock::Result<Space> {
    Options::new().listen(([127, 0, 0, 1], 0).into()).without_daemon().open(disk)
}

/// Each host takes every lock twice running, so reuse and hand-off are equally common. Gives the
/// number of reservations.
fn take_turns(hosts: &[Space; 2], count: u32, period: Duration) -> Outcome<u64> {
    let taken = || hosts.iter().map(|host| host.stats().reservations).sum::<u64>();
    let (before, start) = (taken(), Instant::now());
    for turn in 0..count {
        thread::sleep((start + period * turn).saturating_duration_since(Instant::now()));
        let host = &hosts[(turn / LOCKS / 2 % 2) as usize];
        drop(host.lock(&format!("lock-{}", turn % LOCKS), Mode::Exclusive)?);
    }
    Ok(taken() - before)
}

/// Gives how many writes met a conflict, and how long each write took with its repeats.
fn stand_by(path: &str, is_over: &AtomicBool) -> io::Result<(u64, Vec<Duration>)> {
    let mut disk =
        File::options().write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path)?;
    let (page, offset) = (Page([0; 4096]), disk.seek(SeekFrom::End(-4096))?);
    let (mut conflicts, mut waits) = (0, Vec::new());
    while waits.is_empty() || !is_over.load(Relaxed) {
        let (start, mut has_conflicted) = (Instant::now(), false);
        while let Err(error) = disk.write_all_at(&page.0, offset) {
            if Errno::from_io_error(&error) != Some(Errno::BADE) {
                return Err(error);
            }
            has_conflicted = true;
            thread::sleep(Duration::from_millis(1));
        }
        waits.push(start.elapsed());
        conflicts += u64::from(has_conflicted);
        thread::sleep(BYSTANDERS_PAUSE);
    }
    Ok((conflicts, waits))
}
