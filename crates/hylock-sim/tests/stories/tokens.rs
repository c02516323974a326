//! Fencing tokens and their ceilings.

use hylock_sim::Setup;

use crate::stage::*;

fn low_ceilings() -> Setup {
    Setup { token_window: 8, ..Setup::default() }
}

/// Reuse, hand-off and a FREE lock all continue the count.
#[test]
fn tokens_rise_however_a_lock_is_got() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_in(low_ceilings(), way);
        let mut tokens = Vec::new();
        for pause in [MOMENT, KEEP + BEAT] {
            for node in [ada, bob, cy, bob] {
                tokens.extend((0..20).map(|_| sim.touch(node, "vm", Exclusive).token));
                sim.run_for(pause);
            }
        }
        assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    }
}

/// No token is drawn that the disk does not already allow for.
#[test]
fn a_host_at_its_ceiling_waits_for_a_pulse() {
    let (mut sim, [ada]) = hosts_in(low_ceilings(), Way::Links);
    let mut token = sim.touch(ada, "vm", Exclusive).token;
    sim.run_for(MOMENT);
    sim.hold_writes(ada, BEAT * 3);
    let ceiling = sim.heartbeat_of(ada).ceiling;
    while token < ceiling {
        token = sim.touch(ada, "vm", Exclusive).token;
    }
    assert_eq!(sim.heartbeat_of(ada).ceiling, ceiling);

    let waiter = sim.request(ada, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, BEAT * 2));
    let token = sim.granted(waiter).token;
    assert!(ceiling < token && token <= sim.heartbeat_of(ada).ceiling);
}

/// Nobody knows the last token of a dead host, so the next starts above its ceiling.
#[test]
fn a_takeover_starts_above_the_dead_hosts_ceiling() {
    let (mut sim, [ada, bob]) = hosts();
    for _ in 0..100 {
        sim.touch(ada, "vm", Exclusive);
    }
    sim.vanish(ada);
    let token = sim.touch(bob, "vm", Exclusive).token;
    assert!(token > sim.heartbeat_of(ada).ceiling);
    assert_eq!(sim.verdict(sim.slot(ada)).ceiling, sim.heartbeat_of(ada).ceiling);
}

/// A leaver publishes its counter as its ceiling, so coming and going skips no tokens.
#[test]
fn a_slots_next_host_goes_on_from_the_last_ones_token() {
    let mut sim = Story::new(with_slots(1), Way::Links, 0);
    for expected in 1..=5 {
        let node = sim.newcomer("visitor");
        assert_eq!(sim.touch(node, "vm", Exclusive).token, expected);
        sim.depart(node);
        assert_eq!(sim.heartbeat(0).ceiling, expected);
    }
}
