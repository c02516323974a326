//! Lockspaces with fixed slots, and rows beside resources.

use std::time::Duration;

use hylock_core::format::{
    CellHeader, CellSector, Claim, ClaimState, Damage, Entry, Heartbeat, Knock,
    RESOURCE_HEAD_LENGTH, Resource, ResourceArea, RowImage, RowLayout, Shape, SpaceArea,
    StoredValue, Superblock, Survey,
};
use hylock_core::{Bytes, HostId, Io, Mode, Slot, Uuid};
use proptest::prelude::*;

use crate::any;
use crate::samples::{scribble, written};

const MIB: u32 = 1 << 20;
const AT: u64 = 67 << 23;
const SMALL: Shape = Shape { sector_size: 512, length: 1 << 16, slots: 20 };

fn space(shape: Shape) -> SpaceArea {
    let (name, grace) = (Bytes::truncating("lvm_vg"), Duration::from_secs(60));
    SpaceArea { name, shape, io_timeout: 10, grace, flags: 5 }
}

fn superblock(uuid: u8) -> Superblock {
    Superblock::decode(&space(SMALL).image(Uuid([uuid; 16]), AT)).unwrap()
}

fn resource(shape: Shape) -> Resource {
    let (space, name) = (Bytes::truncating("lvm_vg"), Bytes::truncating("vm"));
    let area = ResourceArea { space, name, shape, version: 7, flags: 3 };
    Resource { id: Uuid([0x1d; 16]), edition: 2, area }
}

fn land(area: &mut [u8], write: Io) {
    let (offset, bytes) = written(write);
    area[(offset - AT) as usize..][..bytes.len()].copy_from_slice(&bytes);
}

fn survey(layout: RowLayout, area: &[u8]) -> Survey {
    let image = RowImage { layout, band: layout.last_band(), bytes: &area[RESOURCE_HEAD_LENGTH..] };
    resource(SMALL).survey(&image)
}

/// A cell whose host holds the lock, and has set its version under token `clock`.
fn holding(row: RowLayout, slot: Slot, clock: u64, version: u64) -> Io {
    let (name, value) = (resource(SMALL).lock_name(), resource(SMALL).value(version));
    let (active, state) = (Mode::Exclusive, ClaimState::Locked);
    let claim = Entry::Claim(Claim { active, held: active, state, ..Claim::default() });
    let value = Entry::Value(StoredValue { value, token: clock, clean: 0 });
    let header = CellHeader { generation: 4, clock, version: 1, ..CellHeader::default() };
    let entries = vec![(name.as_bytes(), claim), (name.as_bytes(), value)];
    CellSector { header, entries }.write(&row, slot, 0)
}

#[test]
fn every_size_of_area_that_sanlock_has_holds_as_many_hosts() {
    for (sector_size, mebibytes, slots) in
        [(512, 1, 2000), (4096, 1, 250), (4096, 2, 500), (4096, 4, 1000), (4096, 8, 2000)]
    {
        let shape = Shape { sector_size, length: mebibytes * MIB, slots };
        assert!(shape.is_sound() && !Shape { slots: slots + 60, ..shape }.is_sound(), "{shape:?}");
        let image = space(shape).image(Uuid([9; 16]), AT);
        let superblock = Superblock::decode(&image).unwrap();
        assert_eq!(SpaceArea::decode(&superblock, &image), Ok(space(shape)));
        let last = Heartbeat::decode(&superblock.layout(), slots - 1, (AT, &image));
        assert_eq!(last, Ok(Heartbeat::default()));

        let image = resource(shape).image(AT, &[8; 512]);
        assert_eq!(Resource::decode(AT, &image), Ok(resource(shape)));
        assert_eq!(image[shape.block()][..512], [8; 512]);
        let blank = Survey { version: 7, edition: 2, ..Survey::default() };
        assert_eq!(survey(resource(shape).row(AT), &image), blank);
    }
}

#[test]
fn areas_keep_their_bytes() {
    let (lease, notice) = (Some(Duration::from_secs(8)), Bytes::truncating("event"));
    let heartbeat = Heartbeat { lease, notice, ..Heartbeat::default() };
    let layout = superblock(9).layout();
    let (offset, sector) = written(heartbeat.write(&layout, 3));
    assert_eq!(Heartbeat::decode(&layout, 3, (offset, &sector)), Ok(heartbeat));
    assert_eq!((offset - AT, layout.admission(35, Knock::X) - AT), (9728, 19968));

    let mut area = resource(SMALL).image(AT, b"block");
    land(&mut area, holding(layout.share_of(resource(SMALL).row(AT), 9).unwrap(), 9, 5, 8));
    let bytes = [space(SMALL).image(Uuid([9; 16]), AT), sector, area];
    assert_eq!(
        bytes.map(|it| siphasher::sip::SipHasher24::new().hash(&it)),
        [17207446094784913514, 7128979800987802196, 3427698905109661496]
    );
}

#[test]
fn a_survey_shows_the_newest_version_and_not_a_dead_holder_that_has_been_replaced() {
    let (row, mut area) = (resource(SMALL).row(AT), resource(SMALL).image(AT, &[]));
    land(&mut area, holding(row, 9, 5, 8));
    land(&mut area, holding(row, 2, 900, 9));
    area[(row.sector(4, 0) - AT) as usize] ^= 1;
    let [new, dead] = [2, 9].map(|slot| HostId { slot, generation: 4 });
    let (holders, claimants) = (vec![(new, Mode::Exclusive)], vec![new, dead]);
    assert_eq!(
        survey(row, &area),
        Survey { version: 9, edition: 2, holders, claimants, damaged: vec![4] }
    );
}

#[test]
fn a_version_counts_only_in_the_edition_that_it_was_set_in() {
    let old = resource(SMALL);
    let new = Resource { edition: old.edition + 1, ..old };
    assert_eq!(old.version(&old.value(20)), Some(20));
    assert_eq!(new.version(&old.value(20)), Some(7));
    assert_eq!(old.version(&new.value(20)), None);
}

#[test]
fn claims_made_in_a_lockspace_that_has_been_written_anew_are_void_and_the_version_stays() {
    let share = |uuid| superblock(uuid).layout().share_of(resource(SMALL).row(AT), 0).unwrap();
    let mut area = resource(SMALL).image(AT, &[]);
    land(&mut area, holding(share(1), 2, 5, 8));
    assert_eq!(survey(share(1), &area).holders.len(), 1);
    assert_eq!(survey(share(2), &area), Survey { version: 8, edition: 2, ..Survey::default() });
}

#[test]
fn a_header_that_was_copied_to_another_offset_is_not_believed() {
    let image = resource(SMALL).image(AT, &[]);
    assert_eq!(Resource::decode(0, &image), Err(Damage::Misplaced));
}

proptest! {
    #![proptest_config(any::cases(256))]

    #[test]
    fn a_header_or_a_label_that_is_believed_has_a_sound_shape(at in 0..40usize, bytes: [u8; 2]) {
        let mut header = resource(SMALL).head(AT, &[]);
        scribble(&mut header[..512], &[(at + 14, bytes.to_vec())]);
        prop_assert!(Resource::decode(AT, &header).ok().is_none_or(|it| it.area.shape.is_sound()));

        let mut image = space(SMALL).image(Uuid([9; 16]), AT);
        scribble(&mut image[512..1024], &[(at, bytes.to_vec())]);
        let decoded = SpaceArea::decode(&superblock(9), &image);
        prop_assert!(decoded.ok().is_none_or(|it| it.shape.is_sound()));
    }
}
