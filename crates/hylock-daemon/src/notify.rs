//! What the daemon tells systemd. Without `NOTIFY_SOCKET`, nothing.

use std::time::Duration;

use sd_notify::NotifyState;

/// Clients can connect: the start, or a reload that worked or not, is over.
pub fn ready() {
    send(&[NotifyState::Ready, NotifyState::Status("serving clients")]);
}

/// A reload has begun.
pub fn reloading() {
    let mut states = vec![NotifyState::Reloading, NotifyState::Status("reloading")];
    states.extend(NotifyState::monotonic_usec_now());
    send(&states);
}

/// The daemon is on its way out.
pub fn stopping() {
    send(&[NotifyState::Stopping, NotifyState::Status("ending holders and leaving")]);
}

/// A socket that nobody reads would block the sender for good.
fn send(states: &[NotifyState<'static>]) {
    const PATIENCE: Duration = Duration::from_secs(1);
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let (states, (done, sent)) = (states.to_vec(), std::sync::mpsc::channel());
    let _ = hylock::hosting::spawn("hylock-notify", move || {
        drop(done.send(sd_notify::notify(&states)));
    });
    if let Err(error) =
        sent.recv_timeout(PATIENCE).unwrap_or(Err(std::io::ErrorKind::TimedOut.into()))
    {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
