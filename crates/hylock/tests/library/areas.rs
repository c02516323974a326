//! Fixed slots and rows beside resources, on real files, driven as the daemon drives them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use hylock::areas::{self, AreaError, Name, Resource, ResourceArea, Shape, SpaceArea};
use hylock::client::wire::{Answer, Order};
use hylock::disk::{Access, Disk};
use hylock::hosting::{Event, Hosted, Place};
use hylock::{HostId, Mode, Options};
use hylock_core::{Ending, Grant, Handle, Refusal, Slot};

use crate::mailbox::Mailbox;
use crate::rig::PATIENCE;

const SHAPE: Shape = Shape { sector_size: 4096, length: 1 << 17, slots: 20 };
const SPACE_AT: u64 = 1 << 17;
const VM_AT: u64 = 2 << 17;

/// One file with a lockspace and a resource.
struct Leases {
    folder: tempfile::TempDir,
    path: PathBuf,
    disk: Arc<Disk>,
}

fn space() -> SpaceArea {
    let (name, grace) = (Name::truncating("pool"), Duration::from_secs(60));
    SpaceArea { name, shape: SHAPE, io_timeout: 1, grace, flags: 0 }
}

fn named(name: &str) -> ResourceArea {
    let (space, name) = (space().name, Name::truncating(name));
    ResourceArea { space, name, shape: SHAPE, version: 0, flags: 0 }
}

impl Leases {
    fn new() -> Leases {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = folder.path().join("leases");
        std::fs::write(&path, []).unwrap();
        let disk = Arc::new(Disk::open(&path, Access::Write).unwrap());
        areas::write_space(&disk, SPACE_AT, &space()).unwrap();
        areas::write_resource(&disk, VM_AT, &named("vm"), None).unwrap();
        Leases { folder, path, disk }
    }

    fn join(&self, slot: Slot) -> Member {
        let (_, superblock) = areas::read_space(&self.disk, SPACE_AT).unwrap();
        let options = Options::new()
            .listen("127.0.0.1:0".parse().unwrap())
            .state_dir(self.folder.path().join(format!("state{slot}")));
        let disk = Disk::open(&self.path, Access::Write).unwrap();
        let place = Place::fixed(&options, disk, superblock, slot, PATIENCE * 5).unwrap();
        let (sender, events) = mpsc::channel();
        let host = Hosted::start(&place, 0, Arc::new(Mailbox(sender, None)), false, None).unwrap();
        let Ok(Event::Joined(id)) = events.recv_timeout(PATIENCE) else { panic!("not joined") };
        Member { host, id, events, path: self.path.clone() }
    }

    fn version(&self) -> u64 {
        Resource::read(self.disk.clone(), VM_AT).unwrap().survey().unwrap().version
    }
}

struct Member {
    host: Hosted,
    id: HostId,
    events: Receiver<Event>,
    path: PathBuf,
}

impl Member {
    fn answer(&self, at_once: Option<Answer>) -> Answer {
        at_once.unwrap_or_else(|| match self.events.recv_timeout(PATIENCE).unwrap() {
            Event::Answer(_, answer) => answer,
            other => panic!("{other:?}"),
        })
    }

    fn open(&self) -> Resource {
        let open = || self.host.open_resource(&self.path, VM_AT).unwrap();
        self.host.resource(&self.path, VM_AT).unwrap_or_else(open)
    }

    /// Tries the lock, and raises its version.
    fn take(&self) -> Result<(Resource, Handle), Refusal> {
        let resource = self.open();
        let (name, mode, holder) = (resource.lock_name(), Mode::Exclusive, Default::default());
        let order = Order { name, mode, is_try: true, evicts: false, is_deadly: false, holder };
        let (handle, at_once) = self.host.lock(order)?;
        match self.answer(at_once) {
            Answer::Granted(Grant { value, .. }) => {
                let next = resource.value(resource.version(&value).unwrap() + 1);
                assert_eq!(self.answer(self.host.set_value(handle, next)), Answer::ValueSet);
                Ok((resource, handle))
            }
            Answer::Refused(Refusal::BadName) => self.take(),
            Answer::Refused(refusal) => Err(refusal),
            other => panic!("{other:?}"),
        }
    }

    fn release(&self, handle: Handle) {
        self.host.release(handle, Ending::Normal);
        assert_eq!(self.answer(None), Answer::Released);
    }

    fn touch(&self) -> Resource {
        let (resource, handle) = self.take().unwrap();
        self.release(handle);
        resource
    }

    fn leave(self) {
        self.host.leave();
        assert!(matches!(self.events.recv_timeout(PATIENCE), Ok(Event::Ended(Ok(())))));
    }
}

#[test]
fn a_held_resource_shows_its_holder_and_an_idle_one_none() {
    let leases = Leases::new();
    let [ada, bob] = [0, 17].map(|slot| leases.join(slot));
    for (holder, other) in [(&ada, &bob), (&bob, &ada), (&bob, &ada)] {
        let (resource, handle) = holder.take().unwrap();
        assert_eq!(other.take().unwrap_err(), Refusal::Busy);
        let holders = || [&ada, &bob].map(|it| it.host.holders(&resource).unwrap());
        assert_eq!(holders(), [[(holder.id, Mode::Exclusive)]; 2]);
        holder.release(handle);
        assert_eq!(holders(), [[]; 2]);
    }
    assert_eq!(leases.version(), 3);
    [ada, bob].into_iter().for_each(Member::leave);
}

