//! The rows beside resources that a host is using, and the numbers by which it knows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::format::RowLayout;
use crate::{Instant, LockName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Attachment {
    name: LockName,
    pub layout: RowLayout,
    /// It stays until then, and for as long as it is in use.
    pub kept_until: Instant,
    /// Its storage no longer exists, so no write is owed to it.
    pub is_gone: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Attachments {
    rows: BTreeMap<u32, Attachment>,
    #[serde(with = "crate::saved::pairs")]
    numbers: BTreeMap<LockName, u32>,
    serial: u32,
}

impl Attachments {
    /// `None` if the lock has another row already.
    pub fn add(&mut self, name: &[u8], layout: RowLayout, kept_until: Instant) -> Option<u32> {
        let number = self.number(name).unwrap_or_else(|| self.new_number(name));
        let row = self.rows.entry(number).or_insert_with(|| {
            self.numbers.insert(name.into(), number);
            Attachment { name: name.into(), layout, kept_until, is_gone: false }
        });
        let is_same = row.layout == layout && !row.is_gone;
        is_same.then(|| row.kept_until = kept_until).map(|()| number)
    }

    /// Heartbeats flag rows by their low byte, so hosts must agree on that much. Row 0 is the
    /// breakers'.
    fn new_number(&mut self, name: &[u8]) -> u32 {
        loop {
            self.serial = self.serial % ((1 << 24) - 2) + 1;
            let number = self.serial << 8 | crc32c::crc32c(name) & 0xff;
            if !self.rows.contains_key(&number) {
                return number;
            }
        }
    }

    pub fn remove(&mut self, number: u32) {
        self.rows.remove(&number).and_then(|row| self.numbers.remove(&row.name));
    }

    pub fn number(&self, name: &[u8]) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&Attachment> {
        self.rows.get(&number)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut Attachment> {
        self.rows.get_mut(&number)
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.rows.keys().copied()
    }
}
