//! Acquiring and converting leases. Each is a try: sanlock's clients never queue behind a live host.
//!
//! ```text
//! Opening -> Asking -> Granted -> Stamping -> Reading -> the next lease, or the reply
//!                   -> Refused -> who holds it decides the result
//! ```
//!
//! Invariant: a version is durable before its holder hears of it.

use std::time::Duration;

use hylock::areas::{Name, Resource};
use hylock::client::wire::{Answer, Order};
use hylock::clock;
use hylock::hosting::Hosted;
use hylock_core::{Ending, Holder, HostId, Instant, Label, Mode, Refusal, Value};
use serde::{Deserialize, Serialize};

use crate::calls::{Heard, LATER, Origin, Reply, Work, patience, timed_out};
use crate::codes::{self, Code};
use crate::disk_calls::check_names;
use crate::front::{Key, State};
use crate::leases::{self, Lease, Stage};
use crate::wire::{self, Body, RESOURCES_MAX, Spot, command, flag};

/// How often to start again when a resource or its holder changes under an attempt.
const RETRIES_MAX: u8 = 8;
/// An answer that has not come by now may be waiting for a silent host.
const PROMPT: Duration = Duration::from_millis(200);

/// One lease that a call asks for.
#[derive(Clone, Serialize, Deserialize)]
struct Wish {
    space: Key,
    name: Name,
    spot: Spot,
    is_shared: bool,
    is_persistent: bool,
    /// The version that it must have now, or 0.
    version: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Step {
    /// It has no lease of its own under way.
    Between,
    Opening,
    Asking {
        since: Instant,
    },
    /// A conversion is being withdrawn, and then fails so.
    Cancelling(Code),
    Granted,
    Refused,
    Stamping,
    Reading,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attempt {
    client: Key,
    is_conversion: bool,
    flags: u32,
    /// The present one comes last.
    wishes: Vec<Wish>,
    /// The holds that a failure undoes, their lockspaces, and whether each was of an orphan.
    taken: Vec<(Key, Key, bool)>,
    step: Step,
    /// The version that an exclusive grant has, and the value that stands for it.
    stamp: (u64, Value),
    retries: u8,
    is_surveying: bool,
}

impl Attempt {
    pub fn involves(&self, space: Key) -> bool {
        self.wishes.iter().any(|it| it.space == space) || self.taken.iter().any(|it| it.1 == space)
    }

    fn wish(&self) -> &Wish {
        self.wishes.last().expect("an attempt ends with its last wish")
    }

    fn mode(&self) -> Mode {
        if self.wish().is_shared { Mode::Shared } else { Mode::Exclusive }
    }

    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// What an attempt works on.
struct Parts<'a> {
    attempt: &'a mut Attempt,
    lease: &'a mut Lease,
    hosted: &'a Hosted,
}

type Progress = Result<(), Code>;

impl State {
    pub fn acquire(&mut self, origin: &Origin, count: u32, body: &mut Body<'_>) -> Heard {
        if count > RESOURCES_MAX {
            return Err(codes::TOO_BIG);
        }
        let asked: Vec<_> = (0..count).map(|_| body.take_placed()).collect::<Result<_, _>>()?;
        let owner_name = wire::name(&body.take::<wire::Options>()?.owner_name);
        let is_here = |(space, name)| self.tables.spaces[&space].leases.contains_key(&name);
        if asked.iter().filter_map(|(asked, _)| self.named(asked)).any(is_here) {
            // Whoever has seen its holder exit must find it free.
            self.hear_hang_ups();
        }
        let client = self.target(origin)?;
        self.tables.clients.entry(client).and_modify(|client| client.name = owner_name);
        let wish = |(asked, spot): (wire::Resource, Spot)| {
            Ok(Wish {
                space: self.member(&asked.lockspace)?,
                name: wire::name(&asked.name),
                spot,
                is_shared: asked.has(flag::RES_SHARED),
                is_persistent: asked.has(flag::RES_PERSISTENT),
                version: if asked.has(flag::RES_LVER) { asked.version } else { 0 },
            })
        };
        let wishes = asked.into_iter().rev().map(wish).collect::<Result<_, Code>>()?;
        let call = self.open_attempt(origin, client, wishes);
        self.go_on(call, State::next_wish);
        LATER
    }

    pub fn convert(&mut self, origin: &Origin, asked: wire::Resource) -> Heard {
        let (client, is_shared) = (self.target(origin)?, asked.has(flag::RES_SHARED));
        let is_held = |(space, name): &(Key, Name)| self.hold_of(client, *space, name).is_some();
        let (space, name) = self.named(&asked).filter(is_held).ok_or(codes::NOT_FOUND)?;
        let is_member = self.space(space).is_member();
        let lease = self.lease(space, &name);
        if lease.is_shared == is_shared {
            return Err(codes::ALREADY);
        } else if !is_member {
            return Err(codes::NO_LOCKSPACE);
        } else if lease.holders.len() > 1 {
            return Err(codes::AGAIN);
        }
        lease.stage = Stage::Converting;
        let spot = lease.spot.clone();
        let wish = Wish { space, name, spot, is_shared, is_persistent: false, version: 0 };
        let call = self.open_attempt(origin, client, vec![wish]);
        self.go_on(call, if is_shared { State::lower } else { State::begin });
        LATER
    }

    fn open_attempt(&mut self, origin: &Origin, client: Key, wishes: Vec<Wish>) -> Key {
        let attempt = Attempt {
            client,
            is_conversion: origin.header.command == command::CONVERT,
            flags: origin.header.flags,
            wishes,
            taken: Vec::new(),
            step: Step::Between,
            stamp: Default::default(),
            retries: 0,
            is_surveying: false,
        };
        self.open_call(origin, Some(client), Work::Attempt(Box::new(attempt)), None)
    }

    fn attempt(&mut self, call: Key) -> Option<&mut Attempt> {
        match &mut self.tables.calls.get_mut(&call)?.work {
            Work::Attempt(attempt) => Some(attempt),
            _ => None,
        }
    }

    fn parts(&mut self, call: Key) -> Parts<'_> {
        let Some(Work::Attempt(attempt)) = self.tables.calls.get_mut(&call).map(|it| &mut it.work)
        else {
            unreachable!("only an attempt that is under way takes a step");
        };
        let Wish { space, name, .. } = *attempt.wish();
        let lease = self.tables.spaces.get_mut(&space).and_then(|it| it.leases.get_mut(&name));
        let lease = lease.expect("a lease outlasts its attempt");
        Parts { attempt, lease, hosted: &self.hosts[&space].hosted }
    }

    /// Takes a step, unless the attempt has ended meanwhile.
    fn go_on(&mut self, call: Key, step: impl FnOnce(&mut State, Key) -> Progress) {
        if self.attempt(call).is_some()
            && let Err(code) = step(self, call)
        {
            self.fail(call, code.into());
        }
    }

    /// Goes on after an errand, unless that failed.
    fn step_by_errand<T: Send + 'static>(
        &mut self,
        call: Key,
        work: impl FnOnce() -> Result<T, Code> + Send + 'static,
        step: impl FnOnce(&mut State, Key, T) -> Progress + Send + 'static,
    ) -> Progress {
        self.errand(work, move |state, outcome| {
            state.go_on(call, |state, call| step(state, call, outcome?));
        });
        Ok(())
    }

