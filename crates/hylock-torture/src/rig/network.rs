//! Network namespaces on a bridge. They have no names and no way out, and end with their processes.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::Result;

use super::PATIENCE;
use super::tool::{self, Process};
use crate::wait;

struct Namespace(Process);

impl Namespace {
    fn new() -> Result<Namespace> {
        let keeper = Process::start(Command::new("unshare").args(["--net", "cat"]))?;
        let (ours, its) = ("/proc/self/ns/net", format!("/proc/{}/ns/net", keeper.0.id()));
        wait::until("a namespace", PATIENCE, || Ok(fs::read_link(&its)? != fs::read_link(ours)?))?;
        Ok(Namespace(keeper))
    }

    fn pid(&self) -> u32 {
        self.0.0.id()
    }

    fn entry(&self) -> [String; 2] {
        ["nsenter".into(), format!("--net=/proc/{}/ns/net", self.pid())]
    }

    fn run(&self, script: &str) -> Result<()> {
        let [nsenter, namespace] = self.entry();
        tool::run(Command::new(nsenter).args([&namespace, "sh", "-ec", script])).map(drop)
    }
}

pub struct Switch(Namespace);

impl Switch {
    pub fn new() -> Result<Switch> {
        let namespace = Namespace::new()?;
        namespace.run("ip link add switch up type bridge")?;
        Ok(Switch(namespace))
    }

    pub fn plug(&self, machine: usize) -> Result<Port> {
        let namespace = Namespace::new()?;
        let (pid, address) = (namespace.pid(), address(machine));
        self.0.run(&format!(
            "ip link add port{machine} up master switch type veth peer name eth0 netns {pid}"
        ))?;
        namespace.run(&format!(
            "ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up
             nft 'add table ip rig; add chain ip rig cuts {{ type filter hook input priority 0; }}'"
        ))?;
        Ok(Port { namespace, deaf_to: BTreeSet::new() })
    }
}

fn address(machine: usize) -> String {
    format!("10.0.0.{}", machine + 1)
}

/// One machine's end of the network.
pub struct Port {
    namespace: Namespace,
    deaf_to: BTreeSet<usize>,
}

impl Port {
    /// The words that run a command on this machine's network.
    pub fn entry(&self) -> [String; 2] {
        self.namespace.entry()
    }

    /// Drops what these machines send, on arrival, so that they are told nothing.
    pub fn set_deaf_to(&mut self, machines: BTreeSet<usize>) -> Result<()> {
        if machines != self.deaf_to {
            let rule =
                |&it: &usize| format!("; add rule ip rig cuts ip saddr {} drop", address(it));
            let rules: String = machines.iter().map(rule).collect();
            self.namespace.run(&format!("nft 'flush chain ip rig cuts{rules}'"))?;
            self.deaf_to = machines;
        }
        Ok(())
    }
}
