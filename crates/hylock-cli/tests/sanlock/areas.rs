//! Reading and writing lockspaces and resources.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use hylock_sanlock::wire::{self, Lockspace};

use crate::support::*;

#[test]
fn a_slot_is_blank_past_the_end_named_or_cleared() {
    let site = Site::new();
    let (ada, lease) = (site.start(1), site.lease("b", 0));
    let disk = wire::Disk::from(&site.spot(0));
    assert_eq!(ada.call(command::ALIGN, [0; 3], disk.as_bytes()).result, MIB as i32);
    assert_eq!(ada.read_resource(&lease).0, -90);
    assert_eq!(ada.write_resource(&lease, 0), 0);
    assert_eq!(fs::metadata(site.file()).unwrap().len(), 3 * MIB, "a file grows to fit");

    // lvmlockd goes on to the next slot with the structure that comes back.
    let (result, echo) = ada.read_resource(&site.lease("a", 0));
    assert_eq!((result, echo.as_bytes()), (BLANK, site.lease("a", 0).0.as_bytes()));
    let (result, found) = ada.read_resource(&lease.named(""));
    assert_eq!((result, wire::text(&found.name), found.version), (0, &b"b"[..], 0));
    assert_eq!(found.flags, flag::SECTOR512 | flag::ALIGN1M);
    assert_eq!(ada.read_resource(&lease.named("other")).0, OTHER_RESOURCE);
    assert_eq!(ada.write_resource(&lease, flag::WRITE_CLEAR), 0);
    assert_eq!(ada.read_resource(&lease).0, BLANK);
}

#[test]
fn a_lockspace_is_read_back_with_its_sizes_and_its_timeout() {
    let site = Site::new();
    let ada = site.start(1);
    let sizes = flag::SECTOR4K | (flag::ALIGN1M * 2);
    let written = Lockspace { flags: sizes, ..ada.lockspace() };
    assert_eq!(ada.call(command::WRITE_LOCKSPACE, [0, 0, 7], written.as_bytes()).result, 0);
    let reply =
        ada.call(command::READ_LOCKSPACE, [0; 3], Lockspace::new(b"", 0, &site.spot(0)).as_bytes());
    assert_eq!((reply.result, reply.data2, &*reply.body), (0, 7, written.as_bytes()));
    let beyond = Lockspace { host_id: 501, ..written };
    assert_eq!(ada.call(command::ADD_LOCKSPACE, [0; 3], beyond.as_bytes()).result, -231);
    let timeless = Lockspace { flags: flag::LSF_NO_TIMEOUT, ..written };
    assert_eq!(ada.call(command::WRITE_LOCKSPACE, [0; 3], timeless.as_bytes()).result, EOPNOTSUPP);
}

#[test]
fn writing_a_resource_anew_recalls_it_from_a_host_that_has_it_idle() {
    let site = Site::new();
    let ([ada], outsider) = (site.hosts(), site.start(2));
    let (client, mut lease) = (ada.client(), site.lease("a", 0));
    for round in 0..20 {
        assert_eq!([client.acquire(&lease), client.release(&lease)], [0, 0]);
        let renamed = lease.named(&format!("round-{round}"));
        assert_eq!(outsider.write_resource(&renamed, 0), 0);
        assert_eq!(client.acquire(&lease), OTHER_RESOURCE);
        assert_eq!(client.acquire(&renamed), 0);
        assert_eq!(client.holds(), [format!("round-{round}:1")]);
        assert_eq!(client.release(&renamed), 0);
        lease = renamed;
    }
}

#[test]
fn writing_a_resource_anew_does_not_free_it_under_a_holder() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (holder, rival, lease) = (ada.client(), bob.client(), site.lease("a", 0));
    assert_eq!([holder.acquire(&lease), bob.write_resource(&lease, 0)], [0, 0]);
    assert_eq!(rival.acquire(&lease), OWNED);
    assert_eq!([holder.release(&lease), rival.acquire(&lease)], [0, 0]);
}

#[test]
fn sanlocks_own_areas_are_neither_used_nor_written_nor_taken_for_blank() {
    let site = Site::new();
    let ([ada], bob) = (site.hosts(), site.start(2));
    let (client, lease) = (ada.client(), site.lease("a", 0));
    let file = File::options().write(true).open(site.file()).unwrap();
    let theirs = Lockspace::new(b"theirs", 1, &site.spot(2 * MIB));
    for (offset, magic) in [(MIB, 0x0615_2010_u32), (2 * MIB, 0x1221_2010)] {
        file.write_all_at(&wire::padded::<8192>(&magic.to_le_bytes()), offset).unwrap();
    }
    file.sync_all().unwrap();
    let areas = || fs::read(site.file()).unwrap().split_off(MIB as usize);
    let before = areas();
    let results =
        [ada.read_resource(&lease).0, ada.write_resource(&lease, 0), client.acquire(&lease)];
    assert_eq!(results, [-224; 3]);
    for command in [command::READ_LOCKSPACE, command::WRITE_LOCKSPACE, command::ADD_LOCKSPACE] {
        assert_eq!(bob.call(command, [0; 3], theirs.as_bytes()).result, -224);
    }
    assert!(areas() == before);
    wait_until("the remedy", || bob.daemon.running.stderr().contains("hylock convert"));
}

#[test]
fn only_a_damaged_slot_is_initialised_again() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let mend = |host_id| {
        let body = [Lockspace { host_id, ..ada.lockspace() }.as_bytes(), &[0; 200]].concat();
        ada.call(command::INIT_LOCKSPACE_HOST, [0; 3], &body).result
    };
    assert_eq!([mend(1), mend(2)], [EBUSY, 0]);
    assert_eq!(ada.slot(2).unwrap().state, flag::HOST_UNKNOWN, "a host that is there stays");

    assert_eq!(bob.on_lockspace(command::REM_LOCKSPACE, 0, 0), 0);
    let disk = hylock::disk::Disk::open(site.file(), hylock::disk::Access::Write).unwrap();
    let (_, superblock) = hylock::areas::read_space(&disk, 0).unwrap();
    disk.write_at(superblock.layout().heartbeat(1), &[7; 512]).unwrap();
    assert_eq!((bob.slot(2), bob.add()), (Err(-229), -229));
    assert_eq!(mend(2), 0);
    let mended = ada.slot(2).unwrap();
    assert_eq!((mended.state, mended.generation), (flag::HOST_UNKNOWN, 0), "it frees no lease");
    assert_eq!([ada.declare_dead(2), bob.add()], [0, 0]);
    assert!(ada.slot(2).unwrap().generation > 1 << 30, "no generation is given out twice");
}
