//! Redis with SET NX and DEL, over TCP and with nothing saved. It is not a safe lock: it is here
//! as the speed to match.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::{Access, Locker, Name, System, Token, spell};
use crate::process::{self, Process};
use crate::site::Site;

pub const SYSTEM: System =
    System { name: "redis", features: &[], find: |_| program().map(drop), start, join };

fn program() -> Result<PathBuf> {
    process::find("redis-server", "redis-server")
}

fn start(site: &Site, _: usize) -> Result<Vec<Process>> {
    let address = process::free_addresses(1)?[0];
    let mut command = Process::command(program()?);
    command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
    command.args(["--save", "", "--appendonly", "no"]).current_dir(&site.storage);
    let server = Process::start(&mut command)?;
    process::wait_for("Redis", || Client::connect(address))?;
    std::fs::write(site.local.join("address"), address.to_string())?;
    Ok(vec![server])
}

fn join(site: &Site, _: usize) -> Result<Box<dyn Locker>> {
    Client::connect(address(site)?)
}

pub fn address(site: &Site) -> Result<SocketAddr> {
    Ok(std::fs::read_to_string(site.local.join("address"))?.parse()?)
}

struct Client {
    socket: BufReader<TcpStream>,
    held: Vec<String>,
    line: String,
}

impl Client {
    fn connect(address: SocketAddr) -> Result<Box<dyn Locker>> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let socket = BufReader::new(socket);
        Ok(Box::new(Client { socket, held: Vec::new(), line: String::new() }))
    }

    /// For commands whose answer is one line.
    fn call(&mut self, words: &[&str]) -> Result<&str> {
        use std::fmt::Write;
        self.line.clear();
        write!(self.line, "*{}\r\n", words.len())?;
        words.iter().try_for_each(|word| write!(self.line, "${}\r\n{word}\r\n", word.len()))?;
        self.socket.get_mut().write_all(self.line.as_bytes())?;
        self.line.clear();
        self.socket.read_line(&mut self.line)?;
        Ok(self.line.trim_end())
    }
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        ensure!(access == Access::Exclusive, "it has no shared mode");
        let key = spell(name);
        match self.call(&["SET", &key, "held", "NX", "PX", "60000"])? {
            "+OK" => self.held.push(key),
            "$-1" => return Ok(None),
            other => bail!("SET was answered by {other:?}"),
        }
        Ok(Some(None))
    }

    fn unlock(&mut self) -> Result<()> {
        let key = self.held.pop().context("no lock is held")?;
        let answer = self.call(&["DEL", &key])?;
        ensure!(answer == ":1", "DEL was answered by {answer:?}");
        Ok(())
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        Client::connect(self.socket.get_ref().peer_addr()?)
    }
}
