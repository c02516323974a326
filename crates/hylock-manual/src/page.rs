//! The manual's pages, and their blocks of code.

use std::fs;
use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().into()
}

pub struct Page {
    /// From the root of the repository.
    pub path: String,
    pub blocks: Vec<Block>,
    /// The other lines, each after its number.
    pub prose: Vec<(usize, String)>,
}

/// A fenced block.
pub struct Block {
    /// The page and the line, for messages.
    pub place: String,
    /// The heading that it stands under.
    pub section: String,
    pub language: String,
    /// The comment on the line above it, which says how it is run.
    pub marker: Option<String>,
    pub text: String,
}

impl Page {
    /// Every page at the root and in `docs`.
    pub fn all() -> Vec<Page> {
        let files = ["", "docs"].map(|folder| fs::read_dir(checkout().join(folder)).unwrap());
        let paths = files.into_iter().flatten().map(|entry| entry.unwrap().path());
        let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
        pages.map(|it| Page::read(it.strip_prefix(checkout()).unwrap().to_str().unwrap())).collect()
    }

    pub fn read(path: &str) -> Page {
        Page::parse(path, &fs::read_to_string(checkout().join(path)).unwrap())
    }

    pub fn parse(path: &str, text: &str) -> Page {
        let mut page = Page { path: path.into(), blocks: Vec::new(), prose: Vec::new() };
        let mut lines = (1..).zip(text.lines());
        let (mut section, mut marker) = ("", None);
        while let Some((number, line)) = lines.next() {
            let Some(language) = line.trim_start().strip_prefix("```") else {
                marker = line.trim().strip_prefix("<!-- ").and_then(|it| it.strip_suffix(" -->"));
                section = heading(line).unwrap_or(section);
                page.prose.push((number, line.into()));
                continue;
            };
            let inside = lines.by_ref().take_while(|(_, line)| line.trim() != "```");
            page.blocks.push(Block {
                place: format!("{path}:{number}"),
                section: section.into(),
                language: language.into(),
                marker: marker.take().map(String::from),
                text: inside.map(|(_, line)| format!("{line}\n")).collect(),
            });
        }
        page
    }

    pub fn headings(&self) -> impl Iterator<Item = &str> {
        self.prose.iter().filter_map(|(_, line)| heading(line))
    }

    /// The text of the block with this [title](Block::title).
    #[track_caller]
    pub fn block(&self, title: &str) -> &str {
        let found = self.blocks.iter().find(|block| block.title() == Some(title));
        &found.unwrap_or_else(|| panic!("{} has no block called {title:?}", self.path)).text
    }
}

fn heading(line: &str) -> Option<&str> {
    Some(line.strip_prefix('#')?.trim_start_matches(['#', ' ']))
}

impl Block {
    /// The comment that opens it, up to any colon. A file's title is its path.
    pub fn title(&self) -> Option<&str> {
        let first = self.text.lines().find(|line| !line.starts_with("#!"))?;
        first.strip_prefix("# ").or(first.strip_prefix("-- "))?.split(':').next()
    }

    /// Each command on one line, with no comment.
    pub fn commands(&self) -> Vec<String> {
        let joined = self.text.replace("\\\n", " ");
        let command = |line: &str| {
            let words = line.split_whitespace().take_while(|word| *word != "#");
            words.collect::<Vec<_>>().join(" ")
        };
        joined.lines().map(command).filter(|it| !it.is_empty()).collect()
    }
}