    /// Settles every wish that this host's own leases can, up to one that needs the disk.
    fn next_wish(&mut self, call: Key) -> Progress {
        let attempt = self.attempt(call).expect("it is under way");
        let Some(&Wish { space, name, ref spot, is_shared, .. }) = attempt.wishes.last() else {
            self.finish(call, 0);
            return Ok(());
        };
        let lease = Lease::new(spot.clone(), is_shared);
        let only_adopts = attempt.has(flag::ACQUIRE_ORPHAN_ONLY);
        let may_adopt = only_adopts || attempt.has(flag::ACQUIRE_ORPHAN);
        match self.tables.spaces[&space].leases.get(&name) {
            Some(lease) => match lease.stage {
                Stage::Releasing => Err(codes::AGAIN),
                Stage::Acquiring | Stage::Converting => Err(codes::BUSY),
                _ if lease.is_orphan() && may_adopt && lease.is_shared == is_shared => {
                    self.grant(call)
                }
                _ if lease.is_orphan() => Err(codes::ORPHANED),
                _ if lease.is_shared && is_shared => self.grant(call),
                _ => Err(codes::EXISTS),
            },
            None if only_adopts => Err(codes::NOT_FOUND),
            None if self.lease_count() >= self.settings.leases_max => {
                Err(codes::over_limit("locks", self.settings.leases_max))
            }
            None => {
                self.space(space).leases.insert(name, lease);
                self.begin(call)
            }
        }
    }

