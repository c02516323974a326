//! Conversions that are cut off, disturbed or refused. No daemon runs, and no time passes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hylock::areas::{self, AreaError, Name, ResourceArea, Shape, SpaceArea};
use hylock::disk::{Access, Disk};
use hylock_convert::{
    Area, CLEARED, ConvertError, Converted, Extent, Format, Scanner, World, convert,
};
use tempfile::TempDir;

use Format::{Hylock, Sanlock};

const MIB: u64 = 1 << 20;
const SMALL: Shape = Shape { sector_size: 512, length: 1 << 20, slots: 2000 };
/// sanlock keeps its value blocks seven resources further on.
const CRAMPED: Shape = Shape { sector_size: 4096, length: 1 << 20, slots: 250 };

/// A lockspace at the start of `main`, and resources there and in `other`.
struct Files(TempDir);

/// The file and the mebibyte at which it starts, its lockspace, name, version and value block.
type Lease = (&'static str, u64, &'static str, &'static str, u64, Vec<u8>);

fn leases() -> Vec<Lease> {
    vec![
        ("main", 1, "ls", "a", 41, [[7; 256], [8; 256]].concat()),
        ("main", 8, "", "", 0, vec![]),
        ("other", 0, "ls", "b", 1 << 40, vec![9; 8]),
    ]
}

fn name(text: &str) -> Name {
    Name::new(text.as_bytes()).unwrap()
}

impl Files {
    fn new(shape: Shape, format: Format) -> Files {
        let files = Files(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let grace = Duration::from_secs(60);
        let space = SpaceArea { name: name("ls"), shape, io_timeout: 10, grace, flags: 0 };
        files.put("main", 0, &areas::space_image(0, &space).unwrap());
        leases().into_iter().for_each(|lease| files.add(shape, lease));
        let (space, name) = (name("ls"), name("deleted"));
        let cleared = ResourceArea { space, name, shape, version: 0, flags: CLEARED };
        files.put("main", 2 * MIB, &areas::resource_image(2 * MIB, &cleared, &[]).unwrap());
        files.convert(format, &mut Quick::default()).unwrap();
        files
    }

    fn add(&self, shape: Shape, (file, place, space, resource, version, block): Lease) {
        let area =
            ResourceArea { space: name(space), name: name(resource), shape, version, flags: 0 };
        self.put(file, place * MIB, &areas::resource_image(place * MIB, &area, &block).unwrap());
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn put(&self, file: &str, offset: u64, bytes: &[u8]) {
        put(&self.path(file), offset, bytes);
    }

    fn contents(&self) -> [Vec<u8>; 2] {
        ["main", "other"].map(|file| fs::read(self.path(file)).unwrap())
    }

    fn extent(&self, text: &str) -> Extent {
        Extent::parse(&self.path(text))
    }

    fn convert(&self, to: Format, world: &mut dyn World) -> Result<Converted, ConvertError> {
        convert(&self.extent("main"), &[self.extent("other")], to, world)
    }

    /// Which daemon could join. sanlock goes by the magic and the version of the first sector.
    fn open_to(&self) -> Option<Format> {
        let disk = Disk::open(self.path("main"), Access::Read).unwrap();
        let mut start = [0; 8];
        File::open(self.path("main")).unwrap().read_exact_at(&mut start, 0).unwrap();
        match areas::read_space(&disk, 0) {
            Ok(_) => Some(Hylock),
            Err(AreaError::Sanlock) => {
                matches!(start, [0x10, 0x20, 0x21, 0x12, _, _, 3, 0]).then_some(Sanlock)
            }
            Err(error) => panic!("hylock would not say that this is in use: {error}"),
        }
    }

    /// Whether every resource has the format, and all that it had at first.
    fn is_whole(&self, format: Format, shape: Shape) -> bool {
        leases().into_iter().all(|(file, place, space, resource, version, mut block)| {
            let extent = self.extent(&format!("{file}:{place}M:1M"));
            let (area, found) = match Scanner::open(&extent).unwrap().next() {
                Some(Ok((_, Area::Resource(it)))) if format == Hylock => {
                    let version = it.survey().unwrap().version;
                    (ResourceArea { version, ..*it.area() }, it.read_block().unwrap())
                }
                Some(Ok((_, Area::SanlockResource(area)))) if format == Sanlock => {
                    let (mut found, at) = (vec![0; 512], 2002 * shape.sector_size as u64);
                    File::open(extent.path).unwrap().read_at(&mut found, place * MIB + at).unwrap();
                    (area, found)
                }
                _ => return false,
            };
            block.resize(found.len(), 0);
            (area.space, area.name, area.shape, area.version, found)
                == (name(space), name(resource), shape, version, block)
        })
    }
}

fn put(path: &Path, offset: u64, bytes: &[u8]) {
    let file = File::options().create(true).truncate(false).write(true).open(path).unwrap();
    file.write_all_at(bytes, offset).unwrap();
}

/// Which sectors of a write land before it is cut off.
type Tear = fn(usize) -> bool;
const TEARS: [Tear; 3] = [|_| false, |sector| sector % 2 == 0, |sector| sector % 2 == 1];

/// Sleeps in no time, and may fail a write or do something in each sleep.
#[derive(Default)]
struct Quick<'a> {
    slept: Duration,
    writes: usize,
    cut: Option<(usize, Tear)>,
    meanwhile: Option<Box<dyn FnMut() + 'a>>,
}

impl World for Quick<'_> {
    fn sleep(&mut self, span: Duration) {
        self.slept += span;
        self.meanwhile.iter_mut().for_each(|it| it());
    }

    fn write(&mut self, disk: &Disk, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.writes += 1;
        let file = File::options().write(true).open(disk.path())?;
        let Some((_, lands)) = self.cut.filter(|(at, _)| *at == self.writes) else {
            return file.write_all_at(bytes, offset);
        };
        for (index, sector) in bytes.chunks(512).enumerate().filter(|(index, _)| lands(*index)) {
            file.write_all_at(sector, offset + 512 * index as u64)?;
        }
        Err(io::Error::other("cut off"))
    }
}

fn cut_off_at_every_write(shape: Shape, from: Format, to: Format) {
    let files = Files::new(shape, from);
    let original = files.contents();
    let mut whole = Quick::default();
    files.convert(to, &mut whole).unwrap();
    assert!(whole.writes >= 13 && files.is_whole(to, shape) && !files.is_whole(from, shape));
    for at in 1..=whole.writes {
        for (index, tear) in TEARS.into_iter().enumerate() {
            let case = format!("write {at}, tear {index}");
            for (file, bytes) in ["main", "other"].iter().zip(&original) {
                fs::write(files.path(file), bytes).unwrap();
            }
            let outcome =
                files.convert(to, &mut Quick { cut: Some((at, tear)), ..Quick::default() });
            assert!(matches!(outcome, Err(ConvertError::Io { .. })), "{case}");
            assert!(files.open_to().is_none_or(|format| files.is_whole(format, shape)), "{case}");

            // The next run may be cut off too, and the last may go back instead.
            let _ = files.convert(to, &mut Quick { cut: Some((2, TEARS[1])), ..Quick::default() });
            let goal = if (at + index) % 3 == 0 && shape == SMALL { from } else { to };
            files.convert(goal, &mut Quick::default()).unwrap();
            assert!(files.open_to() == Some(goal) && files.is_whole(goal, shape), "{case}");
        }
    }
}

#[test]
fn the_way_there_can_be_cut_off_at_every_write() {
    [SMALL, CRAMPED].into_iter().for_each(|shape| cut_off_at_every_write(shape, Sanlock, Hylock));
}

#[test]
fn the_way_back_can_be_cut_off_at_every_write() {
    [SMALL, CRAMPED].into_iter().for_each(|shape| cut_off_at_every_write(shape, Hylock, Sanlock));
}

#[test]
fn a_run_without_the_file_in_which_the_last_one_stopped_is_refused() {
    let files = Files::new(SMALL, Sanlock);
    files.convert(Hylock, &mut Quick { cut: Some((4, TEARS[1])), ..Quick::default() }).unwrap_err();
    let outcome = convert(&files.extent("main"), &[], Hylock, &mut Quick::default());
    assert!(matches!(outcome, Err(ConvertError::Unfinished { offset: 0, .. })), "{outcome:?}");
    assert_eq!(files.open_to(), None);
}

#[test]
fn a_file_that_was_forgotten_can_follow_and_other_lockspaces_are_left_alone() {
    let files = Files::new(SMALL, Hylock);
    files.add(SMALL, ("other", 2, "neighbour", "c", 3, vec![1]));
    let neighbour = || files.contents()[1].split_off(2 * MIB as usize);
    let before = neighbour();
    convert(&files.extent("main"), &[], Sanlock, &mut Quick::default()).unwrap();
    assert!(!files.is_whole(Sanlock, SMALL));

    let twice = ["other", "main", "other"].map(|it| files.extent(it));
    let outcome = convert(&files.extent("main"), &twice, Sanlock, &mut Quick::default()).unwrap();
    assert_eq!(
        outcome,
        Converted { name: name("ls"), has_changed: true, resources: 3, strangers: 1 }
    );
    assert!(files.is_whole(Sanlock, SMALL) && neighbour() == before);
}

/// A slot that cannot be read may have a host. Host 3 has this byte in sanlock's format.
const IN_A_SLOT: u64 = 2 * 512 + 100;
/// Eight I/O timeouts of 10 s, and the watchdog's minute.
const TAKEOVER: Duration = Duration::from_secs(140);

#[test]
fn a_silent_host_is_watched_for_a_whole_takeover_and_a_running_one_is_refused() {
    let files = Files::new(SMALL, Sanlock);
    files.put("main", IN_A_SLOT, &[1]);
    let meanwhile = Box::new(|| files.put("main", IN_A_SLOT, &[2]));
    let mut world = Quick { meanwhile: Some(meanwhile), ..Quick::default() };
    let outcome = files.convert(Hylock, &mut world);
    assert!(matches!(outcome, Err(ConvertError::Running { host: 3, .. })), "{outcome:?}");
    assert_eq!(world.writes, 0);

    let mut world = Quick::default();
    files.convert(Hylock, &mut world).unwrap();
    assert!(world.slept > TAKEOVER);
}

#[test]
fn a_host_that_joins_as_the_lockspace_closes_stops_the_conversion() {
    for (from, to) in [(Sanlock, Hylock), (Hylock, Sanlock)] {
        let files = Files::new(SMALL, from);
        let meanwhile = Box::new(|| files.put("main", 8192 + IN_A_SLOT, &[1]));
        let outcome =
            files.convert(to, &mut Quick { meanwhile: Some(meanwhile), ..Quick::default() });
        assert!(matches!(outcome, Err(ConvertError::Disturbed { .. })), "{outcome:?}");
        assert!(files.open_to().is_none() && files.is_whole(from, SMALL));

        let mut world = Quick::default();
        files.convert(to, &mut world).unwrap();
        assert!(world.slept > TAKEOVER && files.is_whole(to, SMALL));
    }
}

#[test]
fn what_cannot_be_kept_is_refused_before_anything_is_written() {
    let late_in_the_block = 2002 * 4096 + 4000;
    for (shape, offset, cause) in [(SMALL, 60, "damaged"), (CRAMPED, late_in_the_block, "long")] {
        let files = Files::new(shape, Sanlock);
        files.put("other", offset / 4096 * 4096 + 4095, &[0]);
        files.put("other", offset, &[1]);
        let mut world = Quick::default();
        let error = files.convert(Hylock, &mut world).unwrap_err();
        assert!(matches!(error, ConvertError::Unusable { offset: 0, .. }), "{error}");
        assert!(error.to_string().contains(cause) && world.writes == 0, "{error}");
    }
    let files = Files::new(SMALL, Sanlock);
    let outcome = convert(&files.extent("other"), &[], Hylock, &mut Quick::default());
    assert!(matches!(outcome, Err(ConvertError::NoLockspace { .. })), "{outcome:?}");
}

#[test]
fn a_value_block_beyond_its_resource_overwrites_nothing() {
    let files = Files::new(CRAMPED, Hylock);
    files.put("other", 2002 * 4096, &[3; 4096]);
    let outcome = files.convert(Sanlock, &mut Quick::default());
    assert!(matches!(outcome, Err(ConvertError::NoRoomForBlock { .. })), "{outcome:?}");
    files.convert(Hylock, &mut Quick::default()).unwrap();
    assert!(files.is_whole(Hylock, CRAMPED) && files.contents()[1].ends_with(&[3; 4096]));
}

#[test]
fn a_path_may_have_colons() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("scsi-0:0:7");
    File::create(&path).unwrap();
    for (suffix, offset, length) in
        [("", 0, None), (":3M", 3 * MIB, None), (":512:1M", 512, Some(MIB))]
    {
        let text = format!("{}{suffix}", path.display());
        assert_eq!(Extent::parse(text.as_ref()), Extent { path: path.clone(), offset, length });
    }
}
