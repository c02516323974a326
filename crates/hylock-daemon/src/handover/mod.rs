//! `hylock reload`: the daemon becomes the binary that is now on disk, and keeps all that it has.
//!
//! | Step | Clients | If it fails |
//! |---|---|---|
//! | Rehearse: the binary, as a probe, checks the configuration | are served | nothing has changed |
//! | Suspend: I/O returns, and every host is stopped | wait | the hosts go on |
//! | Prove: another probe reads the whole state | wait | the hosts go on |
//! | Exec that same open file | wait | the hosts go on |
//! | Resume | wait | the daemon has died, and the guard acts |
//!
//! No host pulses from the second step to the last, so those are given a part of the shortest lease.

mod arrival;
mod parcel;
mod probe;
mod program;
mod refusal;

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hylock::clock;
use hylock::hosting::spawn;
use rustix::event::{EventfdFlags, eventfd};
use tracing::{info, warn};

pub use arrival::{Arrival, StartError};
pub use parcel::{Live, Parcel};

use self::probe::probe;
use self::program::Program;
use self::refusal::Refusal;
use crate::config::Source;
use crate::server::{Call, Key, Server};
use crate::{VERSION, log, notify};

/// The operator's request. It has no body, and its reply is one line of text.
pub const VERB: &str = "reload";

/// How long a binary has to answer while clients are being served.
const REHEARSAL_PATIENCE: Duration = Duration::from_secs(10);
/// The most time that a handover counts on, however long the leases.
const ROOM_MAX: Duration = Duration::from_secs(30);
/// The longest wait for I/O that is under way.
const DRAIN_MAX: Duration = Duration::from_secs(1);

/// Says where the settings come from now: a default file may have appeared since the start.
pub type Sources = Arc<dyn Fn() -> hylock::Result<Source> + Send + Sync>;

/// Takes requests to reload, one at a time.
pub struct Reloader {
    server: Server,
    sources: Sources,
    program: PathBuf,
    /// The configuration file that is in force.
    config: Vec<u8>,
    /// Rings when a rehearsal has ended.
    bell: Arc<OwnedFd>,
    rehearsal: Option<Rehearsal>,
    /// Those who asked too late for it: the files may have changed since it read them.
    next_callers: Option<Vec<Key>>,
}

/// Who waits for it, and how it comes out.
type Rehearsal = (Vec<Key>, mpsc::Receiver<Result<Rehearsed, Refusal>>);

struct Rehearsed {
    program: Arc<Program>,
    parcel: Parcel<'static>,
}

impl Reloader {
    fn new(
        server: Server,
        sources: Sources,
        program: PathBuf,
        config: Vec<u8>,
        tag: u64,
    ) -> hylock::Result<Reloader> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| hylock::Error::io("make a descriptor", errno))?;
        server.watch(&bell, tag)?;
        let bell = Arc::new(bell);
        Ok(Reloader { server, sources, program, config, bell, rehearsal: None, next_callers: None })
    }

    /// An operator asks for a reload, and is answered by this program or the next.
    pub fn hear(&mut self, call: &Call) {
        if call.is_trusted {
            self.request(Some(call.caller));
        } else {
            self.server.reply(call.caller, Err(Refusal::Forbidden.to_string()));
        }
    }

    /// SIGHUP asks for one, and only the log is answered.
    pub fn hear_signal(&mut self) {
        self.request(None);
    }

    /// Call it when the server wakes with this reloader's tag. It returns only if the daemon is to
    /// carry on as it was.
    pub fn go_on(&mut self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        let Some(Ok(outcome)) = self.rehearsal.as_ref().map(|(_, it)| it.try_recv()) else {
            return;
        };
        let (callers, _) = self.rehearsal.take().expect("just seen");
        let Err(refusal) = outcome.and_then(|rehearsed| self.hand_over(rehearsed, &callers));
        self.refuse(&refusal, callers);
        self.begin_next();
    }

    fn request(&mut self, caller: Option<Key>) {
        self.next_callers.get_or_insert_default().extend(caller);
        self.begin_next();
    }

    fn succeeded(&mut self, summary: String, callers: Vec<Key>, next_callers: Option<Vec<Key>>) {
        info!("{summary}");
        for caller in callers {
            self.server.reply(caller, Ok(summary.clone().into()));
        }
        self.next_callers = next_callers;
        self.begin_next();
    }

    fn refuse(&self, refusal: &Refusal, callers: Vec<Key>) {
        warn!("not reloaded, and carrying on as before: {refusal}");
        notify::ready();
        for caller in callers {
            self.server.reply(caller, Err(refusal.to_string()));
        }
    }

    fn begin_next(&mut self) {
        let Some(callers) = self.next_callers.take_if(|_| self.rehearsal.is_none()) else { return };
        notify::reloading();
        info!("reloading from {:?}", self.program);
        let (sources, program, config) =
            (self.sources.clone(), self.program.clone(), self.config.clone());
        let (bell, (tell, told)) = (self.bell.clone(), mpsc::channel());
        let spawned = spawn("hylock-reload", move || {
            drop(tell.send(rehearse(sources, program, config)));
            let _ = rustix::io::write(&bell, &1u64.to_ne_bytes());
        });
        match spawned {
            Ok(()) => self.rehearsal = Some((callers, told)),
            Err(error) => self.refuse(&error.into(), callers),
        }
    }

    fn hand_over(
        &self,
        Rehearsed { program, parcel }: Rehearsed,
        callers: &[Key],
    ) -> Result<std::convert::Infallible, Refusal> {
        log::flush();
        let paused_at = clock::now();
        let shortest = self.server.earliest_deadline().filter(|(at, _)| *at < paused_at + ROOM_MAX);
        let room = shortest.as_ref().map_or(ROOM_MAX, |(deadline, _)| *deadline - paused_at);
        let held = self.server.held();
        self.server.suspend(paused_at + DRAIN_MAX.min(room / 8), |server, outgoing| {
            let mut descriptors = outgoing.into_numbers();
            let live = Live {
                server,
                descriptors: descriptors.clone(),
                paused_at,
                callers: callers.into(),
                next_callers: self.next_callers.clone(),
            };
            let file = Parcel { live: Some(live), ..parcel }.pack()?;
            // The next program will need as long again, and its hosts then time to pulse.
            let patience = paused_at + room / 3 - clock::now();
            probe(&program, &file, patience).map_err(|refusal| match (refusal, shortest) {
                (Refusal::Silent { .. }, Some((_, space))) => {
                    Refusal::ShortOfTime { space, room, held }
                }
                (other, _) => other,
            })?;
            descriptors.push(file.as_raw_fd());
            Err(program.exec(&format!("{}:{}", std::process::id(), file.as_raw_fd()), &descriptors))
        })?
    }
}

fn rehearse(sources: Sources, path: PathBuf, former_config: Vec<u8>) -> Result<Rehearsed, Refusal> {
    let (tell, told) = mpsc::channel();
    let read = move || Ok::<_, Refusal>((sources()?.read()?, Program::open(&path)?));
    spawn("hylock-reload", move || drop(tell.send(read())))?;
    let late = Refusal::Unreachable(REHEARSAL_PATIENCE);
    let (config, program) = told.recv_timeout(REHEARSAL_PATIENCE).unwrap_or(Err(late))?;
    let (release, path, program) = (VERSION.into(), program.path.clone(), Arc::new(program));
    let parcel = Parcel { release, program: path, former_config, config, live: None };
    probe(&program, &parcel.pack()?, REHEARSAL_PATIENCE)?;
    Ok(Rehearsed { program, parcel })
}
