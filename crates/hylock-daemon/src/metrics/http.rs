//! Just enough HTTP for a scraper, on one thread, with a bound on everything.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use hylock::hosting::spawn;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// One more pushes the oldest out, so idle connections never keep a scraper from its turn.
const CONNECTIONS_MAX: usize = 16;
const REQUEST_MAX: usize = 8 << 10;
const LIFE: Duration = Duration::from_secs(10);
/// The least time between rounds, which bounds the processor time that a flood can take.
const REST: Duration = Duration::from_millis(2);
/// How long a page is served again, for the same reason.
const PAGE_LIFE: Duration = Duration::from_millis(100);

struct Connection {
    stream: TcpStream,
    opened: Instant,
    request: Vec<u8>,
    /// What is left to write, once the request is whole.
    response: Option<VecDeque<u8>>,
}

/// Serves what `page` makes at `/metrics`.
pub fn serve(address: SocketAddr, page: impl Fn() -> String + Send + 'static) -> io::Result<()> {
    let listener = TcpListener::bind(address)?;
    tracing::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
    serve_on(listener, page)
}

fn serve_on(listener: TcpListener, page: impl Fn() -> String + Send + 'static) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut latest: Option<(Instant, String)> = None;
    let mut page = move || {
        latest.take_if(|(made, _)| made.elapsed() >= PAGE_LIFE);
        latest.get_or_insert_with(|| (Instant::now(), page())).1.clone()
    };
    spawn("hylock-metrics", move || {
        let mut connections = VecDeque::new();
        loop {
            wait(&listener, &connections);
            if let Ok((stream, _)) = listener.accept()
                && stream.set_nonblocking(true).is_ok()
            {
                let (opened, request) = (Instant::now(), Vec::new());
                connections.truncate(CONNECTIONS_MAX - 1);
                connections.push_front(Connection { stream, opened, request, response: None });
            }
            connections.retain_mut(|it| {
                let must_wait = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
                it.opened.elapsed() < LIFE && it.advance(&mut page).is_err_and(must_wait)
            });
            std::thread::sleep(REST);
        }
    })
    .map_err(io::Error::other)
}

fn wait(listener: &TcpListener, connections: &VecDeque<Connection>) {
    let mut sockets = vec![PollFd::new(listener, PollFlags::IN)];
    sockets.extend(connections.iter().map(|it| {
        PollFd::new(&it.stream, if it.response.is_some() { PollFlags::OUT } else { PollFlags::IN })
    }));
    let second = Timespec { tv_sec: 1, tv_nsec: 0 };
    let _ = poll(&mut sockets, (!connections.is_empty()).then_some(&second));
}

impl Connection {
    /// Returns when it is over, or would block.
    fn advance(&mut self, page: &mut impl FnMut() -> String) -> io::Result<()> {
        let mut chunk = [0; 1024];
        if self.response.is_none() {
            match self.stream.read(&mut chunk)? {
                0 => return Ok(()),
                count => self.request.extend(chunk[..count].iter().filter(|&&it| it != b'\r')),
            }
            if self.request.windows(2).any(|pair| pair == b"\n\n") {
                self.response = Some(respond(&self.request, page).into_bytes().into());
            } else if self.request.len() > REQUEST_MAX {
                return Ok(());
            } else {
                // One read a round, so that no sender keeps the thread.
                return Err(ErrorKind::WouldBlock.into());
            }
        }
        while let Some(rest) = self.response.as_mut().filter(|rest| !rest.is_empty()) {
            let count = self.stream.write(rest.as_slices().0)?;
            rest.drain(..count);
        }
        self.stream.shutdown(Shutdown::Write)
    }
}

fn respond(request: &[u8], page: &mut impl FnMut() -> String) -> String {
    let mut words = request.split(|byte| b" ?\n".contains(byte));
    let method = words.next().unwrap_or_default();
    let (status, body) = match (method, words.next().unwrap_or_default()) {
        (b"GET" | b"HEAD", b"/metrics") => ("200 OK", page()),
        (b"GET" | b"HEAD", _) => ("404 Not Found", "hylock's metrics are at /metrics\n".into()),
        _ => ("405 Method Not Allowed\r\nAllow: GET, HEAD", String::new()),
    };
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == b"HEAD" { "" } else { &body }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrape_gets_through_whatever_other_connections_do() {
        const PAGE: usize = 8 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        serve_on(listener, || "x".repeat(PAGE)).unwrap();
        let send = |request: &str| {
            let mut stream = TcpStream::connect(address).unwrap();
            let _ = stream.write_all(request.as_bytes());
            stream
        };
        let ask = |request: &str| io::read_to_string(send(request)).unwrap_or_default();

        let mut idle: Vec<_> = (0..CONNECTIONS_MAX * 2).map(|_| send("GET /met")).collect();
        let _never_read = send("GET /metrics HTTP/1.1\r\n\r\n");
        let answer = ask("GET /metrics?a=b HTTP/1.1\r\nHost: here\r\n\r\n");
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 200 OK\r\n") && body.len() == PAGE, "{head}");
        assert_eq!(idle[0].read(&mut [0]).unwrap_or(0), 0, "the oldest was pushed out");

        assert!(ask("HEAD /metrics HTTP/1.0\n\n").ends_with("\r\n\r\n"));
        assert!(ask("GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
        assert!(ask("POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
        assert_eq!(ask(&"a".repeat(REQUEST_MAX * 2)), "");
    }
}
