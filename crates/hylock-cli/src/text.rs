//! Users' text, made safe for a terminal.

use std::fmt::Write;
use std::time::SystemTime;

pub use hylock_daemon::log::printable;

/// `bytes` as they read, with whatever a terminal would act on or hide written as an escape.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        // Quotes are harmless, and common in commands.
        for piece in chunk.valid().split_inclusive(['"', '\'']) {
            let plain = piece.trim_end_matches(['"', '\'']);
            let _ = write!(text, "{}{}", plain.escape_debug(), &piece[plain.len()..]);
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// JSON lets DEL and the C1 controls stand for themselves, but terminals act on them.
pub fn without_controls(json: &str) -> String {
    json.chars().fold(String::new(), |mut text, character| {
        if character.is_control() && character != '\n' {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
        text
    })
}

/// `count` of `noun`, in the plural if need be.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In RFC 3339, or `None` for a time that has no such form.
pub fn timestamp(time: SystemTime) -> Option<String> {
    jiff::Timestamp::try_from(time).ok().map(|time| format!("{time:.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        assert_eq!(escaped("sh -c 'echo \"é\"' 夜間"), "sh -c 'echo \"é\"' 夜間");
        assert_eq!(escaped("a\n\x1b[2J\u{9b}\u{202e}\\"), r"a\n\u{1b}[2J\u{9b}\u{202e}\\");
        assert_eq!(escaped(b"a\xff\0"), r"a\xff\0");
    }
}
