//! A reload that cannot work says why, and costs nothing.

use hylock::{Lock, Space};

use crate::common::*;
use crate::scene::*;

/// A daemon with a lock held, and a host that wants it.
struct Stakes {
    lock: Lock,
    bob: Space,
    scene: Scene,
}

impl Stakes {
    fn new(flags: &str) -> Stakes {
        let scene = Scene::formatted(flags);
        Stakes { lock: take(&scene.client(), "vm"), bob: scene.bob(), scene }
    }

    #[track_caller]
    fn refuses(&self, cause: &str, remedy: &str) {
        let is_final = |it: &Outcome| it.stderr.contains(cause) || !is_put_off(&it.stderr);
        wait_for("a refusal", || Some(self.scene.begin_reload().finish()).filter(is_final))
            .fails(REFUSED, cause, remedy);
        assert!(self.lock.check().is_ok() && is_busy(&self.bob, "vm"));
        // Its I/O is no longer held back.
        take(self.lock.space(), "other").set_value(&cause[..5]).unwrap();
        assert_eq!(self.scene.reloads(), 0);
    }

    fn reloads_once_mended(self) {
        self.scene.install(HYLOCK);
        self.scene.write("hylock.toml", "");
        self.scene.reload().succeeds();
        self.lock.release().unwrap();
        assert!(!take(&self.bob, "vm").was_abandoned());
    }
}

#[test]
fn a_bad_binary_is_refused() {
    let stakes = Stakes::new(ROOMY);
    let scene = &stakes.scene;
    scene.write("script", "#!/bin/sh\n");
    let whole = std::fs::read("/bin/sh").unwrap();
    std::fs::write(scene.rig.path("half"), &whole[..whole.len() / 2]).unwrap();
    finish(scene.rig.command("ada", "sh").args(["-c", "chmod +x script half; mkfifo pipe"]));
    for (binary, cause) in [
        ("missing", "No such file"),
        ("script", "not a compiled program"),
        ("pipe", "not a compiled program"),
        (".", "not a compiled program"),
        ("half", "hylock\""),
        ("/bin/true", "did not answer as hylock does (exit status: 0"),
    ] {
        scene.install(binary);
        stakes.refuses(cause, "install a working hylock");
    }
    for (script, cause) in [
        ("kill -KILL $$", "SIGKILL"),
        (r"printf '\033[2J\377'; exit", r#"it said "\u{1b}[2J"#),
        ("exec yes 2>/dev/null", r#"it said "y\ny\n"#),
        ("exec yes >&2", r#"it said "y\ny\n"#),
        ("has_state && exit 3", "exit status: 3"),
        // It passes both probes, and then the exec fails.
        ("has_state && chmod -x shell", "Permission denied"),
    ] {
        scene.install_script(script);
        stakes.refuses(cause, "install a working hylock");
    }
    scene.install_script("has_state && touch -d yesterday shell");
    stakes.refuses("was written to during the reload", "reload again");
    stakes.reloads_once_mended();
}

#[test]
fn a_binary_that_hangs_is_killed_before_it_can_cost_a_lease() {
    let stakes = Stakes::new("--hosts 4 --locks 50 --beat 100ms --lease 6s --grace 1s");
    stakes.scene.install_script("has_state && echo $$ > hung && sleep 600");
    stakes.refuses("had not read the state", "reload when");
    let hung = std::fs::read_to_string(stakes.scene.rig.path("hung")).unwrap();
    wait_until("it to be gone", || !std::fs::exists(format!("/proc/{}", hung.trim())).unwrap());
    stakes.reloads_once_mended();
}

#[test]
fn a_binary_that_cannot_read_all_of_the_state_is_refused() {
    let stakes = Stakes::new(ROOMY);
    // To the binary, this is the state of a release with a field that it does not know.
    stakes.scene.install_script(
        "if has_state; then LC_ALL=C sed s/next_callers/next_manners/ > state; exec < state; fi",
    );
    stakes.refuses("unknown field `live.?.next_manners`", "install a later version");
    stakes.reloads_once_mended();
}

#[test]
fn a_bad_configuration_is_refused() {
    let stakes = Stakes::new(ROOMY);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let metrics = format!("metrics = '{}'", taken.local_addr().unwrap());
    for (text, cause) in [
        ("hots = 'ada'", "line 1"),
        ("\n[[lockspace]", "line 2"),
        (&metrics, "serve metrics"),
        ("socket = '/nowhere/hylock.sock'", "cannot change socket"),
    ] {
        stakes.scene.write("hylock.toml", text);
        stakes.refuses(cause, "");
    }
    std::fs::remove_file(stakes.scene.rig.path("hylock.toml")).unwrap();
    stakes.refuses("cannot read the configuration", "--config");
    stakes.reloads_once_mended();
}

#[test]
fn without_a_daemon_it_says_so() {
    Rig::empty().run(["reload"]).fails(REFUSED, "none listens there", "start `hylock daemon`");
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_user_may_not_ask() {
    let scene = Scene::new();
    let folder = scene.rig.path("state-ada");
    finish(scene.rig.command("ada", "cp").arg(HYLOCK).arg(&folder)).succeeds();
    finish(scene.rig.command("ada", "chmod").args(["755", ".", "state-ada"])).succeeds();
    // That user may have no way from the root folder to this one.
    let mut command = scene.rig.command("ada", "setpriv");
    command.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "state-ada/hylock",
        "reload",
    ]);
    command.env("HYLOCK_SOCKET", "/proc/self/cwd/state-ada/hylock.sock");
    finish(&mut command).fails(REFUSED, "only root and the daemon's own user", "sudo");
    assert_eq!(scene.reloads(), 0);
}

#[test]
#[ignore = "needs root, to freeze a file system"]
fn storage_that_hangs_puts_it_off_and_other_lockspaces_go_on() {
    let stakes = Stakes::new(ROOMY);
    let rig = Rig::formatted("--hosts 2 --locks 10 --beat 100ms --lease 60s");
    let storage = freezable::Freezable::under(&rig);
    let space = stakes.scene.options("ada").open_timeout(rig.path(SPACE), PATIENCE).unwrap();
    let (held, writes) = (take(&space, "held"), space.stats().lock_writes);
    storage.freeze();
    let asked = Asked::queued(&space, "asked");
    wait_until("a write to hang", || space.stats().lock_writes > writes);
    stakes.refuses("test.locks\" does not answer", "reload again when it does");

    storage.sh("fsfreeze --unfreeze mnt");
    let asked = asked.granted();
    stakes.scene.reload().succeeds();
    assert!(held.check().is_ok() && asked.check().is_ok());
}
