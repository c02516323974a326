//! Descriptors that pass from a program to the one that replaces it in the same process.
//!
//! Saved state is plain data, so that a new program can prove that it reads it without having any
//! of the descriptors.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use serde::{Deserialize, Serialize};

pub use crate::exec::{exec, inherit};

/// Stands for a descriptor in saved state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fd(RawFd);

/// The descriptors that the next program is to have.
#[derive(Debug, Default)]
pub struct Outgoing(Vec<RawFd>);

impl Outgoing {
    /// Adds one, which its owner must keep open until the exec.
    pub fn carry(&mut self, fd: impl AsFd) -> Fd {
        let number = fd.as_fd().as_raw_fd();
        self.0.push(number);
        Fd(number)
    }

    /// Each of them, once.
    pub fn into_numbers(mut self) -> Vec<RawFd> {
        self.0.sort_unstable();
        self.0.dedup();
        self.0
    }
}

/// The descriptors that the last program left. Those that nobody takes close with this.
#[derive(Debug)]
pub struct Incoming(HashMap<RawFd, OwnedFd>);

impl Incoming {
    /// Takes over what [`Outgoing::into_numbers`] listed.
    pub fn inherit(numbers: &[RawFd]) -> io::Result<Incoming> {
        let entry = |&number| Ok((number, inherit(number)?));
        numbers.iter().map(entry).collect::<io::Result<_>>().map(Incoming)
    }

    /// Gives a descriptor its new owner.
    pub fn take<T: From<OwnedFd>>(&mut self, Fd(number): Fd) -> io::Result<T> {
        let missing = || io::Error::other(format!("descriptor {number} was not handed over"));
        self.0.remove(&number).map(T::from).ok_or_else(missing)
    }
}
