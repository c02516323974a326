//! Hosts, and processes that are their clients.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use hylock::guard::Member;
use hylock_sanlock::wire::{self, Header, Lockspace, Resource, Spot, THIS_CLIENT, padded};
pub use hylock_sanlock::wire::{command, flag};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
pub use zerocopy::{FromBytes, IntoBytes};

use crate::common::daemon::Daemon;
pub use crate::common::*;

// As sanlock's clients know them, so not taken from the code under test.
pub const ENOENT: i32 = -2;
pub const ESRCH: i32 = -3;
pub const EAGAIN: i32 = -11;
pub const EBUSY: i32 = -16;
pub const EEXIST: i32 = -17;
pub const EINVAL: i32 = -22;
pub const ENOSPC: i32 = -28;
pub const EOPNOTSUPP: i32 = -95;
pub const EUCLEAN: i32 = -117;
pub const BLANK: i32 = -223;
pub const OTHER_RESOURCE: i32 = -227;
pub const OWNED: i32 = -243;

pub const MIB: u64 = 1 << 20;
pub const SHARED: u32 = flag::RES_SHARED;
pub const PERSISTENT: u32 = flag::RES_PERSISTENT;
/// The resources of a [`Site`], from its second MiB on.
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// A file with a lockspace called `ls`, and its resources.
pub struct Site {
    pub rig: Rig,
    /// The lockspace's. A beat is a fifth of it.
    io_timeout: u32,
}

pub struct Host<'a> {
    pub site: &'a Site,
    pub id: u64,
    pub daemon: Daemon,
    socket: PathBuf,
}

#[derive(Debug)]
pub struct Reply {
    pub result: i32,
    pub data2: u32,
    pub body: Vec<u8>,
}

impl Site {
    /// With a quick beat, whatever lease its hosts ask for.
    pub fn new() -> Site {
        let site = Site { rig: Rig::empty(), io_timeout: 1 };
        File::create(site.file()).unwrap();
        site.configure("");
        site
    }

    /// A host counts as silent after five beats, and no slow write lasts for five of these.
    pub fn with_slow_beat() -> Site {
        Site { io_timeout: 5, ..Site::new() }
    }

    pub fn configure(&self, keys: &str) {
        fs::write(self.rig.path("hylock.toml"), format!("[sanlock]\n{keys}")).unwrap();
    }

    pub fn file(&self) -> PathBuf {
        self.rig.path(SPACE)
    }

    pub fn spot(&self, offset: u64) -> Spot {
        Spot { path: self.file(), offset }
    }

    /// A daemon that has joined nothing.
    pub fn start(&self, id: u64) -> Host<'_> {
        let run_dir = self.rig.path(format!("run-{id}"));
        let options = ["--config=hylock.toml", &format!("--sanlock={}", run_dir.display())];
        let daemon = Daemon::start_with(&mut self.rig.command(&format!("h{id}"), HYLOCK), &options);
        wait_until("the daemon to serve", || daemon.running.stderr().contains("is ready at"));
        Host { site: self, id, daemon, socket: run_dir.join(wire::SOCKET) }
    }

    /// Writes the areas, and has hosts join with the ids from 1.
    pub fn hosts<const N: usize>(&self) -> [Host<'_>; N] {
        let hosts: [_; N] = std::array::from_fn(|index| self.start(index as u64 + 1));
        assert_eq!(hosts[0].write_lockspace(), 0);
        NAMES
            .iter()
            .for_each(|name| assert_eq!(hosts[0].write_resource(&self.lease(name, 0), 0), 0));
        hosts.iter().for_each(|host| assert_eq!(host.add(), 0));
        hosts
    }

    pub fn lease(&self, name: &str, flags: u32) -> Lease {
        let index = NAMES.iter().position(|it| *it == name).unwrap() as u64;
        Lease(Resource::new(b"ls", name.as_bytes(), flags), self.spot((index + 1) * MIB))
    }
}

#[derive(Clone)]
pub struct Lease(pub Resource, pub Spot);

impl Lease {
    pub fn named(&self, name: &str) -> Lease {
        Lease(Resource { name: padded(name.as_bytes()), ..self.0 }, self.1.clone())
    }

    pub fn at_version(&self, version: u64) -> Lease {
        Lease(Resource { version, flags: self.0.flags | flag::RES_LVER, ..self.0 }, self.1.clone())
    }

