//! One emulated machine: planning it, starting it and hearing how it ended.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::Lab;

/// The status of a guest that was reset, as by its watchdog.
pub const RESET: i32 = 123;

/// A guest that has not started yet.
pub struct Plan<'lab> {
    lab: &'lab Lab,
    name: String,
    rig: Command,
}

impl<'lab> Plan<'lab> {
    pub(crate) fn new(lab: &'lab Lab, name: &str) -> Self {
        let mut rig = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/guest.sh"));
        rig.current_dir(lab.folder()).args(["-w", ".", "-n", name, "-t", "600"]);
        rig.args(["-c", &format!("{name}.monitor"), "-l", &format!("{name}.console")]);
        Self { lab, name: name.into(), rig }
    }

    /// Attaches one of the lab's images as the next `/dev/diskN`. Properties of QEMU's `scsi-hd`
    /// may follow its name, after commas.
    pub fn disk(self, image: &str) -> Self {
        self.options(&["-d", image])
    }

    /// Passes an iSCSI LUN through as the next `/dev/diskN`.
    pub fn iscsi(self, url: &str) -> Self {
        self.options(&["-i", url])
    }

    /// Plugs into end 1 or 2 of the lab's cable, as 192.0.2.1 or 192.0.2.2.
    pub fn cable(self, end: u8) -> Self {
        self.options(&["-e", &format!("cable.{end}")])
    }

    /// Any options of `guest.sh`.
    pub fn options(mut self, options: &[&str]) -> Self {
        self.rig.args(options);
        self
    }

    /// Boots the guest, which runs `script` with bash and stops at its first failing command.
    pub fn start(self, script: &str) -> Guest<'lab> {
        let Self { lab, name, mut rig } = self;
        fs::write(lab.path(&format!("{name}.sh")), script).unwrap();
        let prelude = concat!(env!("CARGO_MANIFEST_DIR"), "/prelude.sh");
        let line = format!(
            "LAB=$PWD; (source \"$0\"; source ./{name}.sh); status=$?
             ((status == 0)) || : >events/failure; exit $status"
        );
        let output = File::create(lab.path(&format!("{name}.output"))).unwrap();
        rig.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let rig = rig.args(["bash", "-c", &line, prelude]).spawn().unwrap();
        Guest { lab, name, rig }
    }
}

/// A running guest. Dropping it pulls the plug, and shows what it printed.
pub struct Guest<'lab> {
    lab: &'lab Lab,
    name: String,
    rig: Child,
}

/// How a guest ended.
pub struct Outcome {
    /// The script's, or one that `guest.sh -h` lists, such as [`RESET`].
    pub status: i32,
    /// Its standard output and error.
    pub output: String,
}

impl Guest<'_> {
    /// Waits for a script's `announce EVENT`, and panics if this guest ends first.
    #[track_caller]
    pub fn wait_for(&mut self, event: &str) {
        loop {
            let ended = self.rig.try_wait().unwrap();
            if self.lab.has_happened(event) {
                return;
            }
            assert_eq!(ended, None, "guest {} ended before {event}", self.name);
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Stops the guest and its clocks, as a hypervisor's pause does.
    pub fn pause(&self) {
        self.monitor("stop");
    }

    pub fn resume(&self) {
        self.monitor("cont");
    }

    /// Has QEMU's monitor carry out a command, and returns when it has.
    pub fn monitor(&self, command: &str) {
        let mut socket = UnixStream::connect(self.file("monitor")).unwrap();
        writeln!(socket, "{command}\ninfo status").unwrap();
        let mut lines = BufReader::new(socket).lines();
        assert!(lines.any(|line| line.unwrap().contains("VM status")), "no answer to {command}");
    }

    /// Waits for the guest to end, in whatever way.
    pub fn finish(mut self) -> Outcome {
        self.outcome()
    }

    /// Waits for the script to succeed, and returns its output.
    #[track_caller]
    pub fn passes(mut self) -> String {
        let Outcome { status, output } = self.outcome();
        assert_eq!(status, 0, "guest {} failed", self.name);
        output
    }

    fn outcome(&mut self) -> Outcome {
        let status = self.rig.wait().unwrap().code().expect("guest.sh was killed");
        Outcome { status, output: self.read("output") }
    }

    fn file(&self, kind: &str) -> PathBuf {
        self.lab.path(&format!("{}.{kind}", self.name))
    }

    fn read(&self, kind: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.file(kind)).unwrap_or_default()).into()
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.rig.try_wait() {
            let _ = kill_process(Pid::from_child(&self.rig), Signal::TERM);
            let _ = self.rig.wait();
        }
        // The test harness shows this only if the test fails, or with --nocapture.
        for kind in ["console", "output"] {
            println!("---- {kind} of guest {} ----\n{}", self.name, self.read(kind));
        }
    }
}
