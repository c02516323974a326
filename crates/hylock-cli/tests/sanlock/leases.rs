//! Acquiring, converting and releasing.

use hylock_sanlock::wire::{self, Resource};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_lease_that_is_held_says_by_whom_and_how() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (holder, neighbour, rival) = (ada.client(), ada.client(), bob.client());
    let (lease, shared) = (site.lease("a", 0), site.lease("a", SHARED));
    assert_eq!([holder.acquire(&lease), holder.acquire(&lease)], [0, EEXIST]);
    assert_eq!([neighbour.acquire(&shared), neighbour.release(&lease)], [EEXIST, -1]);
    assert_eq!([rival.acquire(&lease), rival.acquire(&shared)], [OWNED, OWNED]);
    let reply = rival.call(command::ACQUIRE2, 0, 1, &acquisition(&[&lease]));
    let (owner, name) = wire::Host::read_from_prefix(&reply.body).unwrap();
    assert_eq!((reply.result, owner.host_id, owner.generation), (OWNED, 1, 1));
    assert_eq!((wire::text(name), name.len()), (&b"h1"[..], 48));

    assert_eq!([holder.convert(&shared), holder.convert(&shared)], [0, -114]);
    assert_eq!([rival.acquire(&lease), rival.acquire(&shared)], [EAGAIN, 0]);
    assert_eq!(ada.owners(&lease), (1, vec![1, 2]));
    assert_eq!([holder.convert(&lease), rival.release(&lease)], [EAGAIN, 0]);
    assert_eq!([neighbour.acquire(&shared), holder.convert(&lease)], [0, EAGAIN]);
    assert_eq!(holder.holds(), ["a:SH"]);
    assert_eq!([neighbour.release(&lease), holder.convert(&lease)], [0, 0]);
    assert_eq!((holder.holds(), rival.acquire(&shared)), (vec!["a:2".into()], OWNED));
}

#[test]
fn an_idle_lease_looks_free_and_its_version_rises_with_each_grant() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (client, lease) = (ada.client(), site.lease("a", 0));
    for version in 1..=10 {
        assert_eq!(client.acquire(&lease), 0);
        assert_eq!(
            [bob.owners(&lease), ada.owners(&lease)],
            [(version, vec![1]), (version, vec![1])]
        );
        assert_eq!(client.release(&lease), 0);
        assert_eq!(
            [bob.owners(&lease), ada.owners(&lease)],
            [(version, vec![]), (version, vec![])]
        );
    }
}

#[test]
fn an_idle_lease_never_fails_a_try() {
    let site = Site::with_slow_beat();
    let hosts: [_; 2] = site.hosts();
    let (clients, lease) = (hosts.each_ref().map(Host::client), site.lease("a", 0));
    for client in clients.iter().cycle().take(200) {
        assert_eq!(
            [client.acquire_all(flag::OWNER_NOWAIT, &[&lease]), client.release(&lease)],
            [0, 0]
        );
    }
    // Nor does one whose holder has only just exited, here or elsewhere.
    for host in [0, 0, 1, 1, 0, 1, 0, 0].map(|index| &hosts[index]) {
        assert_eq!(host.client().acquire_all(flag::OWNER_NOWAIT, &[&lease]), 0);
    }
}

#[test]
fn a_paused_domain_gets_its_lease_back_only_if_nobody_had_it_meanwhile() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (domain, rival, lease) = (ada.client(), bob.client(), site.lease("a", 0));
    domain.restrict(flag::RESTRICT_ALL);
    assert_eq!(domain.acquire(&lease), -1);
    let acquire =
        |pid, lease: &Lease| ada.call(command::ACQUIRE, [0, 1, pid], &acquisition(&[lease])).result;
    let release = || ada.call(command::RELEASE, [0, 1, domain.pid()], lease.0.as_bytes()).result;
    assert_eq!([acquire(1, &lease), acquire(domain.pid(), &lease)], [ESRCH, 0]);
    let state = ada.call(command::INQUIRE, [0, 0, domain.pid()], &[]);
    assert_eq!(state.body, format!("ls:a:{}:{MIB}:1\0", site.file().display()).as_bytes());
    assert_eq!([release(), acquire(domain.pid(), &lease.at_version(1)), release()], [0; 3]);
    assert_eq!(rival.acquire(&lease.at_version(2)), 0);
    assert_eq!(acquire(domain.pid(), &lease.at_version(2)), -240);
    assert_eq!([rival.release(&lease), acquire(domain.pid(), &lease.at_version(2))], [0, -240]);
    assert_eq!(rival.acquire(&lease), 0, "a refused call keeps nothing");
}