    fn begin(&mut self, call: Key) -> Progress {
        self.parts(call).attempt.step = Step::Opening;
        self.be_patient(call);
        self.with_resource(call, State::ask)
    }

    fn be_patient(&mut self, call: Key) {
        let space = self.parts(call).attempt.wish().space;
        let due = clock::now() + patience(self.space(space).io_timeout);
        self.tables.calls.entry(call).and_modify(|call| call.due = due);
    }

    /// Takes a step with the resource as it is now, if it is still the one that was asked for.
    fn with_resource(
        &mut self,
        call: Key,
        step: fn(&mut State, Key, Resource) -> Progress,
    ) -> Progress {
        let step = move |state: &mut State, call, resource: Resource| {
            let Wish { space, name, .. } = *state.parts(call).attempt.wish();
            let space = state.space(space);
            check_names(&resource, &space.name, &name)?;
            step(state, call, resource)
        };
        let Parts { lease: Lease { spot, .. }, hosted, .. } = self.parts(call);
        match hosted.resource(&spot.path, spot.offset) {
            Some(resource) => step(self, call, resource),
            None => {
                let (hosted, spot) = (hosted.clone(), spot.clone());
                self.step_by_errand(call, move || leases::open(&hosted, &spot), step)
            }
        }
    }

    fn ask(&mut self, call: Key, resource: Resource) -> Progress {
        let client = self.parts(call).attempt.client;
        let client = &self.tables.clients[&client];
        let label = Label::truncating(&String::from_utf8_lossy(&client.name));
        let holder = Holder { pid: client.process.pid, label };
        let Parts { attempt, lease, hosted } = self.parts(call);
        let (name, mode) = (resource.lock_name(), attempt.mode());
        attempt.step = Step::Asking { since: clock::now() };
        let answer = if attempt.is_conversion {
            // Nobody can change the value of a lock that this host shares.
            let version = resource.version(&lease.value).unwrap_or(lease.version).wrapping_add(1);
            attempt.stamp = (version, resource.value(version));
            hosted.convert(lease.handle(), mode, true)
        } else {
            let order = Order { name, mode, is_try: true, evicts: false, is_deadly: true, holder };
            let (handle, answer) = hosted.lock(order).or(Err(codes::NO_LOCKSPACE))?;
            lease.lock = Some((name.into(), handle));
            answer
        };
        self.expect(call, answer)
    }

    /// The block must be on the disk before sharers may read it.
    fn lower(&mut self, call: Key) -> Progress {
        let convert = |state: &mut State, call, ()| {
            let Parts { lease, hosted, .. } = state.parts(call);
            let answer = hosted.convert(lease.handle(), Mode::Shared, true);
            state.expect(call, answer)
        };
        let Parts { attempt, lease, hosted } = self.parts(call);
        attempt.step = Step::Stamping;
        match lease.last_write(hosted, None) {
            Some(write) => self.step_by_errand(call, write, convert),
            None => convert(self, call, ()),
        }
    }

    /// Acts on an answer, or waits for it.
    fn expect(&mut self, call: Key, answer: Option<Answer>) -> Progress {
        if let Some(answer) = answer {
            return self.act_on(call, answer);
        }
        let Parts { attempt, lease, .. } = self.parts(call);
        let (space, handle) = (attempt.wish().space, lease.handle());
        self.space(space).waiting.insert(handle, call);
        Ok(())
    }

    pub fn hear_answer(&mut self, call: Key, answer: Answer) {
        self.go_on(call, |state, call| state.act_on(call, answer));
    }

