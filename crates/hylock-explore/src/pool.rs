//! Keeps each large value once, so that a state is a handful of small numbers.

use std::hash::Hash;
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A value's place in its pool. Two are equal only if the values are.
pub(crate) type Id = u32;

pub(crate) struct Pool<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Pool<T> {
    fn default() -> Pool<T> {
        Pool(IndexSet::default())
    }
}

impl<T: Hash + Eq> Pool<T> {
    pub fn add(&mut self, value: T) -> Id {
        self.0.insert_full(value).0 as Id
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl<T> Index<Id> for Pool<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.0[id as usize]
    }
}
