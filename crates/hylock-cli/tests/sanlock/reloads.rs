//! `hylock reload` under clients that never connect again.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hylock_sanlock::wire::THIS_CLIENT;
use rustix::process::Signal;

use crate::support::*;

/// A loaded machine's I/O may not come to rest in time, which refuses a reload and harms nothing.
fn reload(host: &Host<'_>) -> String {
    wait_for("a reload", || {
        let outcome = finish(&mut host.site.rig.hylock(&format!("h{}", host.id), ["reload"]));
        (!outcome.stderr.contains("help: reload again")).then(|| outcome.succeeds().stdout)
    })
}

#[test]
fn a_reload_keeps_sockets_leases_orphans_terms_and_calls_that_wait() {
    let site = Site::new();
    let [ada, bob, cat] = site.hosts();
    let [a, b, c] =
        [("a", 0), ("b", PERSISTENT), ("c", 0)].map(|(name, flags)| site.lease(name, flags));
    let (holder, waiter, rival, file) =
        (ada.client(), ada.client(), bob.client(), site.rig.path("warned"));
    holder.warn_by(&file);
    assert_eq!([holder.acquire_all(flag::ACQUIRE_LVB, &[&a]), ada.client().acquire(&b)], [0, 0]);
    assert_eq!(ada.call(command::SET_LVB, [0; 3], &[a.0.as_bytes(), b"kept"].concat()).result, 0);
    cat.orphan("c");
    cat.daemon.process.signal(Signal::KILL);
    send(waiter.socket(), command::ACQUIRE, [0, 1, THIS_CLIENT], &acquisition(&[&c]));
    wait_until("the call", || {
        ada.call(command::INQUIRE, [0, 0, waiter.pid()], &[]).result == EBUSY
    });

    assert!(reload(&ada).contains("with 3 locks held"));
    assert_eq!(holder.holds(), ["a:1"]);
    assert_eq!([rival.acquire(&a), rival.acquire(&b), holder.acquire(&b)], [OWNED, OWNED, EUCLEAN]);
    assert_eq!([bob.declare_dead(3), receive(waiter.socket()).result], [0, 0]);
    assert_eq!([holder.release(&a), rival.acquire_all(flag::ACQUIRE_LVB, &[&a])], [0, 0]);
    assert!(bob.call(command::GET_LVB, [0; 3], a.0.as_bytes()).body.starts_with(b"kept"));

    assert_eq!(holder.acquire(&site.lease("d", 0)), 0);
    ada.daemon.process.signal(Signal::TERM);
    wait_until("the new guard to run the killpath", || file.exists());
}

#[test]
fn no_call_fails_and_no_version_is_lost_while_both_hosts_reload() {
    let site = Site::new();
    let hosts: [_; 2] = site.hosts();
    let (clients, lease) = (hosts.each_ref().map(Host::client), site.lease("a", 0));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let turns = scope.spawn(|| {
            for (client, version) in
                clients.iter().cycle().zip(1..).take_while(|_| !is_done.load(SeqCst))
            {
                assert_eq!(client.acquire(&lease), 0);
                assert_eq!(
                    (client.holds(), client.release(&lease)),
                    (vec![format!("a:{version}")], 0)
                );
            }
        });
        let reloads =
            scope.spawn(|| hosts.iter().cycle().take(4).for_each(|host| drop(reload(host))));
        let reloaded = reloads.join();
        is_done.store(true, SeqCst);
        reloaded.and(turns.join()).unwrap();
    });
}

#[test]
fn a_reload_does_not_move_the_socket() {
    let site = Site::new();
    let [ada] = site.hosts();
    site.configure("group = \"root\"");
    finish(&mut site.rig.hylock("h1", ["reload"])).fails(69, "[sanlock]", "put that back");
    assert_eq!(ada.client().acquire(&site.lease("a", 0)), 0);
}
