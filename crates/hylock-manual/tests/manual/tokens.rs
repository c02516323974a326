//! The recipe for a table that refuses stale tokens.

use hylock_manual::Site;

use crate::{Locking, recipe};

/// A network that holds the request back, for the test to deliver.
const SLOW_PSQL: &str = r#"#!/bin/bash
cat >/shared/late.sql
echo "psql ${*@Q} </shared/late.sql" >/shared/late.new
mv /shared/late.new /shared/late
exec sleep infinity
"#;
const CLIENT: &str = "export PGHOST=/shared PGUSER=postgres\n";

/// Delivers an old holder's write after its successor's. Gives the answer to it, and the row.
fn write_late(locking: Locking) -> (String, String) {
    let site = Site::default();
    let [database, old, new] = ["database", "old", "new"].map(|name| site.machine(name));
    database.run(
        "hylock format /shared/jobs.locks --hosts 4 --locks 10 --beat 200ms --lease 1m
         cd /; runuser -u postgres -- /usr/lib/postgresql/15/bin/pg_ctl -D /var/tmp/db init -o -N
         runuser -u postgres -- /usr/lib/postgresql/15/bin/pg_ctl -D /var/tmp/db start \
             -o '-k /shared' -l /shared/postgres.log",
    );
    database.install("/run/schema.sql", &recipe("Once"));
    database.run(&format!("{CLIENT} psql -v ON_ERROR_STOP=1 -f /run/schema.sql"));
    locking.set_up(&old, "/usr/local/bin/publish");
    locking.set_up(&new, "/usr/local/bin/publish");

    old.install("/usr/local/bin/psql", SLOW_PSQL);
    old.start("hylock run /shared/jobs.locks prices -- publish stale");
    database.wait_until("test -e /shared/late");
    new.run(&format!("{CLIENT} hylock evict /shared/jobs.locks prices\n{}", recipe("Each update")));
    let (_, answer) = database.attempt(&format!("{CLIENT} source /shared/late"));
    (answer, database.run(&format!("{CLIENT} psql -Atc 'SELECT body FROM prices'")))
}

#[test]
#[ignore = "needs root"]
fn a_write_that_arrives_after_the_next_holders_is_refused() {
    let (answer, row) = write_late(Locking::Real);
    assert!(answer.contains("is stale"), "{answer}");
    assert_eq!(row, "today's prices");
}

#[test]
#[ignore = "needs root"]
fn without_hylock_it_wins() {
    assert_eq!(write_late(Locking::Missing).1, "stale");
}
