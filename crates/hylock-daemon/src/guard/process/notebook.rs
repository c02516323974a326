//! The descendants that a guard has seen, for its successor: `/proc` no longer says whose an orphan is.
//!
//! Each record stays true for good, so a write that is cut short does no harm.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use hylock::guard::Member;
use rustix::process::Pid;

/// A seat's serial number, a process's id and its start, and a word that keeps it within one page.
type Record = [u64; 4];

pub struct Notebook {
    file: File,
    written: Vec<Record>,
}

impl Notebook {
    pub fn new(file: File) -> Notebook {
        Notebook { file, written: Vec::new() }
    }

    /// The processes that are still there, by their seats' serial numbers.
    pub fn read(&self) -> HashMap<u64, Vec<Member>> {
        let mut bytes = vec![0; self.file.metadata().map_or(0, |it| it.len() as usize)];
        let _ = self.file.read_exact_at(&mut bytes, 0);
        let words: Vec<u64> =
            bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect();
        let mut families: HashMap<_, Vec<_>> = HashMap::new();
        for &[serial, pid, start, _] in words.as_chunks().0 {
            let process = Pid::from_raw(pid as i32).and_then(Member::read);
            families.entry(serial).or_default().extend(process.filter(|it| it.start == start));
        }
        families
    }

    pub fn write<'a>(&mut self, members: impl Iterator<Item = (u64, &'a Member)>) {
        let record =
            |(serial, it): (u64, &Member)| [serial, it.pid.as_raw_pid() as u64, it.start, 0];
        let mut records: Vec<Record> = members.map(record).collect();
        records.sort_unstable();
        if records != self.written {
            let bytes: Vec<u8> =
                records.as_flattened().iter().flat_map(|it| it.to_ne_bytes()).collect();
            let _ = self.file.write_all_at(&bytes, 0);
            let _ = self.file.set_len(bytes.len() as u64);
            self.written = records;
        }
    }
}
