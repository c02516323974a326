//! A [`Snapshot`] for Prometheus. No label names a lock, a client or a peer, so the number of
//! series depends only on the number of lockspaces. `dist/hylock.rules.yml` has the alerts.

mod http;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use hylock::observe::{BOUNDS, Histogram, Membership, Vitals};
use hylock_core::Route;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(crate) use http::serve;

use crate::observatory::Snapshot;

/// A name, its help, and how to read it.
type Reading<From, To> = (&'static str, &'static str, fn(&From) -> To);

const GAUGES: &[Reading<Membership, f64>] = &[
    ("lease_seconds", "The lockspace's lease.", |it| it.lease.as_secs_f64()),
    ("lease_margin_seconds", "Time until the lease ends unless renewed.", |it| {
        it.margin.as_secs_f64()
    }),
    ("ride_through_seconds", "The lockspace's ride-through.", |it| it.ride_through.as_secs_f64()),
    ("pulse_age_seconds", "Time since the last heartbeat that the storage took.", |it| {
        it.pulse_age.as_secs_f64()
    }),
    ("riding_through", "1 while a stall has outlasted a lease.", |it| it.is_riding_through.into()),
    ("overloaded", "1 while this host is overloaded.", |it| it.is_overloaded.into()),
    ("witnesses", "Hosts that can carry this one through a stall.", |it| it.witnesses as f64),
    ("slots", "Hosts that the lockspace has room for.", |it| it.slots as f64),
    ("slots_free", "Hosts that could still join.", |it| it.free_slots as f64),
    ("peers", "Other hosts whose claims stand.", |it| it.peers.len() as f64),
    ("peers_silent", "Those of them not heard for a lease.", |it| {
        it.peers.iter().filter(|peer| !peer.is_online).count() as f64
    }),
    ("locks_held", "Locks that this host's clients hold.", |it| it.holds as f64),
    ("waiters", "Requests of theirs that wait.", |it| it.waiting as f64),
    ("longest_wait_seconds", "How long the oldest has waited.", |it| it.longest_wait.as_secs_f64()),
];

const COUNTERS: &[Reading<Vitals, u64>] = &[
    ("stalls", "Stalls of the storage that outlasted a lease.", |it| it.stalls),
    ("lapses", "Leases lost.", |it| it.lapses),
    ("takeovers", "Dead hosts whose locks this one has freed.", |it| it.takeovers),
    ("io_errors", "Reads and writes that failed.", |it| it.io_errors),
];

enum Sample {
    Gauge(f64),
    Counter(u64),
    Histogram(Histogram),
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

pub(crate) fn render(snapshot: Arc<Snapshot>) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("hylock"), String::new());
    registry.register_collector(Box::new(Page(snapshot)));
    prometheus_text::encode(&mut page, &registry).expect("a string takes any text");
    page
}

#[derive(Debug)]
struct Page(Arc<Snapshot>);

impl Collector for Page {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (Page(snapshot), out) = (self, &mut out);
        // Two files can have had one path. The one with a lease wins, and else the later.
        let mut all: Vec<_> = snapshot.spaces.iter().collect();
        all.sort_by_key(|it| it.membership.is_some());
        let spaces: BTreeMap<_, _> = all.into_iter().map(|it| (it.path.as_str(), it)).collect();
        let each = |samples: &dyn Fn(&Vitals) -> Vec<(Labels<'static>, Sample)>| {
            let of = |(&path, &it)| {
                let samples = samples(it).into_iter();
                samples.map(move |(more, sample)| ([vec![("space", path)], more].concat(), sample))
            };
            spaces.iter().flat_map(of).collect::<Vec<(Labels<'_>, Sample)>>()
        };
        let alone = |sample| vec![(Vec::new(), sample)];
        let by_route = |it: &Vitals, sample: fn(Histogram) -> Sample| {
            let of =
                |route: Route| (vec![("path", route.name())], sample(it.grants[route as usize]));
            Route::ALL.map(of).into()
        };

        let is_member = |it: &Vitals| alone(Sample::Gauge(it.membership.is_some().into()));
        family(out, "member", "1 while this host has a lease.", each(&is_member))?;
        for (name, help, read) in GAUGES {
            let gauge = |it: &Vitals| it.membership.as_ref().map(|it| Sample::Gauge(read(it)));
            family(out, name, help, each(&|it| gauge(it).map(alone).unwrap_or_default()))?;
        }
        for (name, help, read) in COUNTERS {
            family(out, name, help, each(&|it| alone(Sample::Counter(read(it)))))?;
        }
        let grants = each(&|it| by_route(it, |waits| Sample::Counter(waits.count())));
        family(out, "grants", "Locks granted, by what it took.", grants)?;
        let waits = each(&|it| by_route(it, Sample::Histogram));
        family(out, "wait_seconds", "Time from a request to its grant.", waits)?;
        let pulses = each(&|it| alone(Sample::Histogram(it.pulses)));
        family(out, "pulse_seconds", "Time to write a heartbeat.", pulses)?;
        let refusals = each(&|it| {
            let all = [("deadlock", it.deadlocks), ("row_full", it.full_rows)];
            all.map(|(reason, count)| (vec![("reason", reason)], Sample::Counter(count))).into()
        });
        family(out, "refusals", "Calls refused, by reason.", refusals)?;

        let version = vec![(vec![("version", snapshot.version.as_str())], Sample::Gauge(1.0))];
        family(out, "build_info", "The daemon's version.", version)?;
        let uptime = alone(Sample::Gauge(snapshot.uptime.as_secs_f64()));
        family(out, "uptime_seconds", "Time since the start or the last reload.", uptime)?;
        let watchers = alone(Sample::Gauge(snapshot.watchers as f64));
        family(out, "watchers", "Connections of `hylock watch`.", watchers)?;
        let missed = alone(Sample::Counter(snapshot.events_missed));
        family(out, "events_missed", "Events that watchers were too slow for.", missed)?;
        let dropped = alone(Sample::Counter(snapshot.log_lines_dropped));
        family(out, "log_lines_dropped", "Lines that the log was too slow for.", dropped)
    }
}

fn family(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    samples: Vec<(Labels<'_>, Sample)>,
) -> fmt::Result {
    let kind = match samples.first() {
        None => return Ok(()),
        Some((_, Sample::Gauge(_))) => MetricType::Gauge,
        Some((_, Sample::Counter(_))) => MetricType::Counter,
        Some((_, Sample::Histogram(_))) => MetricType::Histogram,
    };
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    for (labels, sample) in &samples {
        let mut series = family.encode_family(labels)?;
        match sample {
            Sample::Gauge(value) => series.encode_gauge(value)?,
            Sample::Counter(count) => series.encode_counter::<NoLabelSet, _, u64>(count, None)?,
            Sample::Histogram(it) => {
                let bounds = BOUNDS.iter().map(|bound| bound.as_secs_f64()).chain([f64::INFINITY]);
                let buckets: Vec<_> = bounds.zip(it.counts).collect();
                let sum = it.sum.as_secs_f64();
                series.encode_histogram::<NoLabelSet>(sum, it.count(), &buckets, None)?;
            }
        }
    }
    Ok(())
}
