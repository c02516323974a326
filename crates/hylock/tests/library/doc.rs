// What the examples in the documentation include, to run on a lockspace of their own.

pub use hylock::{Error, Mode};

/// A small lockspace, in a folder that goes when it is dropped.
pub fn path() -> (tempfile::TempDir, std::path::PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("example.locks");
    let options = hylock::FormatOptions { hosts: 4, locks: Some(16), ..Default::default() };
    hylock::format(&path, &options).unwrap();
    (folder, path)
}

pub fn space() -> (tempfile::TempDir, hylock::Space) {
    let (folder, path) = path();
    let space = Space::open(&path).unwrap();
    (folder, space)
}

/// Stands in for `hylock::Space`, to keep the examples off the network and out of the home folder.
pub struct Space;

impl Space {
    pub fn open(path: &std::path::Path) -> hylock::Result<hylock::Space> {
        let loopback = "127.0.0.1:0".parse().unwrap();
        hylock::Options::new().listen(loopback).state_dir(path.with_file_name("state")).open(path)
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    loop {
        match future.as_mut().poll(&mut context) {
            std::task::Poll::Ready(output) => return output,
            std::task::Poll::Pending => std::thread::yield_now(),
        }
    }
}
