//! Standard output, whose errors say that they are its own.

use std::io::{self, BufWriter, StdoutLock, Write};

/// Buffered: flush it, or a failure goes unseen.
pub fn stdout() -> impl Write {
    BufWriter::new(Output(io::stdout().lock()))
}

struct Output(StdoutLock<'static>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(explained)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(explained)
    }
}

fn explained(cause: io::Error) -> io::Error {
    let text = format!("cannot write the output: {cause}\nhelp: check where it is redirected to");
    io::Error::new(cause.kind(), text)
}
