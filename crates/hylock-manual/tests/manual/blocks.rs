//! Every block of code in the manual is run: here, or by the test that a comment above it names.
//! docs/testing.md has the rules.

use std::{fs, thread};

use hylock_manual::{Block, Machine, Page, Site, checkout};

const LOCKSPACES: [&str; 2] = ["/shared/jobs.locks", "/dev/mapper/locks"];
/// The reader's own programs, as the pages imagine them.
const SCRIPTS: [&str; 3] = ["backup.sh", "import.sh", "redo.sh"];

/// What this file does with a block.
enum Duty {
    None,
    Run,
    RunOnTwoMachines,
    /// It would take minutes, so it need only get under way.
    Start,
    CheckConfiguration,
}

fn duty(block: &Block) -> Result<Duty, String> {
    match (block.language.as_str(), block.marker.as_deref()) {
        (_, Some(marker)) if let Some(test) = marker.strip_prefix("run by ") => {
            check_claim(block, test).map(|()| Duty::None)
        }
        ("sh", None) => Ok(Duty::Run),
        ("sh", Some("on two machines")) => Ok(Duty::RunOnTwoMachines),
        ("sh", Some("takes minutes")) => Ok(Duty::Start),
        ("toml", None) => Ok(Duty::CheckConfiguration),
        ("text", _) => match block.text.lines().find(|it| is_whole_command(it)) {
            Some(command) => Err(format!("this is no synopsis, so it belongs in sh: {command}")),
            None => Ok(Duty::None),
        },
        _ => Err("nothing runs this block; name its test in <!-- run by PATH --> above it".into()),
    }
}

/// A synopsis has a word such as SPACE, and a diagram has columns.
fn is_whole_command(line: &str) -> bool {
    const PROGRAMS: [&str; 7] =
        ["hylock", "cargo", "sanlock", "systemctl", "apt-get", "pip", "sudo"];
    let is_placeholder = |word: &str| word.len() > 1 && word.chars().all(char::is_uppercase);
    let Some((program, rest)) = line.trim_start().split_once(' ') else { return false };
    PROGRAMS.contains(&program)
        && !rest.starts_with(' ')
        && !rest.split(|it: char| !it.is_alphabetic()).any(is_placeholder)
}

/// The test must have each of its commands, or ask for it: by its title if it has one, and otherwise
/// by its section or its page.
fn check_claim(block: &Block, test: &str) -> Result<(), String> {
    let source = fs::read_to_string(checkout().join(test)).map_err(|it| format!("{test}: {it}"))?;
    let page = block.place.split(':').next().unwrap();
    let is_quoted =
        |name: &str| ['"', '\''].iter().any(|it| source.contains(&format!("{it}{name}{it}")));
    let is_taken = match block.title() {
        Some(title) => is_quoted(title),
        None => is_quoted(&block.section) || source.contains(page),
    };
    let source = source.split_whitespace().filter(|it| *it != "\\").collect::<Vec<_>>().join(" ");
    let is_lacking = |command: &String| match command.split_once(" -- ") {
        // A test has the program already built.
        Some((cargo, arguments)) if cargo.starts_with("cargo run ") => !source.contains(arguments),
        _ => !source.contains(command),
    };
    match block.commands().into_iter().find(is_lacking) {
        Some(command) if !is_taken => Err(format!("{test} does not run: {command}")),
        _ => Ok(()),
    }
}

fn faults(page: &Page) -> Vec<String> {
    let unrun =
        page.blocks.iter().filter_map(|it| Some(format!("{}: {}", it.place, duty(it).err()?)));
    let indented =
        page.prose.windows(2).filter(|pair| pair[0].1.is_empty() && pair[1].1.starts_with("    "));
    let indented = indented.map(|pair| format!("{}:{}: fence this block", page.path, pair[1].0));
    unrun.chain(indented).collect()
}

#[test]
fn something_runs_every_block() {
    let faults: Vec<String> = Page::all().iter().flat_map(faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_block_that_nothing_runs_is_caught() {
    let count = |text| faults(&Page::parse("sample.md", text)).len();
    assert_eq!(count("<!-- run by .ci/run -->\n```sh\ncargo fmt --all --check  # tidy\n```"), 0);
    for text in [
        "Type:\n\n    hylock status",
        "```\nhylock status\n```",
        "```text\nhylock status jobs.locks\n```",
        "```bash\nhylock status\n```",
        "<!-- skip -->\n```sh\nhylock status\n```",
        "<!-- run by nobody.rs -->\n```sh\nhylock status\n```",
        "<!-- run by .ci/run -->\n```sh\ncargo fmt --all --check\nhylock status\n```",
    ] {
        assert_eq!(count(text), 1, "{text}");
    }
}

/// Follows a page from top to bottom, on machines of its own.
fn follow(page: &Page) {
    let duties = page.blocks.iter().map(|block| (block, duty(block).unwrap_or(Duty::None)));
    let duties: Vec<_> = duties.filter(|(_, duty)| !matches!(duty, Duty::None)).collect();
    if duties.is_empty() {
        return;
    }
    let site = Site::default();
    let machine = furnished(&site, "db-1");
    for (block, duty) in duties {
        let script = format!("# {}\n{}", block.place, block.text);
        for space in LOCKSPACES.iter().filter(|it| script.contains(*it)) {
            if !script.contains(&format!("format {space}")) {
                machine.run(&format!(
                    "hylock status {space} || hylock format {space} --hosts 8 --locks 50"
                ));
            }
        }
        match duty {
            Duty::None => {}
            Duty::Run => drop(machine.run(&script)),
            Duty::RunOnTwoMachines => thread::scope(|scope| {
                scope.spawn(|| furnished(&site, "db-2").run(&script));
                machine.run(&script);
            }),
            Duty::Start => {
                let alone = furnished(&site, "db-2");
                alone.install("/run/block", &script);
                let (status, printed) =
                    alone.attempt("timeout --foreground -s KILL 2 bash -e /run/block");
                assert!(matches!(status, 0 | 137), "{script}printed:\n{printed}");
            }
            Duty::CheckConfiguration => {
                machine.install("/run/block.toml", &script);
                machine.run("hylock daemon --check --config /run/block.toml");
            }
        }
    }
}

fn furnished<'site>(site: &'site Site, name: &str) -> Machine<'site> {
    let machine = site.machine(name);
    machine.attach("locks");
    machine.install("/usr/local/bin/cargo", include_str!("../../stand-ins/cargo"));
    SCRIPTS.iter().for_each(|script| machine.install(script, "#!/bin/sh"));
    machine
}

#[test]
#[ignore = "needs root"]
fn every_page_can_be_followed() {
    // Most of their time is spent waiting.
    let pages = Page::all();
    thread::scope(|scope| pages.iter().for_each(|page| drop(scope.spawn(|| follow(page)))));
}

#[test]
#[ignore = "needs root"]
fn a_command_that_fails_is_caught() {
    for text in [
        "```sh\nhylock status --no-such-option /shared/jobs.locks\ntrue\n```",
        "```toml\nno_such_key = 1\n```",
    ] {
        assert!(std::panic::catch_unwind(|| follow(&Page::parse("sample.md", text))).is_err());
    }
}
