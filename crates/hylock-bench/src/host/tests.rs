//! The workloads on a toy lock service, and the checks on exclusion shown to fail.

use std::process::Command;
use std::sync::{Arc, Mutex};

use super::*;
use crate::systems::Token;
use crate::workloads::{self, BURST};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// From the start.
    GrantsToAll,
    /// Once the round has begun.
    TurnsBad,
    CountsTokensAlone,
    /// A holder that the service has forgotten is still inside.
    Forgets(Access),
}

/// To which host, of which lock, and how.
type Grant = (usize, Name, Access);

#[derive(Default)]
struct Server {
    holds: Vec<(Name, Access)>,
    refusals: usize,
    grants: Vec<Grant>,
}

struct Toy {
    host: usize,
    flaw: Flaw,
    server: Arc<Mutex<Server>>,
    held: Vec<(Name, Access)>,
}

impl Locker for Toy {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        let mut server = self.server.lock().unwrap();
        let conflicts = |it: &(Name, Access)| it.0 == name && [it.1, access] != [Access::Shared; 2];
        let is_blind = match self.flaw {
            Flaw::GrantsToAll => true,
            Flaw::TurnsBad => server.refusals > 0,
            _ => false,
        };
        // The toy's command takes no lock.
        let is_commanded = self.flaw == Flaw::None && (1..FIRST_FRESH_NAME).contains(&name);
        if !is_blind && (is_commanded || server.holds.iter().any(conflicts)) {
            server.refusals += 1;
            return Ok(None);
        }
        server.holds.push((name, access));
        self.held.push((name, access));
        server.grants.push((self.host, name, access));
        let token = match self.flaw {
            Flaw::CountsTokensAlone => server.grants.iter().filter(|it| it.0 == self.host).count(),
            _ => server.grants.len(),
        };
        Ok(Some(Some(token as u64)))
    }

    fn unlock(&mut self) -> Result<()> {
        let (hold, holds) = (self.held.pop().unwrap(), &mut self.server.lock().unwrap().holds);
        holds.swap_remove(holds.iter().position(|it| *it == hold).unwrap());
        Ok(())
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        Ok(Box::new(Toy { server: self.server.clone(), held: Vec::new(), ..*self }))
    }

    fn command(&self, _: Name) -> Result<Command> {
        Ok(Command::new("env"))
    }

    fn leave(&mut self) -> Result<()> {
        Ok(())
    }

    fn join(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Returns the count of operations, or the hosts' errors; and the grants of the round itself.
fn run(workload: &str, flaw: Flaw) -> (Result<u64, String>, Vec<Grant>) {
    let workload = workloads::all().find(|it| it.name == workload).unwrap();
    let (server, folder) = (Arc::new(Mutex::new(Server::default())), tempfile::tempdir().unwrap());
    let _ledger = Ledger::create(folder.path()).unwrap();
    if let Flaw::Forgets(access) = flaw {
        Ledger::open(folder.path()).unwrap().squat(access);
    }
    let lines = <[_; 2]>::from(UnixStream::pair().unwrap());
    let threads: Vec<_> = (lines.into_iter().enumerate())
        .map(|(index, line)| {
            let toy = Toy { host: index, flaw, server: server.clone(), held: Vec::new() };
            let mut host = Host::new(index, Box::new(toy), line, folder.path().into()).unwrap();
            std::thread::spawn(move || {
                host.prepare(workload)?;
                host.run(workload, Duration::from_millis(5))
            })
        })
        .collect();
    let results: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    let outcome = match &results[..] {
        [Ok(first), Ok(second)] => Ok(first.count() + second.count()),
        _ => {
            Err(results.iter().flat_map(|it| it.as_ref().err()).map(|it| it.to_string()).collect())
        }
    };
    (outcome, server.lock().unwrap().grants.split_off(1))
}

#[test]
fn each_workload_does_what_it_says_and_counts_no_more_than_it_did() {
    for name in ["same", "turns", "fresh", "hand-off-10%"] {
        let (count, grants) = run(name, Flaw::None);
        assert!((1..=grants.len() as u64).contains(&count.unwrap()));
        let expected = |index: usize| match name {
            "same" => (0, 0, Access::Exclusive),
            "turns" => (index % 2, 0, Access::Exclusive),
            "fresh" => (0, index as Name + FIRST_FRESH_NAME, Access::Exclusive),
            _ => (index / 10 % 2, 0, Access::Exclusive),
        };
        assert!(grants.iter().copied().eq((0..grants.len()).map(expected)), "{name}");
    }
}

#[test]
fn contend_counts_changes_of_owner_alone() {
    let (count, grants) = run("contend", Flaw::None);
    let owners: Vec<_> = [0].into_iter().chain(grants.iter().map(|it| it.0)).collect();
    assert_eq!(count.unwrap(), owners.windows(2).filter(|it| it[0] != it[1]).count() as u64);
}

#[test]
fn many_takes_each_name_once_in_whole_bursts() {
    let (count, mut grants) = run("many", Flaw::None);
    // Each client first shows that it has started.
    grants.retain(|it| it.1 != 0);
    let names: std::collections::BTreeSet<_> = grants.iter().map(|it| it.1).collect();
    assert_eq!([count.unwrap(), grants.len() as u64], [names.len() as u64; 2]);
    assert!(!names.is_empty() && (names.len() as u64).is_multiple_of(BURST));
}

#[test]
fn one_operation_in_a_hundred_writes() {
    let grants = run("readers-1%", Flaw::None).1;
    for host in 0..2 {
        let own: Vec<_> = grants.iter().filter(|it| it.0 == host).collect();
        let writes = own.iter().filter(|it| it.2 == Access::Exclusive).count();
        assert!(writes.abs_diff(own.len() / 100) <= 1, "{writes} of {}", own.len());
    }
}

#[test]
fn a_lock_that_excludes_nobody_fails_every_workload() {
    for workload in workloads::all() {
        run(workload.name, Flaw::None).0.unwrap();
        let error = run(workload.name, Flaw::GrantsToAll).0.unwrap_err();
        assert!(error.contains("two hosts held lock"), "{error}");
    }
}

#[test]
fn a_lock_that_breaks_during_the_round_fails_too() {
    for workload in ["same", "turns", "fresh", "many", "cli"] {
        let error = run(workload, Flaw::TurnsBad).0.unwrap_err();
        assert!(error.contains("two hosts held lock"), "{error}");
    }
    for (workload, squatter) in [("contend", Access::Shared), ("readers", Access::Exclusive)] {
        let error = run(workload, Flaw::Forgets(squatter)).0.unwrap_err();
        assert!(error.contains("two hosts were inside"), "{error}");
    }
    run("readers", Flaw::Forgets(Access::Shared)).0.unwrap();
}

#[test]
fn a_token_that_does_not_rise_from_host_to_host_fails() {
    let error = run("turns", Flaw::CountsTokensAlone).0.unwrap_err();
    assert!(error.contains("token 1 followed 2"), "{error}");
}
