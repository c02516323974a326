//! From the nodes to each watcher, through a queue of bounded length.
//!
//! A node only ever appends. It wakes nobody and formats nothing: watchers come and collect.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use hylock::hosting::locked;
use hylock::observe::{self, News, Observer, Origin};

use super::{Event, Scope};

/// News of locks is missed from here on, which leaves room for incidents.
const LOCK_NEWS_MAX: usize = 4096;
const NEWS_MAX: usize = LOCK_NEWS_MAX + 512;

enum Entry {
    News(Arc<Origin>, News),
    Missed(u64),
}

struct Watcher {
    number: u64,
    scope: Scope,
    queue: Vec<(SystemTime, Entry)>,
}

#[derive(Default)]
struct Watchers {
    all: Vec<Watcher>,
    last_number: u64,
    missed: u64,
}

#[derive(Default)]
pub(super) struct Hub(Mutex<Watchers>);

impl Observer for Hub {
    fn is_watching(&self, origin: &Origin) -> bool {
        locked(&self.0).all.iter().any(|watcher| watcher.scope.covers(Some(origin)))
    }

    fn hear(&self, origin: &Arc<Origin>, news: News) {
        let room = if matches!(news, News::Lock(..)) { LOCK_NEWS_MAX } else { NEWS_MAX };
        let Watchers { all, missed, .. } = &mut *locked(&self.0);
        for Watcher { queue, .. } in all.iter_mut().filter(|it| it.scope.covers(Some(origin))) {
            if queue.len() < room {
                queue.push((SystemTime::now(), Entry::News(origin.clone(), news.clone())));
                continue;
            }
            *missed += 1;
            match queue.last_mut() {
                Some((_, Entry::Missed(count))) => *count += 1,
                _ => queue.push((SystemTime::now(), Entry::Missed(1))),
            }
        }
    }
}

impl Hub {
    pub fn subscribe(&self, scope: Scope) -> Subscription<'_> {
        let mut watchers = locked(&self.0);
        watchers.last_number += 1;
        let number = watchers.last_number;
        watchers.all.push(Watcher { number, scope, queue: Vec::new() });
        drop(watchers);
        observe::reconsider();
        Subscription { hub: self, number }
    }

    /// How many watchers there are, and how many events all have missed.
    pub fn counts(&self) -> (usize, u64) {
        let watchers = locked(&self.0);
        (watchers.all.len(), watchers.missed)
    }
}

pub(super) struct Subscription<'a> {
    hub: &'a Hub,
    number: u64,
}

impl Subscription<'_> {
    /// What has happened since the last call, in order.
    pub fn collect(&self) -> impl ExactSizeIterator<Item = Event> {
        let mut watchers = locked(&self.hub.0);
        let watcher = watchers.all.iter_mut().find(|it| it.number == self.number);
        let queue = watcher.map(|it| std::mem::take(&mut it.queue)).unwrap_or_default();
        queue.into_iter().map(|(time, entry)| match entry {
            Entry::News(origin, news) => {
                Event { space: Some(origin.path.to_string_lossy().into()), ..Event::of(time, news) }
            }
            Entry::Missed(count) => Event {
                count: Some(count),
                message: Some(format!(
                    "{count} events were dropped here: they were read too slowly"
                )),
                ..Event::at(time, "missed")
            },
        })
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        locked(&self.hub.0).all.retain(|it| it.number != self.number);
        observe::reconsider();
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use hylock::disk::Identity;
    use hylock_core::{Change, LockNews};

    use super::*;

    fn origin(file: &std::fs::File) -> Arc<Origin> {
        Arc::new(Origin { path: "/same".into(), identity: Identity::of(file.as_fd()).unwrap() })
    }

    fn request() -> News {
        let (name, change) = (b"vm"[..].into(), Change::Requested);
        let news = LockNews { name, mode: Default::default(), holder: Default::default(), change };
        News::Lock(Box::new(news), None)
    }

    #[test]
    fn a_slow_watcher_is_told_what_it_missed_and_where_and_still_hears_of_incidents() {
        let (hub, space) = (Hub::default(), origin(&tempfile::tempfile().unwrap()));
        let watcher = hub.subscribe(Scope::All);
        (0..LOCK_NEWS_MAX + 7).for_each(|_| hub.hear(&space, request()));
        hub.hear(&space, News::Incident("stall", String::new()));
        (0..5).for_each(|_| hub.hear(&space, request()));
        let tail = watcher.collect().skip(LOCK_NEWS_MAX).map(|it| (it.event, it.count));
        let expected = [("missed", Some(7)), ("stall", None), ("missed", Some(5))];
        assert_eq!(tail.collect::<Vec<_>>(), expected.map(|(kind, count)| (kind.into(), count)));
        assert_eq!(hub.counts(), (1, 12));

        (0..NEWS_MAX * 3).for_each(|_| hub.hear(&space, News::Incident("stall", String::new())));
        assert_eq!(watcher.collect().len(), NEWS_MAX + 1);
    }

    #[test]
    fn a_lockspace_is_watched_only_while_somebody_who_may_see_it_is_there() {
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let (hub, [mine, other]) = (Hub::default(), files.each_ref().map(origin));
        let watcher = hub.subscribe(Scope::Only(vec![mine.identity]));
        assert!(hub.is_watching(&mine) && !hub.is_watching(&other));
        hub.hear(&other, request());
        assert_eq!(watcher.collect().len(), 0);
        drop(watcher);
        assert!(!hub.is_watching(&mine));
    }
}