    pub fn bytes(&self) -> Vec<u8> {
        [self.0.as_bytes(), wire::Disk::from(&self.1).as_bytes()].concat()
    }
}

pub fn send(mut socket: &UnixStream, command: u32, [flags, data, data2]: [u32; 3], body: &[u8]) {
    let header = Header { flags, data, data2, ..Header::new(command, body.len()) };
    socket.write_all(&[header.as_bytes(), body].concat()).unwrap();
}

pub fn receive(mut socket: &UnixStream) -> Reply {
    let mut header = Header::default();
    socket.read_exact(header.as_mut_bytes()).unwrap();
    let mut body = vec![0; header.length as usize - size_of::<Header>()];
    socket.read_exact(&mut body).unwrap();
    Reply { result: header.data as i32, data2: header.data2, body }
}

pub fn hosts_in(bytes: &[u8]) -> Vec<wire::Host> {
    bytes
        .chunks(size_of::<wire::Host>())
        .map(|it| wire::Host::read_from_bytes(it).unwrap())
        .collect()
}

pub fn acquisition(leases: &[&Lease]) -> Vec<u8> {
    leases.iter().flat_map(|lease| lease.bytes()).chain([0; size_of::<wire::Options>()]).collect()
}

impl Host<'_> {
    pub fn connect(&self) -> UnixStream {
        let socket = UnixStream::connect(&self.socket).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// On a connection of its own. The numbers are the flags, `data` and `data2`.
    pub fn call(&self, command: u32, numbers: [u32; 3], body: &[u8]) -> Reply {
        let socket = self.connect();
        send(&socket, command, numbers, body);
        receive(&socket)
    }

    pub fn lockspace(&self) -> Lockspace {
        Lockspace::new(b"ls", self.id, &self.site.spot(0))
    }

    pub fn on_lockspace(&self, command: u32, flags: u32, data: u32) -> i32 {
        self.call(command, [flags, data, 0], self.lockspace().as_bytes()).result
    }

    pub fn write_lockspace(&self) -> i32 {
        let numbers = [0, 0, self.site.io_timeout];
        self.call(command::WRITE_LOCKSPACE, numbers, self.lockspace().as_bytes()).result
    }

    pub fn add(&self) -> i32 {
        self.on_lockspace(command::ADD_LOCKSPACE, 0, 0)
    }

    pub fn write_resource(&self, lease: &Lease, flags: u32) -> i32 {
        self.call(command::WRITE_RESOURCE, [flags, 0, 0], &lease.bytes()).result
    }

    pub fn read_resource(&self, lease: &Lease) -> (i32, Resource) {
        let reply = self.call(command::READ_RESOURCE, [0; 3], &lease.bytes());
        (reply.result, Resource::read_from_bytes(&reply.body).unwrap())
    }

    /// Its version, and the id of each owner.
    pub fn owners(&self, lease: &Lease) -> (u64, Vec<u64>) {
        let reply = self.call(command::READ_RESOURCE_OWNERS, [0; 3], &lease.bytes());
        assert_eq!(reply.result, 0);
        let (resource, owners) = Resource::read_from_prefix(&reply.body).unwrap();
        (resource.version, hosts_in(owners).iter().map(|host| host.host_id).collect())
    }

    /// The id and the state of each. With 0, all that have joined.
    pub fn hosts(&self, host_id: u64) -> Vec<(u64, u32)> {
        let asked = Lockspace { host_id, ..self.lockspace() };
        let reply = self.call(command::GET_HOSTS, [0; 3], asked.as_bytes());
        assert_eq!(reply.result, 0);
        hosts_in(&reply.body).iter().map(|host| (host.host_id, host.state)).collect()
    }

    /// What the disk says of a slot.
    pub fn slot(&self, host_id: u64) -> Result<wire::Host, i32> {
        let asked = Lockspace { host_id, ..self.lockspace() };
        match self.call(command::READ_LOCKSPACE_HOST, [0; 3], asked.as_bytes()) {
            Reply { result: 0, body, .. } => Ok(hosts_in(&body[size_of::<Lockspace>()..])[0]),
            reply => Err(reply.result),
        }
    }

    /// As lvmlockd does once it has fenced that host.
    pub fn declare_dead(&self, host_id: u64) -> i32 {
        let body = [self.lockspace().as_bytes(), self.slot(host_id).unwrap().as_bytes()].concat();
        self.call(command::SET_HOST, [0, flag::SET_HOST_DEAD_EXT, 0], &body).result
    }

    /// Leaves a lease behind, and has the daemon know. If it died first, its guard would take the
    /// socket for one that has outlived its process, and wait for good.
    pub fn orphan(&self, name: &str) {
        let lease = self.site.lease(name, PERSISTENT);
        assert_eq!(self.client().acquire(&lease), 0);
        assert_eq!(self.client().acquire(&lease), EUCLEAN);
    }

    pub fn client(&self) -> Client {
        self.client_that(false)
    }

    /// A process of its own, since the guard ends whoever has connected.
    pub fn client_that(&self, ignores_sigterm: bool) -> Client {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        let address = SocketAddrUnix::new(&self.socket).unwrap();
        let pid = hylock_sys::fork(|| {
            hylock_sys::close_all_except(&[socket.as_fd()]).unwrap();
            hylock_sys::signal::set_ignored(Signal::TERM, ignores_sigterm);
            rustix::net::connect(&socket, &address).unwrap();
            std::thread::sleep(PATIENCE * 3);
            0
        });
        let (pid, socket) = (pid.unwrap(), UnixStream::from(socket));
        wait_until("the client to connect", || socket.peer_addr().is_ok());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        send(&socket, command::REGISTER, [0; 3], &[]);
        Client { pid, process: Member::read(pid).unwrap(), socket: Some(socket) }
    }
}

