//! Reading the file, and saying where it is wrong.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Config;

const LENGTH_MAX: u64 = 1 << 20;
/// The most of a line, or of a message that quotes it, that an error shows.
const SHOWN_MAX: usize = 300;

/// Why a configuration file is of no use.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// It cannot be read.
    #[error("cannot read the configuration {path:?}: {cause}\nhelp: check the path of --config")]
    Unreadable {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// It says something wrong.
    #[error("{path:?}, {0}", path = .1)]
    Invalid(String, PathBuf),
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let unreadable = |cause| ConfigError::Unreadable { path: path.into(), cause };
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unreadable)?;
    file.take(LENGTH_MAX + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Config, String> {
    if bytes.len() as u64 > LENGTH_MAX {
        return Err("which is over 1 MiB, is no configuration\nhelp: check the path".into());
    }
    // UTF-16 with no mark is valid UTF-8 with zeros in it.
    let sound = bytes.utf8_chunks().next().map_or("", |it| it.valid());
    let sound = sound.split('\0').next().unwrap_or_default();
    if sound.len() < bytes.len() {
        return Err(format!(
            "line {}: this is not UTF-8, but perhaps UTF-16 or a Windows code page\n\
             help: save the file as UTF-8",
            sound.matches('\n').count() + 1
        ));
    }
    let text = sound.trim_start_matches('\u{feff}');
    let config: Config = toml::from_str(text)
        .map_err(|error| locate(text, error.span().map_or(0, |it| it.start), error.message()))?;
    let mut paths: Vec<_> = config.lockspaces.iter().map(|it| &it.path).collect();
    paths.sort();
    match paths.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => {
            let at = text.rfind(&*pair[1].to_string_lossy()).unwrap_or(0);
            Err(locate(text, at, "this lockspace is listed twice\nhelp: keep one of its tables"))
        }
        None => Ok(config),
    }
}

fn locate(text: &str, offset: usize, message: &str) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = text[before.rfind('\n').map_or(0, |at| at + 1)..].lines().next().unwrap_or_default();
    let (message, help) =
        message.rsplit_once("\nhelp: ").unwrap_or((message, remedy(line, message)));
    let number = before.matches('\n').count() + 1;
    format!("line {number}: {}\n    {}\nhelp: {}", shown(message), shown(line), shown(help))
}

fn remedy(line: &str, message: &str) -> &'static str {
    let is_odd_space = |it: char| !it.is_ascii() && it.is_whitespace() || it == '\u{200b}';
    if line.contains(['“', '”', '‘', '’', '„', '«', '»']) {
        "this line has typographic quotes; type straight ones: \""
    } else if line.contains(is_odd_space) {
        "this line has a no-break or other special space; type a plain one"
    } else if line.contains('\r') {
        "lines end with a lone carriage return; save the file with LF or CRLF"
    } else if line.trim_start().starts_with("[lockspace]") {
        "start each lockspace with two brackets: [[lockspace]]"
    } else if line.starts_with("```") {
        "this line is Markdown's, and not part of the configuration; delete it"
    } else if message.starts_with("invalid type: string") {
        "numbers, true and false take no quotes; a list goes in [brackets]"
    } else if message.starts_with("missing field") {
        "add that key below this line"
    } else if message.starts_with("unknown field") {
        "check the spelling. A key belongs to the [table] above it, so general keys come first"
    } else {
        "the file is TOML: key = \"text\", one to a line; docs/operating.md lists the keys"
    }
}

/// Safe for a terminal and a log.
fn shown(text: &str) -> String {
    let show = |it: char| match it {
        '"' | '\'' | '\\' | '\t' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    text.chars().take(SHOWN_MAX).map(show).collect()
}
