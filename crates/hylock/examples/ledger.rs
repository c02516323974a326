//! A ledger of accounts in a shared folder, whose sum survives any kill.
//!
//! ```sh
//! cargo build --release -p hylock --example ledger
//! ledger /shared/bank init
//! ledger /shared/bank work &      # as many as you like, on any machines; kill -9 them at will
//! ledger /shared/bank audit       # always prints 8000
//! ```
//!
//! A transfer locks two accounts and must write both. It first writes their new balances to its
//! host's journal. If it dies, its locks stay taken until another host has replayed that journal.
//!
//! `--crash-at journalled|debited|credited|replaying` makes the process kill itself there, and
//! `--no-replay` shows what happens to the sum without all this.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use aligned_vec::{AVec, ConstAlign};
use hylock::{FormatOptions, Lock, Mode, Options, Replay, Space};
use rustix::process::{Signal, getpid, kill_process};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: ledger FOLDER init|work|audit [--crash-at POINT] [--no-replay]";
const ACCOUNTS: u64 = 8;
const OPENING_BALANCE: i64 = 1000;

/// Each account has a block to itself, so that no write touches a neighbour.
const BLOCK: usize = 4096;
/// What a block holds. It fits in a sector, so it is written whole or not at all.
type Record = [i64; 4];
/// A journal with no transfer under way. Otherwise it has two accounts and their new balances.
const CLEAN: Record = [0; 4];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>(), |line| println!("{line}"))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ledger: {error}");
            ExitCode::FAILURE
        }
    }
}

pub fn run(arguments: &[&str], say: fn(String)) -> Result<()> {
    let [folder, command, flags @ ..] = arguments else { return Err(USAGE.into()) };
    let (crash_at, replays) = match flags {
        [] | ["--no-replay"] => ("", flags.is_empty()),
        ["--crash-at", point] => (*point, true),
        ["--crash-at", point, "--no-replay"] | ["--no-replay", "--crash-at", point] => {
            (*point, false)
        }
        _ => return Err(USAGE.into()),
    };
    match *command {
        "init" => return init(Path::new(folder)),
        "work" | "audit" => {}
        _ => return Err(USAGE.into()),
    }
    let accounts = open(&Path::new(folder).join("accounts"), false)?;
    let ledger = Arc::new(Ledger { folder: folder.into(), accounts, crash_at: crash_at.into() });
    let replayer = ledger.clone();
    let options = Options::new()
        .replayer(move |replay| if replays { replayer.replay(replay) } else { Ok(()) });
    let locks = ledger.folder.join("locks");
    if *command == "audit" {
        say(ledger.audit(&options.open(locks)?)?.to_string());
        return Ok(());
    }
    // `{id}` gives each host a journal of its own, which no late replay of another can touch.
    let space = options.journal("journal-{id}").open(locks)?;
    loop {
        let random = |limit| RandomState::new().hash_one(0) % limit;
        let from = random(ACCOUNTS);
        let (to, amount) = ((from + 1 + random(ACCOUNTS - 1)) % ACCOUNTS, 1 + random(100) as i64);
        match ledger.transfer(&space, from, to, amount) {
            Ok(()) => say(format!("moved {amount} from account {from} to {to}")),
            // The next lock joins again, as a new host with a new journal.
            Err(error) if matches!(error.downcast_ref(), Some(hylock::Error::Lost(_))) => {}
            Err(error) => return Err(error),
        }
    }
}

fn init(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let accounts = open(&folder.join("accounts"), true)?;
    (0..ACCOUNTS).try_for_each(|account| write(&accounts, account, [OPENING_BALANCE, 0, 0, 0]))?;
    let size = FormatOptions { hosts: 16, locks: Some(64), ..FormatOptions::default() };
    hylock::create_if_missing(folder.join("locks"), &size)?;
    Ok(())
}

struct Ledger {
    folder: PathBuf,
    accounts: File,
    crash_at: String,
}

