//! The six lock modes and their order.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a holder may do, and so whom it keeps out. These are the modes of the VMS lock manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    /// Keeps nobody out: a place to convert from.
    #[default]
    Null,
    /// Reads while others may write. Keeps out only [`Mode::Exclusive`].
    ConcurrentRead,
    /// Writes while others may write too.
    ConcurrentWrite,
    /// Reads while nobody writes. Also called protected read.
    Shared,
    /// The only writer, beside any number of [`Mode::ConcurrentRead`] holders.
    ProtectedWrite,
    /// The only holder.
    Exclusive,
}

use Mode::{ConcurrentRead, ConcurrentWrite, Exclusive, Null, ProtectedWrite, Shared};

impl Mode {
    /// Every mode, weakest first. A mode's index is its code on disk.
    pub const ALL: [Mode; 6] =
        [Null, ConcurrentRead, ConcurrentWrite, Shared, ProtectedWrite, Exclusive];

    /// Whether two holders in these modes must not overlap.
    pub fn conflicts_with(self, other: Mode) -> bool {
        !self.strongest_compatible().covers(other)
    }

    /// Whether this mode conflicts with everything that `other` does.
    pub fn covers(self, other: Mode) -> bool {
        self as u8 >= other as u8 && (self, other) != (Shared, ConcurrentWrite)
    }

    /// Whether a holder that dies in this mode leaves the lock abandoned.
    pub fn writes(self) -> bool {
        self.covers(ConcurrentWrite)
    }

    /// Whether a holder is the only writer, and so may set the value and end an abandonment.
    pub fn is_sole_writer(self) -> bool {
        self.covers(ProtectedWrite)
    }

    pub(crate) fn strongest_compatible(self) -> Mode {
        match self {
            Null => Exclusive,
            ConcurrentRead => ProtectedWrite,
            ConcurrentWrite | Shared => self,
            ProtectedWrite => ConcurrentRead,
            Exclusive => Null,
        }
    }

    /// The strongest mode that both cover.
    pub(crate) fn lowered_to(self, other: Mode) -> Mode {
        match (self.covers(other), other.covers(self)) {
            (true, _) => other,
            (_, true) => self,
            _ => ConcurrentRead,
        }
    }

    /// The weakest mode that covers both.
    pub(crate) fn raised_to(self, other: Mode) -> Mode {
        match (self.covers(other), other.covers(self)) {
            (true, _) => self,
            (_, true) => other,
            _ => ProtectedWrite,
        }
    }

    /// The names that [`FromStr`] accepts. The first is the one displayed.
    fn names(self) -> &'static [&'static str] {
        match self {
            Null => &["null", "nl"],
            ConcurrentRead => &["concurrent-read", "cr"],
            ConcurrentWrite => &["concurrent-write", "cw"],
            Shared => &["shared", "protected-read", "pr"],
            ProtectedWrite => &["protected-write", "pw"],
            Exclusive => &["exclusive", "ex"],
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.names()[0])
    }
}

/// Text that names no [`Mode`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the modes are null, concurrent-read, concurrent-write, shared, protected-write and \
     exclusive (or nl, cr, cw, pr, pw and ex)"
)]
pub struct UnknownMode;

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Mode, UnknownMode> {
        let name = text.to_ascii_lowercase().replace(['_', ' '], "-");
        Mode::ALL.into_iter().find(|mode| mode.names().contains(&name.as_str())).ok_or(UnknownMode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conflicts_follow_the_dlm_matrix() {
        let matrix = ["......", ".....x", "...xxx", "..x.xx", "..xxxx", ".xxxxx"];
        for (a, row) in Mode::ALL.into_iter().zip(matrix) {
            for (b, cell) in Mode::ALL.into_iter().zip(row.chars()) {
                assert_eq!(a.conflicts_with(b), cell == 'x', "{a} and {b}");
            }
        }
    }

    #[test]
    fn the_order_of_modes_follows_from_their_conflicts() {
        for a in Mode::ALL {
            for b in Mode::ALL {
                let covers = Mode::ALL.iter().all(|&m| !b.conflicts_with(m) || a.conflicts_with(m));
                assert_eq!(a.covers(b), covers, "{a} over {b}");
                for m in Mode::ALL {
                    assert_eq!(a.lowered_to(b).covers(m), a.covers(m) && b.covers(m));
                    // Raising an allowance must not keep out anyone whom neither mode did.
                    let either = a.conflicts_with(m) || b.conflicts_with(m);
                    assert_eq!(a.raised_to(b).conflicts_with(m), either);
                }
            }
        }
    }

    #[test]
    fn modes_parse_as_people_write_them() {
        for mode in Mode::ALL {
            assert_eq!(mode.to_string().parse(), Ok(mode));
        }
        assert_eq!("Protected_Read".parse(), Ok(Shared));
        assert_eq!("EX".parse(), Ok(Exclusive));
        assert_eq!("write".parse::<Mode>(), Err(UnknownMode));
    }
}
