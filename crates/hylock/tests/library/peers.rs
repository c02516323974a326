//! What a host knows of the others.

use hylock::{Channel, Peer, Space, Timings};

use crate::rig::*;

fn peer(space: &Space, name: &str) -> Option<Peer> {
    space.peers().into_iter().find(|peer| peer.name == name)
}

#[test]
fn a_peer_is_online_by_either_channel_until_it_leaves() {
    let rig = Rig::with(&small(Timings { ride_through: PATIENCE * 60, ..brisk() }));
    let ada = rig.host("ada");
    assert_eq!(ada.peers(), []);
    for (name, overload, channel) in
        [("calm", "off", Channel::Disk), ("busy", "latency>0s", Channel::Network)]
    {
        let options = rig.own_options(name).application("v2").overload(overload.parse().unwrap());
        let other = options.open(&rig.path).unwrap();
        let first = eventually("the peer", || peer(&ada, name).filter(|it| it.channel == channel));
        assert_eq!((Some(first.id), &*first.application), (other.host_id(), &b"v2"[..]));
        assert_eq!(first.is_overloaded, channel == Channel::Network);

        // By network the sequence runs ahead of the disk.
        let later = eventually("its sequence to move", || {
            let seen = peer(&ada, name)?;
            let on_disk = || rig.heartbeat(first.id.slot).pulse;
            let floor = if channel == Channel::Network { on_disk() } else { first.sequence };
            (seen.sequence > floor + 2).then_some(seen)
        });
        assert!(later.is_online);
        other.close().unwrap();
        wait_until("it to go", || ada.peers().is_empty());
    }
}
