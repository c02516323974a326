//! Unary gRPC calls, one at a time, on a blocking HTTP/2 connection (RFC 9113).
//!
//! A call is one write and no thread switch, so etcd pays for no client library or runtime.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail};

use crate::process::PATIENCE;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// More than a run receives, so the window never has to be opened again.
const WINDOW: u32 = 1 << 30;

/// Before a gRPC message: whether it is compressed, and its length.
const PREFIX_LENGTH: usize = 5;

pub struct Connection {
    socket: BufReader<TcpStream>,
    next_stream: u32,
    /// Goes out with the next call.
    unsent: Vec<u8>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut connection =
            Connection { socket: BufReader::new(socket), next_stream: 1, unsent: PREFACE.into() };
        connection.queue(SETTINGS, 0, 0, &[]);
        connection.queue(WINDOW_UPDATE, 0, 0, &WINDOW.to_be_bytes());
        Ok(connection)
    }

    /// `method` is as in `KV/Txn`.
    pub fn call(&mut self, method: &str, request: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let (stream, request) = (self.next_stream, request.as_ref());
        self.next_stream += 2;
        self.queue(HEADERS, END_HEADERS, stream, &headers(method));
        let body = [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat();
        self.queue(DATA, END_STREAM, stream, &body);
        self.socket.get_mut().write_all(&std::mem::take(&mut self.unsent))?;

        let mut response = Vec::new();
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head)?;
            let [high, middle, low, kind, flags, ..] = head;
            let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
            self.socket.read_exact(&mut payload)?;
            let is_ours = head.ends_with(&stream.to_be_bytes());
            match kind {
                DATA => response.extend(payload),
                // A call that fails has trailers and no message.
                HEADERS if flags & END_STREAM != 0 => {
                    let message = response.get(PREFIX_LENGTH..).map(Vec::from);
                    return message.with_context(|| format!("etcd refused {method}"));
                }
                SETTINGS if flags & ACK == 0 => self.queue(SETTINGS, ACK, 0, &[]),
                PING if flags & ACK == 0 => self.queue(PING, ACK, 0, &payload),
                RST_STREAM if is_ours => bail!("etcd broke off {method}"),
                GOAWAY => bail!("etcd hung up"),
                _ => {}
            }
        }
    }

    fn queue(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        for part in [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload] {
            self.unsent.extend_from_slice(part);
        }
    }
}

/// Each as a short literal that is not indexed (RFC 7541, 6.2.2).
fn headers(method: &str) -> Vec<u8> {
    let fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", &format!("/etcdserverpb.{method}")),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    let literal = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    fields.map(literal).concat()
}
