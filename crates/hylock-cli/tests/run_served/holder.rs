//! A program that holds a lock through the library, as a client of Ada's daemon.

use std::fs;
use std::process::Command;
use std::time::Duration;

use hylock::guard::Member;
use hylock::{Mode, Options};
use rustix::process::{Signal, Uid, WaitOptions, chdir, waitpid};

use crate::common::{Rig, SPACE};
use crate::support::{RunRig, UNTIL_GO};

/// A fork of the test, killed on drop. It releases its lock once the file `release` exists.
pub struct Holder {
    pub process: Member,
    /// Notes each SIGTERM in the file `warned`, and carries on.
    pub child: Member,
}

impl Holder {
    /// It becomes `user` after it has started its child.
    pub fn start(rig: &Rig, is_deadly: bool, user: Option<u32>) -> Holder {
        rig.daemon("ada", |_| ());
        let pid = hylock_sys::fork(|| {
            hylock_sys::close_all_except(&[]).unwrap();
            chdir(rig.path("")).unwrap();
            let script = format!("trap 'echo >> warned' TERM; echo $$ > child; {UNTIL_GO}");
            let _child = Command::new("bash").args(["-c", &script]).spawn();
            if let Some(user) = user {
                rustix::thread::set_thread_uid(Uid::from_raw(user)).unwrap();
            }
            // Another user may have no way to this folder from the root.
            let here = std::path::Path::new("/proc/self/cwd");
            let options = Options::new().socket(here.join("state-ada/hylock.sock"));
            let space = options.open(here.join(SPACE)).unwrap();
            let request = space.request("job", Mode::Exclusive);
            let lock = if is_deadly { request.kill_on_loss() } else { request }.wait().unwrap();
            fs::write("held", "\n").unwrap();
            while !here.join("release").exists() {
                if lock.is_lost() {
                    fs::write("told", "\n").unwrap();
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            drop(lock);
            0
        });
        let process = Member::read(pid.unwrap()).unwrap();
        rig.await_line("held");
        let holder = Holder { process, child: rig.await_process("child") };
        if is_deadly {
            rig.daemon("ada", |daemon| daemon.await_noted(holder.child.pid));
        }
        holder
    }

    /// The signal that ends it, if any.
    pub fn finish(&self) -> Option<i32> {
        waitpid(Some(self.process.pid), WaitOptions::empty()).unwrap()?.1.terminating_signal()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        [self.process, self.child].iter().for_each(|process| process.signal(Signal::KILL));
    }
}
