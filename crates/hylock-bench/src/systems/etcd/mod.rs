//! etcd, through gRPC on the leader. A lock is one transaction and its release one delete, which
//! is the least that etcd's own mutex does.
//!
//! A writer makes the key `NAME`, if no key starts with that. A reader makes `NAME/LEASE`, if there
//! is no `NAME`. The numbers of fields are from etcd's `rpc.proto`.

mod grpc;
mod protobuf;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use self::grpc::Connection;
use self::protobuf::{Message, number_at};
use super::{Access, Feature, Locker, Name, System, Token, spell};
use crate::process::{self, Process};
use crate::site::Site;

pub const ONE_NODE: System = System {
    name: "etcd1",
    features: &[Feature::SharedMode, Feature::Command],
    find: |_| program("etcd").and(program("etcdctl")).map(drop),
    start: |site, _| start(site, 1),
    join,
};

pub const THREE_NODES: System =
    System { name: "etcd3", start: |site, _| start(site, 3), ..ONE_NODE };

/// Longer than a run, so that etcd spends nothing on renewals.
const LEASE_SECONDS: u64 = 1_000_000;

fn program(name: &str) -> Result<PathBuf> {
    process::find(name, "etcd-server etcd-client")
}

fn start(site: &Site, count: usize) -> Result<Vec<Process>> {
    let addresses = process::free_addresses(2 * count)?;
    let (clients, peers) = addresses.split_at(count);
    let cluster: Vec<_> = (0..count).map(|it| format!("{it}=http://{}", peers[it])).collect();
    let start_node = |index: usize| {
        let mut command = Process::command(program("etcd")?);
        command.current_dir(&site.storage).stderr(Stdio::null());
        command.args(["--name", &index.to_string(), "--initial-cluster", &cluster.join(",")]);
        for (option, address) in [
            ("listen-client", clients[index]),
            ("advertise-client", clients[index]),
            ("listen-peer", peers[index]),
            ("initial-advertise-peer", peers[index]),
        ] {
            command.arg(format!("--{option}-urls=http://{address}"));
        }
        // So that the leader stays the leader while another system keeps the cores busy.
        Process::start(command.args(["--election-timeout", "3000"]))
    };
    let nodes = (0..count).map(start_node).collect::<Result<_>>()?;
    let leader = process::wait_for("etcd", || {
        clients.iter().find(|it| is_leader(**it).unwrap_or(false)).context("it has no leader")
    })?;
    std::fs::write(site.local.join("address"), leader.to_string())?;
    Ok(nodes)
}

fn is_leader(address: SocketAddr) -> Result<bool> {
    let status = Connection::open(address)?.call("Maintenance/Status", [])?;
    let (member, leader) = (number_at(&status, &[1, 2])?, number_at(&status, &[4])?);
    Ok(member == leader)
}

fn join(site: &Site, _: usize) -> Result<Box<dyn Locker>> {
    Client::connect(std::fs::read_to_string(site.local.join("address"))?.parse()?)
}

struct Client {
    address: SocketAddr,
    connection: Connection,
    lease: u64,
    held: Vec<String>,
}

impl Client {
    fn connect(address: SocketAddr) -> Result<Box<dyn Locker>> {
        ensure!(is_leader(address)?, "etcd's leader has changed");
        let mut connection = Connection::open(address)?;
        let request = Message::default().number(1, LEASE_SECONDS);
        let lease = number_at(&connection.call("Lease/LeaseGrant", request)?, &[2])?;
        Ok(Box::new(Client { address, connection, lease, held: Vec::new() }))
    }
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        let name = spell(name);
        // Its revision of creation is 0.
        let is_absent = Message::default().number(2, 1).bytes(3, &name).number(5, 0);
        let (is_free, key) = match access {
            Access::Exclusive => (is_absent.bytes(64, format!("{name}0")), name),
            Access::Shared => (is_absent, format!("{name}/{:x}", self.lease)),
        };
        let put = Message::default().bytes(1, &key).number(3, self.lease);
        let request =
            Message::default().bytes(1, is_free).bytes(2, Message::default().bytes(2, put));
        let answer = self.connection.call("KV/Txn", request)?;
        let (has_succeeded, revision) =
            (number_at(&answer, &[2])? != 0, number_at(&answer, &[1, 3])?);
        self.held.extend(has_succeeded.then_some(key));
        Ok(has_succeeded.then_some(Some(revision)))
    }

    fn unlock(&mut self) -> Result<()> {
        let key = self.held.pop().context("no lock is held")?;
        let answer = self.connection.call("KV/DeleteRange", Message::default().bytes(1, key))?;
        ensure!(number_at(&answer, &[2])? == 1, "the key was gone");
        Ok(())
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        Client::connect(self.address)
    }

    fn command(&self, name: Name) -> Result<Command> {
        let mut command = Command::new(program("etcdctl")?);
        command.args(["--endpoints", &self.address.to_string(), "lock", &spell(name), "--"]);
        Ok(command)
    }
}
