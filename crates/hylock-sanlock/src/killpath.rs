//! The program that a client wants run, in place of SIGTERM, when it must give up its leases.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use hylock::hosting::spawn;
use hylock_sys::signal::Mask;
use serde::{Deserialize, Serialize};

use crate::wire::text;

/// A program and its arguments, with a zero between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Killpath(pub Vec<u8>);

impl Killpath {
    /// Room for a path, arguments and a process id.
    pub const LENGTH_MAX: usize = 272;

    /// White space parts the arguments, unless it follows a backslash. No shell is involved.
    pub(crate) fn new(path: &[u8; 128], arguments: &[u8; 128], pid: Option<u32>) -> Option<Self> {
        let mut words = vec![Vec::new()];
        let mut bytes = text(arguments).iter().copied();
        while let Some(byte) = bytes.next() {
            let word = words.last_mut().expect("there is always one");
            match byte {
                b'\\' => word.extend(bytes.next()),
                _ if byte.is_ascii_whitespace() => words.push(Vec::new()),
                _ => word.push(byte),
            }
        }
        words.retain(|word| !word.is_empty());
        words.extend(pid.map(|pid| pid.to_string().into_bytes()));
        words.insert(0, text(path).into());
        (!words[0].is_empty()).then(|| Killpath(words.join(&0)))
    }

    /// Runs it from a thread of its own, as even starting it may hang on the storage.
    pub fn run(&self, complain: impl Fn(String) + Clone + Send + 'static) {
        let mut words = self.0.split(|&byte| byte == 0).map(OsStr::from_bytes);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).stdin(Stdio::null());
        Mask::clear_in(&mut command);
        let program = command.get_program().to_owned();
        let failed = move |cause: &dyn std::fmt::Display| {
            complain(format!("a client's killpath {program:?} failed: {cause}"));
        };
        let failed_later = failed.clone();
        let spawned = spawn("hylock-killpath", move || {
            let outcome = command.status().and_then(|status| match status.success() {
                true => Ok(()),
                false => Err(io::Error::other(status.to_string())),
            });
            outcome.err().inspect(|error| failed_later(error));
        });
        spawned.err().inspect(|error| failed(error));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::padded;

    fn parse(path: &[u8], arguments: &[u8], pid: Option<u32>) -> Option<Vec<u8>> {
        Killpath::new(&padded(path), &padded(arguments), pid).map(|it| it.0)
    }

    #[test]
    fn arguments_part_at_white_space_that_is_not_escaped() {
        let parsed = parse(b"/bin/x", br"  --kill a\ b c\\d $(e);", Some(7));
        assert_eq!(parsed.unwrap(), b"/bin/x\0--kill\0a b\0c\\d\0$(e);\x007");
        assert_eq!(parse(b"", b"a", None), None);
    }

    #[test]
    fn the_longest_fits() {
        let parsed = parse(&[b'x'; 128], &[b'y'; 128], Some(u32::MAX));
        assert!(parsed.unwrap().len() <= Killpath::LENGTH_MAX);
    }
}
