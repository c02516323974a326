//! Takes each rule out of the protocol in turn, and demands that the simulator notices.
//!
//! The switches exist only in a copy of the source, which is built once under `target/mutants`.

mod damage_rules;
mod edit;
mod fence_rules;
mod fixed_rules;
mod lease_rules;
mod lock_rules;
mod slot_rules;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use edit::{Rule, VARIABLE};

/// The status of timeout(1), which cargo passes on.
const TIMED_OUT: i32 = 124;

/// Takes each rule out of hylock's protocol in turn, and demands that the simulator notices.
#[derive(Parser)]
struct Args {
    /// The rules to take out. All of them, if none is named.
    rules: Vec<String>,
    /// How many random seeds to try before the directed stories.
    #[arg(long, default_value_t = 4000)]
    runs: u64,
}

fn rules() -> impl Iterator<Item = &'static Rule> {
    [
        lock_rules::RULES,
        lease_rules::RULES,
        slot_rules::RULES,
        damage_rules::RULES,
        fence_rules::RULES,
        fixed_rules::RULES,
    ]
    .into_iter()
    .flatten()
}

fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    for name in &args.rules {
        ensure!(rules().any(|rule| rule.name == name), "no rule is called {name:?}");
    }
    let copy = Copy::build()?;
    ensure!(copy.hunt("", 200)?.is_none(), "the simulator fails with every rule in place");

    let (mut caught, mut missed) = (0, 0);
    for rule in
        rules().filter(|it| args.rules.is_empty() || args.rules.iter().any(|name| name == it.name))
    {
        let found = copy.hunt(rule.name, args.runs)?;
        *(if found.is_some() { &mut caught } else { &mut missed }) += 1;
        println!("{:<28} {}", rule.name, found.as_deref().unwrap_or("NOT NOTICED"));
    }
    println!("the simulator noticed {caught} of {} missing rules", caught + missed);
    Ok(if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The simulator, on a core in which any one rule can be switched off.
struct Copy {
    root: PathBuf,
}

impl Copy {
    fn build() -> Result<Copy> {
        let copy = Copy { root: workspace().join("target/mutants") };
        fs::create_dir_all(&copy.root)?;
        let mut sources = Command::new("cp");
        sources.args(["-R", "Cargo.toml", "Cargo.lock", "crates"]).arg(&copy.root);
        let _ = fs::remove_dir_all(copy.root.join("crates"));
        succeed(sources.current_dir(workspace()))?;
        for (file, text) in edit::apply(&workspace().join(edit::CORE), rules())? {
            fs::write(copy.root.join(edit::CORE).join(file), text)?;
        }
        succeed(copy.cargo("test").args(["--test", "stories", "--no-run"]))?;
        Ok(copy)
    }

    /// A broken promise with `rule` off, and what showed it. A lack of safety is preferred.
    fn hunt(&self, rule: &str, runs: u64) -> Result<Option<String>> {
        let (mut next, mut mishaps) = (0, Vec::new());
        while mishaps.len() < 20
            && let Some((seed, failure)) = self.first_failure(rule, next..runs)?
        {
            if is_unsafe(&failure) {
                return Ok(Some(failure));
            }
            mishaps.push(failure);
            next = seed + 1;
        }
        Ok(self.failing_story(rule)?.or(mishaps.into_iter().next()))
    }

    fn first_failure(&self, rule: &str, seeds: Range<u64>) -> Result<Option<(u64, String)>> {
        let mut sim = Command::new(self.root.join("target/release/hylock-sim"));
        sim.arg(format!("--seed={}", seeds.start)).arg(format!("--runs={}", seeds.count()));
        let output = sim.arg("--lines=1").env(VARIABLE, rule).output()?;
        let failure = lines(&output).find_map(|line| {
            let seed = line.strip_prefix("seed ")?.split(' ').next()?.parse().ok()?;
            Some((seed, line))
        });
        ensure!(failure.is_some() || output.status.success(), "the simulator crashed");
        Ok(failure)
    }

    fn failing_story(&self, rule: &str) -> Result<Option<String>> {
        // Without a rule of progress, a story may never end.
        let limit = "target.'cfg(unix)'.runner='timeout 45'";
        let mut stories = self.cargo("test");
        stories.args(["--test", "stories", "--config", limit]).env(VARIABLE, rule);
        let output = stories.output()?;
        // The line after each panic says why.
        let lines: Vec<String> = lines(&output).collect();
        let failures = lines.windows(2).filter_map(|pair| {
            let story = pair[0].strip_prefix("thread '")?.split('\'').next()?;
            Some(format!("story {story} failed: {}", pair[1]))
        });
        let endless =
            (output.status.code() == Some(TIMED_OUT)).then(|| "a story never ends".into());
        let failure = failures.min_by_key(|it| !is_unsafe(it)).or(endless);
        ensure!(failure.is_some() || output.status.success(), "the stories did not run");
        Ok(failure)
    }

    fn cargo(&self, verb: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([verb, "--quiet", "--release", "-p", "hylock-sim", "--target-dir", "target"]);
        cargo.current_dir(&self.root).env("CARGO_PROFILE_RELEASE_LTO", "off");
        cargo
    }
}

/// Whether the checker saw a promise of safety broken, and not just a lack of progress.
fn is_unsafe(failure: &str) -> bool {
    let kinds = [
        "two ho",
        "token order",
        "wrong value",
        "abandonment missed",
        "late write",
        "early death",
        "journal",
        "no recovery",
        "two copies",
        "unfenced",
        "fenced its own",
    ];
    failure.split_once("failed: ").is_some_and(|(_, why)| kinds.iter().any(|it| why.contains(it)))
}

fn lines(output: &Output) -> impl Iterator<Item = String> {
    output
        .stdout
        .split(|&byte| byte == b'\n')
        .map(|line| String::from_utf8_lossy(line).into_owned())
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[test]
fn every_rule_is_still_where_its_edit_expects() {
    let edited = edit::apply(&workspace().join(edit::CORE), rules()).unwrap();
    for rule in rules() {
        let switch = format!("is_off({:?})", rule.name);
        assert!(edited.values().any(|text| text.contains(&switch)), "{}", rule.name);
    }
}