    fn act_on(&mut self, call: Key, answer: Answer) -> Progress {
        let Parts { attempt, lease, .. } = self.parts(call);
        match (answer, attempt.step) {
            (Answer::Granted(grant), _) if attempt.is_conversion => {
                lease.is_shared = grant.mode == Mode::Shared;
                self.stamp(call)
            }
            (Answer::Granted(grant), _) => {
                (attempt.step, lease.value) = (Step::Granted, grant.value);
                self.be_patient(call);
                self.with_resource(call, State::check_version)
            }
            (Answer::ValueSet, _) => {
                (lease.version, lease.value) = attempt.stamp;
                self.read_block(call)
            }
            (Answer::Refused(_), Step::Cancelling(code)) => Err(code),
            (Answer::Refused(Refusal::Busy | Refusal::Deadlock), _) if attempt.is_conversion => {
                Err(codes::AGAIN)
            }
            (Answer::Refused(Refusal::Busy), _) => {
                attempt.step = Step::Refused;
                self.be_patient(call);
                self.with_resource(call, State::find_owner)
            }
            (Answer::Refused(Refusal::BadName), _) => self.retry(call, codes::IO),
            (Answer::Refused(Refusal::NoLease), _) => Err(codes::NO_LOCKSPACE),
            (Answer::Refused(_) | Answer::Released, _) => Err(codes::IO),
        }
    }

    fn retry(&mut self, call: Key, otherwise: Code) -> Progress {
        let Parts { attempt, lease, hosted } = self.parts(call);
        if attempt.retries == RETRIES_MAX || attempt.is_conversion {
            return Err(otherwise);
        }
        attempt.retries += 1;
        lease.lock.take().inspect(|(_, handle)| hosted.release(*handle, Ending::Normal));
        attempt.step = Step::Opening;
        // What this host remembers of the resource may be what was wrong.
        let (hosted, Spot { path, offset }) = (hosted.clone(), lease.spot.clone());
        let open = move || Ok(hosted.open_resource(&path, offset).is_ok());
        self.step_by_errand(call, open, |state, call, _| state.begin(call))
    }

    fn check_version(&mut self, call: Key, resource: Resource) -> Progress {
        let Parts { attempt, lease, .. } = self.parts(call);
        let is_locked = lease.lock.as_ref().is_some_and(|(name, _)| name == resource.lock_name());
        let Some(version) = resource.version(&lease.value).filter(|_| is_locked) else {
            return self.retry(call, codes::OTHER_RESOURCE);
        };
        if ![0, version].contains(&attempt.wish().version) {
            return Err(codes::OTHER_VERSION);
        }
        let next = version.wrapping_add(1);
        (lease.version, attempt.stamp) = (version, (next, resource.value(next)));
        self.stamp(call)
    }

    fn stamp(&mut self, call: Key) -> Progress {
        let Parts { attempt, lease, hosted } = self.parts(call);
        if lease.is_shared {
            return self.read_block(call);
        }
        attempt.step = Step::Stamping;
        let answer = hosted.set_value(lease.handle(), attempt.stamp.1);
        self.expect(call, answer)
    }

    fn read_block(&mut self, call: Key) -> Progress {
        let Parts { attempt, lease, hosted } = self.parts(call);
        if attempt.is_conversion {
            lease.stage = Stage::Held;
            self.finish(call, 0);
            return Ok(());
        } else if !attempt.has(flag::ACQUIRE_LVB) {
            return self.grant(call);
        }
        attempt.step = Step::Reading;
        let (open, spot) = (lease.opener(hosted), lease.spot.clone());
        let read = move || open()?.read_block().map_err(|error| codes::of_area(&spot, error));
        self.step_by_errand(call, read, |state, call, block| {
            state.parts(call).lease.block = Some(block);
            state.grant(call)
        })
    }

    fn grant(&mut self, call: Key) -> Progress {
        let Parts { attempt, lease, .. } = self.parts(call);
        let (client, was_orphan) = (attempt.client, lease.is_orphan());
        let Wish { space, name, is_persistent, .. } = *attempt.wish();
        let hold = self.enter(client, space, &name, is_persistent)?;
        let attempt = self.parts(call).attempt;
        attempt.taken.push((hold, space, was_orphan));
        attempt.wishes.pop();
        (attempt.step, attempt.retries) = (Step::Between, 0);
        self.next_wish(call)
    }