#[test]
fn a_call_gets_all_of_its_leases_or_none() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (client, rival) = (ada.client(), bob.client());
    let [a, b, c] = ["a", "b", "c"].map(|name| site.lease(name, 0));
    assert_eq!([rival.acquire(&c), client.acquire_all(0, &[&a, &b, &c])], [0, OWNED]);
    assert_eq!(client.acquire_all(0, &[&a, &a]), EEXIST);
    let elsewhere = Lease(Resource::new(b"other", b"b", 0), b.1.clone());
    assert_eq!(client.acquire_all(0, &[&a, &elsewhere]), ENOSPC);
    assert!(client.holds().is_empty());
    assert_eq!(rival.acquire_all(0, &[&a, &b]), 0);
    assert_eq!(rival.call(command::RELEASE, flag::REL_ALL, 0, &[]).result, 0);
    assert_eq!((client.acquire_all(0, &[&a, &b, &c]), client.holds().len()), (0, 3));
}

#[test]
fn a_persistent_lease_outlives_its_holder_until_it_is_adopted_or_released() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let [a, b, c] = ["a", "b", "c"].map(|name| site.lease(name, PERSISTENT));
    assert_eq!(ada.client().acquire_all(0, &[&a, &b]), 0);
    let (heir, rival) = (ada.client(), bob.client());
    assert_eq!([rival.acquire(&a), heir.acquire(&a)], [OWNED, EUCLEAN]);
    let adopt = |leases: &[&Lease]| heir.acquire_all(flag::ACQUIRE_ORPHAN_ONLY, leases);
    assert_eq!([adopt(&[&site.lease("a", SHARED)]), adopt(&[&a, &c])], [EUCLEAN, ENOENT]);
    assert_eq!(rival.acquire(&a), OWNED, "a failed adoption leaves the orphan");
    assert_eq!((adopt(&[&a]), heir.holds()), (0, vec!["a:1".into()]));
    assert_eq!(
        heir.call(command::RELEASE, flag::REL_ORPHAN, 1, b.named("").0.as_bytes()).result,
        1
    );
    assert_eq!([rival.acquire(&a), rival.acquire(&b)], [OWNED, 0]);
}

#[test]
fn a_value_block_passes_on_at_release_conversion_and_exit() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (lease, shared, reader) = (site.lease("a", 0), site.lease("a", SHARED), bob.client());
    let set = |bytes: &[u8]| {
        ada.call(command::SET_LVB, [0; 3], &[lease.0.as_bytes(), bytes].concat()).result
    };
    let read = || {
        // An exit has no reply that its last write could come before.
        wait_until("the lease", || reader.acquire_all(flag::ACQUIRE_LVB, &[&shared]) == 0);
        let block = bob.call(command::GET_LVB, [0; 3], lease.0.as_bytes()).body;
        assert_eq!(reader.release(&lease), 0);
        block
    };
    let writer = ada.client();
    assert_eq!([set(b"x"), writer.acquire(&lease), set(b"x")], [ENOENT, 0, EINVAL]);
    assert_eq!([writer.release(&lease), writer.acquire_all(flag::ACQUIRE_LVB, &[&lease])], [0, 0]);
    assert_eq!([set(&[1; 513]), set(&[1; 512]), writer.release(&lease)], [-7, 0, 0]);
    assert_eq!(read(), [1; 512]);
    assert_eq!(
        [writer.acquire_all(flag::ACQUIRE_LVB, &[&lease]), set(&[2]), writer.convert(&shared)],
        [0; 3]
    );
    assert_eq!(read()[..2], [2, 1]);
    assert_eq!([writer.convert(&lease), set(&[3])], [0, 0]);
    drop(writer);
    assert_eq!(read()[..2], [3, 1]);
}

#[test]
fn a_lease_that_is_renamed_at_its_release_cannot_be_had_by_its_old_name() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (client, rival, lease) = (ada.client(), bob.client(), site.lease("a", 0));
    assert_eq!([rival.acquire(&lease), rival.release(&lease), client.acquire(&lease)], [0; 3]);
    let both = [lease.0, lease.named("removed").0];
    assert_eq!(client.call(command::RELEASE, flag::REL_RENAME, 2, both.as_bytes()).result, 0);
    assert_eq!(rival.acquire(&lease), OTHER_RESOURCE);
    assert_eq!(
        (rival.acquire(&lease.named("removed")), rival.holds()),
        (0, vec!["removed:3".into()])
    );
}

#[test]
fn a_request_has_the_owners_host_stop_the_holder_of_an_earlier_version() {
    let site = Site::new();
    let [ada, bob, cat] = site.hosts();
    let [a, b] = ["a", "b"].map(|name| site.lease(name, 0));
    let (doomed, warned, file) = (ada.client(), ada.client(), site.rig.path("warned"));
    warned.warn_by(&file);
    assert_eq!([doomed.acquire(&a), warned.acquire(&b)], [0, 0]);
    let request = |host: &Host<'_>, lease: &Lease, force| {
        host.call(command::REQUEST, [flag::REQUEST_NEXT_LVER, force, 0], &lease.bytes()).result
    };
    assert_eq!(request(&bob, &a.at_version(1), flag::REQ_FORCE), -272);
    assert_eq!([request(&bob, &a, flag::REQ_FORCE), request(&cat, &b, flag::REQ_GRACEFUL)], [0, 0]);
    assert_eq!(doomed.ended_by(), Signal::KILL);
    wait_until("the killpath", || file.exists());
    assert_eq!(warned.holds(), ["b:1"]);
}