impl Ledger {
    fn transfer(&self, space: &Space, from: u64, to: u64, amount: i64) -> Result<()> {
        // Everyone locks in rising order, so nobody deadlocks.
        let first = lock(space, from.min(to), Mode::Exclusive)?;
        let second = lock(space, from.max(to), Mode::Exclusive)?;
        let [debited, credited] = [self.balance(from)? - amount, self.balance(to)? + amount];
        // If the first lock is still good, both are held by one host.
        first.check()?;
        let outcome = self.commit(&first, [from as i64, debited, to as i64, credited]);
        if outcome.is_err() {
            // A drop would be a normal release. This keeps both locks taken until the replay.
            let _ = first.abandon();
            drop(second);
        }
        outcome
    }

    fn commit(&self, lock: &Lock, record: Record) -> Result<()> {
        let path = self.journal_path(&lock.journal())?;
        let journal = open(&path, false).or_else(|_| open(&path, true))?;
        write(&journal, 0, record)?;
        self.reach("journalled");
        self.apply(record, ["debited", "credited"], || lock.check())?;
        Ok(write(&journal, 0, CLEAN)?)
    }

    /// Safe to cut short and to repeat: balances are absolute, and the journal goes last.
    fn replay(&self, replay: &Replay) -> Result<()> {
        let path = self.journal_path(replay.journal())?;
        let journal = match open(&path, false) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            journal => journal?,
        };
        let record = read(&journal, 0)?;
        if record != CLEAN {
            self.apply(record, ["replaying", "replayed"], || replay.check())?;
            write(&journal, 0, CLEAN)?;
        }
        Ok(fs::remove_file(path)?)
    }

    fn apply(
        &self,
        record: Record,
        points: [&str; 2],
        check: impl Fn() -> hylock::Result<()>,
    ) -> Result<()> {
        for (&[account, balance], point) in record.as_chunks().0.iter().zip(points) {
            check()?;
            write(&self.accounts, account as u64, [balance, 0, 0, 0])?;
            self.reach(point);
        }
        Ok(())
    }

    fn audit(&self, space: &Space) -> Result<i64> {
        let locks = (0..ACCOUNTS).map(|account| lock(space, account, Mode::Shared));
        let locks = locks.collect::<hylock::Result<Vec<_>>>()?;
        let sum = (0..ACCOUNTS).map(|account| self.balance(account)).sum::<io::Result<_>>()?;
        locks.iter().try_for_each(Lock::check)?;
        Ok(sum)
    }

    fn balance(&self, account: u64) -> io::Result<i64> {
        Ok(read(&self.accounts, account)?[0])
    }

    fn journal_path(&self, pointer: &[u8]) -> Result<PathBuf> {
        let name = str::from_utf8(pointer).ok();
        let ours = name.filter(|name| name.starts_with("journal-") && !name.contains('/'));
        Ok(self.folder.join(ours.ok_or("that is no journal of this ledger")?))
    }

    fn reach(&self, point: &str) {
        if point == self.crash_at {
            let _ = kill_process(getpid(), Signal::KILL);
        }
    }
}

fn lock(space: &Space, account: u64, mode: Mode) -> hylock::Result<Lock> {
    space.lock(&format!("account {account}"), mode)
}

/// A lock orders hosts, but does not empty their caches. So all I/O here is direct and durable.
fn open(path: &Path, is_new: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create_new(is_new).custom_flags(libc::O_DIRECT | libc::O_DSYNC);
    let file = options.open(path)?;
    if is_new {
        File::open(path.with_file_name("."))?.sync_all()?;
    }
    Ok(file)
}

fn block() -> AVec<u8, ConstAlign<BLOCK>> {
    AVec::from_slice(BLOCK, &[0; BLOCK])
}

/// Past the end of the file are zeros.
fn read(file: &File, index: u64) -> io::Result<Record> {
    let mut block = block();
    file.read_at(&mut block, index * BLOCK as u64)?;
    Ok(std::array::from_fn(|at| i64::from_le_bytes(block.as_chunks().0[at])))
}

fn write(file: &File, index: u64, record: Record) -> io::Result<()> {
    let mut block = block();
    block[..size_of::<Record>()].copy_from_slice(record.map(i64::to_le_bytes).as_flattened());
    file.write_all_at(&block, index * BLOCK as u64)
}
