//! The manual's links lead somewhere, and the README lists every page.

use std::path::Path;

use hylock_manual::{Page, checkout};

/// The targets of a page's links within the repository.
fn targets(page: &Page) -> impl Iterator<Item = &str> {
    let tails = page.prose.iter().flat_map(|(_, line)| line.split("](").skip(1));
    tails.filter_map(|tail| tail.split(')').next()).filter(|target| !target.contains("://"))
}

fn has_heading(page: &Page, anchor: &str) -> bool {
    let is_dropped = |character: char| !character.is_alphanumeric() && character != '-';
    page.headings().any(|it| it.to_lowercase().replace(' ', "-").replace(is_dropped, "") == anchor)
}

fn broken(page: &Page) -> Vec<String> {
    let is_sound = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = Path::new(&page.path).with_file_name(file);
        match (file, anchor) {
            ("", _) => has_heading(page, anchor),
            _ if !checkout().join(&path).exists() => false,
            (_, "") => true,
            _ => has_heading(&Page::read(path.to_str().unwrap()), anchor),
        }
    };
    targets(page).filter(|it| !is_sound(it)).map(|it| format!("{}: {it}", page.path)).collect()
}

#[test]
fn every_link_leads_somewhere() {
    assert_eq!(Vec::from_iter(Page::all().iter().flat_map(broken)), [""; 0]);
    let sample = "# A `b`\n[1](#a-b) [2](README.md#limits) [3](#c) [4](gone.md) [5](README.md#c)";
    assert_eq!(broken(&Page::parse("sample.md", sample)).len(), 3);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md");
    for page in Page::all().iter().filter(|page| page.path != readme.path) {
        assert!(targets(&readme).any(|target| target == page.path), "{} is missing", page.path);
    }
}