/// Killed on drop. The test speaks for it, on the socket that both have.
pub struct Client {
    pid: Pid,
    process: Member,
    socket: Option<UnixStream>,
}

impl Client {
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    pub fn socket(&self) -> &UnixStream {
        self.socket.as_ref().unwrap()
    }

    /// From now on its socket closes when it dies.
    pub fn left_alone(mut self) -> Client {
        self.socket = None;
        self
    }

    pub fn call(&self, command: u32, flags: u32, data: u32, body: &[u8]) -> Reply {
        send(self.socket(), command, [flags, data, THIS_CLIENT], body);
        receive(self.socket())
    }

    pub fn acquire(&self, lease: &Lease) -> i32 {
        self.acquire_all(0, &[lease])
    }

    pub fn acquire_all(&self, flags: u32, leases: &[&Lease]) -> i32 {
        self.call(command::ACQUIRE, flags, leases.len() as u32, &acquisition(leases)).result
    }

    pub fn release(&self, lease: &Lease) -> i32 {
        self.call(command::RELEASE, 0, 1, lease.0.as_bytes()).result
    }

    pub fn convert(&self, lease: &Lease) -> i32 {
        self.call(command::CONVERT, 0, 0, lease.0.as_bytes()).result
    }

    pub fn restrict(&self, flags: u32) {
        assert_eq!(self.call(command::RESTRICT, flags, 0, &[]).result, 0);
    }

    /// Its killpath is to make this file.
    pub fn warn_by(&self, file: &std::path::Path) {
        let body = [padded::<128>(b"touch"), padded(file.as_os_str().as_encoded_bytes())];
        assert_eq!(self.call(command::KILLPATH, 0, 0, body.as_bytes()).result, 0);
    }

    /// `name:version` of each lease.
    pub fn holds(&self) -> Vec<String> {
        let text = String::from_utf8(self.call(command::INQUIRE, 0, 0, &[]).body).unwrap();
        let ends = |it: &str| Some(format!("{}:{}", it.split(':').nth(1)?, it.rsplit(':').next()?));
        text.trim_end_matches('\0').split(' ').filter_map(ends).collect()
    }

    pub fn is_alive(&self) -> bool {
        self.process.again().is_some_and(|process| !process.is_dead)
    }

    /// Waits for a signal to end it.
    pub fn ended_by(&self) -> Signal {
        wait_until("the client to end", || !self.is_alive());
        let (_, status) = waitpid(Some(self.pid), WaitOptions::empty()).unwrap().unwrap();
        Signal::from_named_raw(status.terminating_signal().unwrap()).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Another test's fork may have it open for a moment.
        self.socket.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        if self.process.again().is_some() {
            self.process.signal(Signal::KILL);
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}
