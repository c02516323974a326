//! How long the storage takes over what a host does every beat.

use std::time::Duration;

use hylock_core::Timings;
use hylock_core::format::Superblock;

use super::super::reader::Reader;
use super::{Check, Exam, Finding};
use crate::disk::Disk;
use crate::{Lock, Result, clock};

pub(super) const CHECK: Check = Check("latency");

const SAMPLES: usize = 32;
/// Slow storage gets fewer samples.
const PERIOD: Duration = Duration::from_secs(2);

pub(super) fn examine(exam: &Exam, disk: &Disk, space: &Superblock, lock: &mut Lock) -> Result<()> {
    let (mut reader, scan) = (Reader::new(disk)?, space.layout().scan());
    let (mut reads, mut writes, began) = (Vec::new(), Vec::new(), clock::now());
    while reads.len() < SAMPLES && (reads.is_empty() || clock::now() - began < PERIOD) {
        exam.go_on()?;
        let start = clock::now();
        reader.read(&scan)?;
        let middle = clock::now();
        lock.set_value([reads.len() as u8])?;
        reads.push(middle - start);
        writes.push(clock::now() - middle);
    }
    exam.say(judge(reads, writes, &space.timings));
    Ok(())
}

fn judge(reads: Vec<Duration>, writes: Vec<Duration>, timings: &Timings) -> Finding {
    let [(read, slowest_read), (write, slowest_write)] = [reads, writes].map(|mut times| {
        times.sort();
        (times[times.len() / 2], times[times.len() - 1])
    });
    let (Timings { beat, lease, .. }, slowest) = (timings, slowest_read.max(slowest_write));
    let text = format!(
        "a write takes {write:.1?} and a read of the heartbeats {read:.1?}; the slowest took \
         {slowest:.1?}"
    );
    let help =
        "use storage that is faster or less busy, or format with a longer --beat and --lease";
    // A lease runs from the start of one write, and the next must have ended within it.
    if slowest >= *lease / 2 {
        CHECK.failure(format!("{text}, and two like it outlast the lease of {lease:?}"), help)
    } else if slowest > *beat {
        CHECK.warning(format!("{text}, which is more than the beat of {beat:?}"), help)
    } else {
        CHECK.ok(format!("{text}, against a beat of {beat:?} and a lease of {lease:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Severity::*;
    use super::*;

    #[test]
    fn the_slowest_sample_is_held_against_the_beat_and_the_lease() {
        let severity = |millis| {
            let times = |slowest| [1, slowest, 1].map(Duration::from_millis).to_vec();
            judge(times(1), times(millis), &Timings::default()).severity
        };
        assert_eq!([1000, 1001, 4999, 5000].map(severity), [Ok, Warning, Warning, Failure]);
    }
}
