//! The recipe for an active and a standby PostgreSQL.

use std::collections::BTreeSet;

use hylock_manual::{Machine, Site};

use crate::{Locking, recipe};

/// Notes whether the last host had finished with the disk by the time that this one mounts it.
const MOUNT: &str = r#"#!/bin/sh
if dumpe2fs -h /dev/mapper/data 2>&1 | grep -q needs_recovery; then state=dirty; else state=clean; fi
echo "$(uname -n) $state" >>/shared/mounts
exec /usr/bin/mount "$@"
"#;

struct Server<'site> {
    machine: Machine<'site>,
    /// The machines of a site have one address between them.
    port: u16,
    daemon: String,
}

impl<'site> Server<'site> {
    fn boot(site: &'site Site, name: &str, port: u16, locking: Locking) -> Server<'site> {
        let machine = site.machine(name);
        machine.attach("locks");
        machine.attach("data");
        // With so long a ride-through, only the other host's word can free a dead one's lock.
        // A host drops a witness that has not answered for five beats, so those are not too short.
        machine.run(
            "hylock status /dev/mapper/locks || hylock format /dev/mapper/locks --hosts 4 \
                 --locks 10 --beat 500ms --lease 5s --grace 1s --ride-through 1h
             install -d -o postgres /run/postgresql",
        );
        locking.set_up(&machine, "/usr/local/bin/with-database");
        machine.install("/usr/local/bin/mount", MOUNT);
        let daemon = machine.start("exec hylock daemon /dev/mapper/locks");
        if locking == Locking::Real {
            machine.wait_until("test -S /run/hylock/hylock.sock");
        }
        Server { machine, port, daemon }
    }

    /// Makes the database, and serves it.
    fn first(site: &'site Site, locking: Locking) -> Server<'site> {
        let server = Server::boot(site, "db-1", 5001, locking);
        server.machine.run(&recipe("Once, on either host"));
        server.start(&recipe("On both hosts"));
        server.await_service();
        server.query("CREATE TABLE orders (id serial)");
        server
    }

    fn start(&self, command: &str) -> String {
        self.machine.start(&format!("export PGPORT={}\n{command}", self.port))
    }

    fn psql(&self) -> String {
        format!("env -C / runuser -u postgres -- psql -XqAt -v ON_ERROR_STOP=1 -p {}", self.port)
    }

    fn query(&self, sql: &str) -> String {
        self.machine.run(&format!("{} -c \"{sql}\"", self.psql()))
    }

    fn await_service(&self) {
        self.machine.wait_until(&format!("{} -c SELECT", self.psql()));
    }

    /// Waits until it stands by, as the active host's witness.
    fn await_standby(&self) {
        let status = "hylock status /dev/mapper/locks >/run/status; grep -Eq";
        self.machine
            .wait_until(&format!("{status} \"^postgres +waiting .* $(uname -n)\" /run/status"));
        self.machine.wait_until(&format!("{status} \" disk .* $(uname -n)$\" /run/status"));
        assert_ne!(self.machine.attempt(&format!("{} -c SELECT", self.psql())).0, 0);
    }

    /// Commits rows until the server dies, and notes each that was confirmed.
    fn commit_rows(&self, notes: &str) {
        let insert = "INSERT INTO orders DEFAULT VALUES RETURNING id;";
        self.machine.start(&format!("yes '{insert}' | {} >/shared/{notes}", self.psql()));
        self.machine.wait_until(&format!("(($(wc -l </shared/{notes}) > 100))"));
    }

    /// How many of the rows in those notes it lacks.
    fn rows_lost(&self, notes: &str) -> usize {
        let confirmed = self.machine.run(&format!("cat /shared/{notes}"));
        let present = self.query("SELECT id FROM orders");
        let present: BTreeSet<&str> = present.lines().collect();
        confirmed.lines().filter(|id| !present.contains(id)).count()
    }

    fn postmaster(&self) -> String {
        self.query("SELECT pg_read_file('postmaster.pid')").lines().next().unwrap().into()
    }

    /// Its daemon says nothing more, and what was only in its cache never reaches the disk.
    fn cut_power(self) {
        let mount = format!("/proc/{}/root/srv/postgres", self.postmaster());
        let daemon = &self.daemon;
        self.machine.run(&format!("kill -STOP {daemon} || true; xfs_io -x -c shutdown {mount}"));
    }
}

#[test]
#[ignore = "needs root"]
fn no_committed_row_is_lost_when_the_active_host_dies_or_its_service_is_killed() {
    let site = Site::default();
    let first = Server::first(&site, Locking::Real);
    let second = Server::boot(&site, "db-2", 5002, Locking::Real);
    // This postmaster detaches, and the command that started it exits.
    let service = second.start("exec with-database pg_ctl start");
    second.await_standby();
    first.commit_rows("before-the-crash");
    first.cut_power();
    second.await_service();
    assert_eq!(second.rows_lost("before-the-crash"), 0);

    let first = Server::boot(&site, "db-1", 5001, Locking::Real);
    first.start(&recipe("On both hosts"));
    first.await_standby();
    second.commit_rows("before-the-kill");
    second.machine.run(&format!("kill -KILL {service}"));
    first.await_service();
    assert_eq!(first.rows_lost("before-the-crash") + first.rows_lost("before-the-kill"), 0);
    let mounts = first.machine.run("cat /shared/mounts");
    assert_eq!(mounts, "db-1 clean\ndb-1 clean\ndb-2 dirty\ndb-1 clean");

    first.machine.run(&format!("kill -INT {}", first.postmaster()));
    first.machine.run("hylock run /dev/mapper/locks postgres -- e2fsck -fn /dev/mapper/data");
}

#[test]
#[ignore = "needs root"]
fn without_hylock_both_hosts_serve_and_a_committed_row_is_lost() {
    let site = Site::default();
    let first = Server::first(&site, Locking::Missing);
    let second = Server::boot(&site, "db-2", 5002, Locking::Missing);
    second.start(&recipe("On both hosts"));
    second.await_service();
    let id = first.query("INSERT INTO orders DEFAULT VALUES RETURNING id");
    std::fs::write(site.shared("confirmed"), id).unwrap();
    first.cut_power();
    assert_eq!(second.rows_lost("confirmed"), 1);
    second.cut_power();
}