#[test]
fn a_resource_that_is_named_anew_is_recalled_and_stays_with_its_holder() {
    let leases = Leases::new();
    let [ada, bob] = [0, 1].map(|slot| leases.join(slot));
    for name in ["a", "b", "c"] {
        ada.touch();
        areas::write_resource(&leases.disk, VM_AT, &named(name), None).unwrap();
        assert_eq!((leases.version(), ada.open().area()), (0, &named(name)));
    }
    let (_, handle) = ada.take().unwrap();
    areas::write_resource(&leases.disk, VM_AT, &named("d"), None).unwrap();
    assert_eq!(bob.take().unwrap_err(), Refusal::Busy);
    let smaller = ResourceArea { shape: Shape { slots: 8, ..SHAPE }, ..named("e") };
    let refusal = areas::write_resource(&leases.disk, VM_AT, &smaller, None);
    assert!(matches!(refusal, Err(AreaError::InUse)), "{refusal:?}");
    ada.release(handle);
    [ada, bob].into_iter().for_each(Member::leave);
}

#[test]
fn a_resource_that_is_erased_and_written_again_is_not_granted_from_memory() {
    let leases = Leases::new();
    let [ada, bob] = [0, 1].map(|slot| leases.join(slot));
    for _ in 0..8 {
        let old = ada.touch();
        leases.disk.write_at(VM_AT, &vec![0; SHAPE.length as usize]).unwrap();
        areas::write_resource(&leases.disk, VM_AT, &named("vm"), None).unwrap();
        let (new, handle) = bob.take().unwrap();
        assert_ne!(old.lock_name(), new.lock_name());
        assert_eq!(ada.take().unwrap_err(), Refusal::Busy);
        bob.release(handle);
    }
    [ada, bob].into_iter().for_each(Member::leave);
}

#[test]
fn a_resource_gets_another_shape_or_lockspace_only_once_its_idle_claims_have_been_withdrawn() {
    let smaller = ResourceArea { shape: Shape { slots: 8, ..SHAPE }, ..named("vm") };
    for other in [smaller, ResourceArea { space: Name::default(), ..named("vm") }] {
        let leases = Leases::new();
        let ada = leases.join(0);
        ada.touch();
        areas::write_resource(&leases.disk, VM_AT, &other, None).unwrap();
        let area = || std::fs::read(&leases.path).unwrap().split_off(VM_AT as usize);
        let written = area();
        ada.leave();
        assert!(area() == written, "the old claim was withdrawn from the new area");
    }
}

#[test]
fn a_copy_of_a_held_resource_is_not_taken_for_it() {
    let leases = Leases::new();
    let (ada, copy) = (leases.join(0), leases.folder.path().join("copy"));
    std::fs::copy(&leases.path, &copy).unwrap();
    let (_, handle) = ada.take().unwrap();
    assert!(matches!(ada.host.open_resource(&copy, VM_AT), Err(AreaError::InUse)));
    ada.release(handle);
    assert_eq!(ada.host.open_resource(&copy, VM_AT).unwrap().disk().path(), copy);
    ada.leave();
}

#[test]
fn a_lockspace_is_written_anew_only_once_its_hosts_have_gone_and_versions_stay() {
    let leases = Leases::new();
    let ada = leases.join(3);
    let resource = ada.touch();
    resource.write_block(b"kept", || true).unwrap();
    assert!(matches!(resource.write_block(b"late", || false), Err(AreaError::NoLease)));
    let refusal = areas::write_space(&leases.disk, SPACE_AT, &space());
    assert!(matches!(refusal, Err(AreaError::InUse)), "{refusal:?}");
    ada.leave();
    areas::write_space(&leases.disk, SPACE_AT, &space()).unwrap();
    let ada = leases.join(3);
    assert!(ada.touch().read_block().unwrap().starts_with(b"kept\0"));
    assert_eq!((ada.id.generation, leases.version()), (1, 2));
    ada.leave();
}

#[test]
fn what_is_not_the_area_asked_for_says_what_it_is() {
    let leases = Leases::new();
    let as_resource = |offset| Resource::read(leases.disk.clone(), offset).unwrap_err();
    assert!(matches!(as_resource(0), AreaError::Blank));
    assert!(matches!(as_resource(SPACE_AT), AreaError::OtherKind));
    assert!(matches!(as_resource(1 << 30), AreaError::PastEnd));
    assert!(matches!(areas::read_space(&leases.disk, VM_AT), Err(AreaError::OtherKind)));

    let mut sector = [0; 4096];
    sector[..4].copy_from_slice(&[0x10, 0x20, 0x15, 0x06]);
    leases.disk.write_at(0, &sector).unwrap();
    assert!(matches!(as_resource(0), AreaError::Sanlock));
    let over_it = areas::write_resource(&leases.disk, 0, &named("vm"), None);
    assert!(matches!(over_it, Err(AreaError::Sanlock)));
}
