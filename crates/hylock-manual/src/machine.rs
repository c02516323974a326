//! Machines made of namespaces. Each has its own processes, mounts, devices, `/etc` and `/run`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use crate::checkout;

/// How long anything may take. No test should come near it.
const PATIENCE: Duration = Duration::from_secs(120);
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";

/// What machines share: the folder `/shared`, disks, and a network that has only loopback.
pub struct Site {
    network: Keeper,
    folder: TempDir,
}

impl Default for Site {
    fn default() -> Site {
        // Lockspaces need direct I/O, which /tmp may lack.
        let folder = TempDir::with_prefix_in("hylock-site-", "/var/tmp").unwrap();
        let shared = folder.path().join("shared");
        fs::create_dir(&shared).unwrap();
        fs::set_permissions(shared, PermissionsExt::from_mode(0o777)).unwrap();
        let script = "ip link set lo up && echo ready && read _";
        let network = Keeper::start(Command::new("unshare").args(["--net", "sh", "-c", script]));
        Site { network, folder }
    }
}

impl Site {
    /// Boots a machine, which has the `hylock` that was built beside the test on its path.
    pub fn machine(&self, name: &str) -> Machine<'_> {
        self.machine_with(name, &[])
    }

    /// The same, and it can read these folders, wherever they are mounted.
    pub fn machine_with(&self, name: &str, folders: &[&str]) -> Machine<'_> {
        let built = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        assert!(built.join("hylock").exists(), "run `cargo build --workspace` first");
        let folder = TempDir::with_prefix_in(name, self.folder.path()).unwrap().keep();
        let mut boot = self.enter();
        boot.args(["unshare", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child"]);
        boot.args(["bash", "-c", include_str!("../boot.sh"), "boot.sh", name]);
        boot.args([folder, self.shared(""), checkout(), built]).args(folders);
        let keeper = Keeper::start(&mut boot);
        Machine { site: self, name: name.into(), keeper, disks: Mutex::default() }
    }

    /// Where a file of `/shared` is, outside the machines.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.folder.path().join("shared").join(name)
    }

    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().envs([("PATH", PATH), ("HOME", "/root")]);
        command.arg(format!("--net=/proc/{}/ns/net", self.network.0.id()));
        command
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // The test harness shows this only if the test fails.
        for path in fs::read_dir(self.shared("")).unwrap().flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|it| it == "log") {
                println!("---- {path:?} ----\n{}", fs::read_to_string(&path).unwrap_or_default());
            }
        }
    }
}

/// Dropping it kills all of its processes in one instant.
pub struct Machine<'site> {
    site: &'site Site,
    name: String,
    keeper: Keeper,
    disks: Mutex<Vec<File>>,
}

impl Machine<'_> {
    /// Runs lines of bash in the checkout, up to the first that fails. Gives their status and all
    /// that they printed.
    pub fn attempt(&self, script: &str) -> (i32, String) {
        let output = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(output.path()).unwrap();
        let namespaces = format!("/proc/{}/ns", self.keeper.0.id());
        let mut command = self.site.enter();
        command.args(["mount=mnt", "pid=pid_for_children", "ipc=ipc", "uts=uts"].map(|pair| {
            let (option, file) = pair.split_once('=').unwrap();
            format!("--{option}={namespaces}/{file}")
        }));
        command.args(["timeout", "--kill-after=5", &PATIENCE.as_secs().to_string(), "env", "-C"]);
        command.arg(checkout()).args(["bash", "-euo", "pipefail", "-c", script]);
        let status = command.stdin(Stdio::null()).stdout(append()).stderr(append()).status();
        let printed = String::from_utf8_lossy(&fs::read(output.path()).unwrap()).into();
        (status.unwrap().code().unwrap_or(-1), printed)
    }

    /// The same, but they must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let (status, printed) = self.attempt(script);
        assert_eq!(status, 0, "on {}:\n{script}\nprinted:\n{printed}", self.name);
        printed.trim_end().into()
    }

    /// Repeats them until they do.
    #[track_caller]
    pub fn wait_until(&self, script: &str) {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if self.attempt(script).0 == 0 {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        self.run(script);
    }

    /// Starts a command in the background, and gives its process id. It prints to
    /// `/shared/MACHINE.log`.
    pub fn start(&self, command: &str) -> String {
        let log = format!("/shared/{}.log", self.name);
        self.run(&format!("set -m; {{ {command}\n}} >>{log} 2>&1 & echo $!"))
    }

    /// Writes a file that can be run.
    pub fn install(&self, path: &str, text: &str) {
        self.run(&format!("install -D <(printf %s '{}') {path}", text.replace('\'', r"'\''")));
    }

    /// Attaches the site's disk of this name as `/dev/mapper/NAME`, and makes it if it is new. As on
    /// a SAN, each machine has its own device for it, with its own cache and its own file locks.
    pub fn attach(&self, name: &str) {
        let image = self.site.folder.path().join(format!("{name}.disk"));
        File::options().create(true).append(true).open(&image).unwrap().set_len(256 << 20).unwrap();
        let made = Command::new("losetup")
            .args(["--find", "--show", "--direct-io=on"])
            .arg(image)
            .output();
        let device = String::from_utf8(made.unwrap().stdout).unwrap().trim_end().to_owned();
        let open = File::open(&device).unwrap();
        // It then goes with its last user.
        assert!(Command::new("losetup").args(["--detach", &device]).status().unwrap().success());
        let number = open.metadata().unwrap().rdev();
        let (major, minor) = (number >> 8 & 0xfff, number & 0xff | number >> 12 & 0xfff00);
        self.run(&format!("mknod /dev/mapper/{name} b {major} {minor}"));
        self.disks.lock().unwrap().push(open);
    }
}

/// A process that keeps namespaces alive until its input ends.
struct Keeper(Child);

impl Keeper {
    fn start(command: &mut Command) -> Keeper {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let keeper = Keeper(child);
        assert!(said.is_some_and(|line| line.unwrap() == "ready"), "no namespaces: is this root?");
        keeper
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}
