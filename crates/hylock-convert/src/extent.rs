//! A stretch of a file or device, as sanlock's commands write it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Where to look for areas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The file or device.
    pub path: PathBuf,
    /// Where the first area may start.
    pub offset: u64,
    /// `None` for all that follows.
    pub length: Option<u64>,
}

impl Extent {
    /// Reads `PATH[:OFFSET[:LENGTH]]`, in bytes or with `M` for mebibytes. Devices' names often have
    /// colons, so the longest path that exists is the one meant.
    pub fn parse(text: &Path) -> Extent {
        let (mut path, mut numbers) = (text, Vec::new());
        while numbers.len() < 2
            && !path.exists()
            && let Some((before, number)) = split_number(path)
        {
            path = before;
            numbers.insert(0, number);
        }
        let (offset, length) = (numbers.first().copied(), numbers.get(1).copied());
        Extent {
            path: path.into(),
            offset: offset.unwrap_or(0),
            length: length.filter(|&it| it > 0),
        }
    }
}

fn split_number(text: &Path) -> Option<(&Path, u64)> {
    let bytes = text.as_os_str().as_bytes();
    let colon = bytes.iter().rposition(|&byte| byte == b':')?;
    let number = str::from_utf8(&bytes[colon + 1..]).ok()?;
    let (digits, unit) = number.strip_suffix('M').map_or((number, 1), |digits| (digits, 1 << 20));
    let number = digits.parse::<u64>().ok()?.checked_mul(unit)?;
    Some((Path::new(OsStr::from_bytes(&bytes[..colon])), number))
}
