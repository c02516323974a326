//! Puts a switch around each rule, in the text of the core.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub const CORE: &str = "crates/hylock-core/src";

/// Names the rule that is off.
pub const VARIABLE: &str = "HYLOCK_RULE_OFF";

/// One rule, and the edits that let it be switched off.
pub struct Rule {
    pub name: &'static str,
    pub edits: &'static [Edit],
}

/// A file, the code to find there once (spacing aside), and what to put instead. In that, `$`
/// stands for the code that was found and `OFF` for whether the rule is off.
pub type Edit = (&'static str, &'static str, &'static str);

/// The new text of every file that changes.
pub fn apply<'a>(
    core: &Path,
    rules: impl Iterator<Item = &'a Rule>,
) -> Result<BTreeMap<&'static str, String>> {
    let read = |file: &str| std::fs::read_to_string(core.join(file));
    let switch = format!(
        "fn is_off(rule: &str) -> bool {{
            static OFF: std::sync::OnceLock<String> = std::sync::OnceLock::new();
            OFF.get_or_init(|| std::env::var({VARIABLE:?}).unwrap_or_default()) == rule
        }}"
    );
    let mut files =
        BTreeMap::from([("lib.rs", format!("#![allow(warnings)]{}{switch}", read("lib.rs")?))]);
    for rule in rules {
        for &(file, code, instead) in rule.edits {
            let mut text = files.remove(file).map_or_else(|| read(file), Ok)?;
            let found =
                find_once(&text, code).with_context(|| format!("{}: {file}: {code}", rule.name))?;
            let instead = instead.replace("OFF", &format!("crate::is_off({:?})", rule.name));
            text.replace_range(found.clone(), &instead.replace('$', &text[found]));
            files.insert(file, text);
        }
    }
    Ok(files)
}

fn find_once(text: &str, code: &str) -> Result<std::ops::Range<usize>> {
    let solid = |text: &str| -> (Vec<usize>, Vec<u8>) {
        text.bytes().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace()).unzip()
    };
    let ((offsets, text), (_, code)) = (solid(text), solid(code));
    let starts: Vec<usize> = (0..text.len()).filter(|&at| text[at..].starts_with(&code)).collect();
    ensure!(starts.len() == 1, "found {} times", starts.len());
    Ok(offsets[starts[0]]..offsets[starts[0] + code.len() - 1] + 1)
}