    /// Clients tell an exclusive owner from sharers, and both from a version that has moved on.
    fn find_owner(&mut self, call: Key, resource: Resource) -> Progress {
        let Parts { attempt, lease, hosted } = self.parts(call);
        let (hosted, spot) = (hosted.clone(), lease.spot.clone());
        let (wanted, mode) = (attempt.wish().version, attempt.mode());
        let find = move || {
            let failed = |error| codes::of_area(&spot, error);
            if wanted != 0 && resource.survey().map_err(failed)?.version != wanted {
                return Err(codes::OTHER_VERSION);
            }
            let holders = hosted.holders(&resource).map_err(failed)?;
            Ok(holders.into_iter().find(|(_, held)| held.conflicts_with(mode)))
        };
        self.step_by_errand(call, find, |state, call, owner| match owner {
            Some((host, Mode::Shared)) => state.refuse_for(call, host, codes::AGAIN),
            Some((host, _)) => state.refuse_for(call, host, codes::OWNED),
            None => state.retry(call, codes::OWNED),
        })
    }

    /// Newer clients are told who is in their way.
    fn refuse_for(&mut self, call: Key, owner: HostId, result: Code) -> Progress {
        let space = self.parts(call).attempt.wish().space;
        let is_asked = self.tables.calls[&call].origin.header.command == command::ACQUIRE2;
        let body = if is_asked { self.describe_owner(space, owner) } else { Vec::new() };
        self.fail(call, Reply { result, data2: 0, body });
        Ok(())
    }

    /// A try waits for a silent owner to pulse or to die. Anything else that is slow is the storage.
    pub fn mind_attempt(&mut self, call: Key, now: Instant) {
        let due = self.tables.calls[&call].due;
        let attempt = self.parts(call).attempt;
        let (space, step) = (attempt.wish().space, attempt.step);
        let must_not_wait = attempt.has(flag::OWNER_NOWAIT) && !attempt.is_surveying;
        let silent = match step {
            Step::Asking { since } if now >= since + PROMPT => self.silent_hosts(space),
            _ => Vec::new(),
        };
        if silent.is_empty() {
            if now >= due {
                self.be_patient(call);
                self.give_up(call, timed_out(self.tables.calls[&call].origin.header.command));
            }
            return;
        }
        self.be_patient(call);
        if must_not_wait {
            let Parts { attempt, lease, hosted } = self.parts(call);
            attempt.is_surveying = true;
            let open = lease.opener(hosted);
            let find = move || {
                let claimants = open().ok()?.survey().ok()?.claimants;
                silent.into_iter().find(|host| claimants.contains(host))
            };
            self.errand(find, move |state, owner| state.stop_waiting(call, step, owner));
        }
    }

    fn stop_waiting(&mut self, call: Key, step: Step, owner: Option<HostId>) {
        let Some(attempt) = self.attempt(call) else { return };
        attempt.is_surveying = false;
        match owner.filter(|_| attempt.step == step) {
            Some(_) if attempt.is_conversion => self.give_up(call, codes::OWNER_EXPIRING),
            Some(owner) => _ = self.refuse_for(call, owner, codes::OWNER_EXPIRING),
            None => {}
        }
    }

    /// Fails an attempt as soon as that leaves its lease in a known mode. Other calls end by themselves.
    pub fn give_up(&mut self, call: Key, code: Code) {
        match self.attempt(call).map(|attempt| (attempt.is_conversion, attempt.step)) {
            Some((false, _) | (true, Step::Opening)) => self.fail(call, code.into()),
            Some((true, Step::Asking { .. })) => {
                let Parts { attempt, lease, hosted } = self.parts(call);
                attempt.step = Step::Cancelling(code);
                hosted.cancel(lease.handle());
            }
            Some((true, _)) | None => {}
        }
    }

    /// A call gets all of its leases or none.
    fn fail(&mut self, call: Key, reply: Reply) {
        let attempt = self.attempt(call).expect("it is under way");
        let (client, taken) = (attempt.client, std::mem::take(&mut attempt.taken));
        let Wish { space, name, .. } = *attempt.wish();
        match (attempt.is_conversion, attempt.step) {
            (true, _) => self.lease(space, &name).stage = Stage::Held,
            (false, Step::Between) => {}
            (false, _) => self.drop_lease(space, &name),
        }
        for (hold, _, was_orphan) in taken.into_iter().rev() {
            let (space, name, _) = self.exit(client, hold);
            if !was_orphan {
                self.end_if_unheld(space, &name, None, None);
            }
        }
        self.finish(call, reply);
    }
}
