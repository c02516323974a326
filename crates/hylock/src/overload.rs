//! The signals by which a host counts as overloaded: as people write them, and as the kernel
//! gives them.

use std::str::FromStr;
use std::time::Duration;

use hylock_core::{Load, Thresholds};
use jiff::SignedDuration;
use procfs::{CpuPressure, Current, IoPressure, LoadAverage, MemoryPressure, ProcResult};

use crate::{Error, Result};

/// When a host counts as overloaded, and so moves its heartbeat from the disk to the network.
///
/// It is written as signals with thresholds, such as `cpu>90,io>50`, or as `off`. A host turns
/// overloaded when *every* signal is above its threshold, and normal again when *none* is.
///
/// | Signal | What it measures |
/// |---|---|
/// | `latency>500ms` | How long a heartbeat takes to write |
/// | `cpu>90`, `memory>20`, `io>50` | The percentage of the last 10 s in which some task waited for it |
/// | `load>16` | The load average over a minute |
///
/// ```
/// let options = hylock::Options::new().overload("latency>500ms, load>16".parse()?);
/// # Ok::<(), hylock::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overload(pub(crate) Thresholds);

impl FromStr for Overload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Overload> {
        parse(text).map(Overload).map_err(|help| Error::BadSetting {
            name: "the overload thresholds",
            value: text.into(),
            help,
        })
    }
}

/// An error is the remedy.
pub(crate) fn parse(text: &str) -> Result<Thresholds, &'static str> {
    const SHAPE: &str = "give signals with thresholds, in quotes, such as 'cpu>90,io>50', or `off`";
    let mut thresholds = Thresholds::default();
    let text = text.to_ascii_lowercase();
    if text.trim() == "off" {
        return Ok(thresholds);
    }
    for term in text.split(',').filter(|term| !term.trim().is_empty()) {
        let (signal, limit) = term.split_once('>').filter(|it| !it.1.contains('>')).ok_or(SHAPE)?;
        let (limit, load) = (limit.trim(), &mut thresholds.load);
        let is_repeated = match signal.trim() {
            "latency" => thresholds.latency.replace(parse_latency(limit)?).is_some(),
            "cpu" => load.cpu.replace(parse_percentage(limit)?).is_some(),
            "memory" | "mem" => load.memory.replace(parse_percentage(limit)?).is_some(),
            "io" | "i/o" => load.io.replace(parse_percentage(limit)?).is_some(),
            "load" => load.average.replace(parse_average(limit)?).is_some(),
            _ => return Err("the signals are latency, cpu, memory, io and load"),
        };
        if is_repeated {
            return Err("name each signal once");
        }
    }
    if thresholds == Thresholds::default() { Err(SHAPE) } else { Ok(thresholds) }
}

fn parse_latency(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().and_then(Duration::try_from);
    duration.or(Err("give latency a duration with its unit, such as 'latency>500ms'"))
}

fn parse_percentage(text: &str) -> Result<u32, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).trim_end().parse().ok();
    let percentage = number.filter(|it| (0.0..100.0).contains(it)).map(hundredths);
    percentage.ok_or("give cpu, memory and io a percentage below 100, such as 'cpu>90'")
}

fn parse_average(text: &str) -> Result<u32, &'static str> {
    let average = text.parse().ok().filter(|it| (0.0..1e7).contains(it)).map(hundredths);
    average.ok_or("give load a number of tasks, such as 'load>16'")
}

fn hundredths(number: f32) -> u32 {
    (number * 100.0).round() as u32
}

/// Reads the signals that have a threshold in `watched`.
pub(crate) fn read(watched: &Load) -> Result<Load> {
    Ok(Load {
        cpu: reading(watched.cpu, |it: CpuPressure| it.some.avg10)?,
        memory: reading(watched.memory, |it: MemoryPressure| it.some.avg10)?,
        io: reading(watched.io, |it: IoPressure| it.some.avg10)?,
        average: reading(watched.average, |it: LoadAverage| it.one)?,
    })
}

fn reading<T: Current>(threshold: Option<u32>, pick: fn(T) -> f32) -> Result<Option<u32>> {
    let reading: ProcResult<_> = threshold.map(|_| T::current().map(pick)).transpose();
    reading.map(|it| it.map(hundredths)).map_err(|_| Error::NoSignal { file: T::PATH })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_parse_as_people_write_them() {
        let load = Load { cpu: Some(9000), io: Some(5050), ..Load::default() };
        for text in ["cpu>90,io>50.5", " IO > 50.5 % , Cpu >90%, ", "cpu>90.0,i/o>50.50"] {
            assert_eq!(parse(text), Ok(Thresholds { latency: None, load }), "{text}");
        }
        let load = Load { memory: Some(0), average: Some(150), ..Load::default() };
        let latency = Some(Duration::from_millis(1500));
        for text in ["latency>1.5s,memory>0,load>1.5", "Latency > 1500 MS, mem>0%, load>1.50"] {
            assert_eq!(parse(text), Ok(Thresholds { latency, load }), "{text}");
        }
        assert_eq!(parse(" OFF "), Ok(Thresholds::default()));
    }

    #[test]
    fn nonsense_is_refused_with_its_own_remedy() {
        for (texts, remedy) in [
            (&["", ",", "cpu", "cpu<9", "cpu=9", "off,cpu>9", "cpu>9 io>5"][..], "in quotes"),
            (&["disk>5", ">5"], "the signals are"),
            (&["cpu>", "cpu>100", "io>-1", "mem>nan", "cpu>=9", "cpu>9s"], "a percentage"),
            (&["latency>500", "latency>-1s", "latency>5%"], "its unit"),
            (&["load>5%", "load>inf"], "number of tasks"),
            (&["cpu>1,CPU>2"], "once"),
        ] {
            for text in texts {
                assert!(parse(text).is_err_and(|help| help.contains(remedy)), "{text}");
            }
        }
    }

    #[test]
    fn only_watched_signals_are_read() {
        let load = read(&Load { average: Some(0), ..Load::default() }).unwrap();
        assert!(matches!(load, Load { cpu: None, memory: None, io: None, average: Some(_) }));
    }
}
