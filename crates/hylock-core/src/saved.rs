//! The bytes in which one release hands its state to another: MessagePack, with every name.
//!
//! A release reads all that it is given or refuses it. So that later ones can:
//!
//! - give a new field `#[serde(default)]`, with a default that is right for a running host;
//! - keep an old name as a `#[serde(alias)]`;
//! - rename whatever changes its meaning, so that it is refused and not misread.

use std::io::Write;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Why saved state cannot be taken over.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// It is cut short, or lacks something.
    #[error(transparent)]
    Malformed(#[from] rmp_serde::decode::Error),
    /// It has something that this release would lose.
    #[error("unknown field `{0}`")]
    Unknown(String),
    /// Something follows it.
    #[error("more follows its end")]
    Trailing,
}

/// Writes `state` down.
pub fn write(state: &impl Serialize, mut to: impl Write) -> Result<(), rmp_serde::encode::Error> {
    rmp_serde::encode::write_named(&mut to, state)
}

/// Reads what [`write()`] wrote, in this release or another.
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    let mut unknown = None;
    let state = serde_ignored::deserialize(&mut reader, |path| {
        unknown.get_or_insert_with(|| path.to_string());
    })?;
    // A number, as a list that was cut short would also end at a marker.
    match (unknown, u8::deserialize(&mut reader)) {
        (Some(path), _) => Err(Unreadable::Unknown(path)),
        (None, Err(rmp_serde::decode::Error::InvalidMarkerRead(_))) => Ok(state),
        (None, _) => Err(Unreadable::Trailing),
    }
}

/// The same in less time, for bytes that [`read`] has accepted in this very release.
pub fn read_again<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    Ok(rmp_serde::from_slice(bytes)?)
}

/// Leaves out what few locks have anything to say of, as clients wait while all are written down.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For `#[serde(with)]` on a map whose keys are neither numbers nor text, which [`read`] refuses.
pub mod pairs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Writes it as a list.
    pub fn serialize<'a, M, S: Serializer>(map: &'a M, serializer: S) -> Result<S::Ok, S::Error>
    where
        &'a M: IntoIterator<Item: Serialize>,
    {
        serializer.collect_seq(map)
    }

    /// Reads the list.
    pub fn deserialize<'de, M, D: Deserializer<'de>>(deserializer: D) -> Result<M, D::Error>
    where
        M: IntoIterator<Item: Deserialize<'de>> + FromIterator<M::Item>,
    {
        Vec::deserialize(deserializer).map(M::from_iter)
    }
}

/// For `#[serde(with)]` on a path, which need not be UTF-8.
pub mod path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Writes its bytes.
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    /// Reads them.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Older {
        token: u64,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newer {
        #[serde(default)]
        is_evicted: bool,
        token: u64,
    }

    fn bytes(state: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(state, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_newer_release_reads_an_older_one() {
        let read: Newer = read(&bytes(&Older { token: 7 })).unwrap();
        assert_eq!(read, Newer { is_evicted: false, token: 7 });
    }

    #[test]
    fn a_field_that_would_be_lost_is_refused_however_deep() {
        let error = read::<Vec<Older>>(&bytes(&[Newer { is_evicted: true, token: 7 }]));
        assert_eq!(error.unwrap_err().to_string(), "unknown field `0.is_evicted`");
    }

    #[test]
    fn too_few_or_too_many_bytes_are_refused() {
        let whole = bytes(&Older { token: 1 << 40 });
        assert!((0..whole.len()).all(|length| read::<Older>(&whole[..length]).is_err()));
        assert!((0..=255).all(|more| read::<Older>(&[&whole[..], &[more]].concat()).is_err()));
    }
}
