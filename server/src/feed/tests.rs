use std::time::SystemTime;

use fastrand::Rng;
use futures_util::FutureExt;
use waypost_api::{Change, Epoch, Json, Name, Op, Prefix, Prefixes, Section};

use super::*;

/// The naive model, and the feed's disk: a plain list of commits.
#[derive(Default)]
struct List {
    commits: Mutex<Vec<Commit>>,
    oldest: AtomicU64,
    reads: AtomicU64,
}

impl CommitLog for List {
    fn read(&self, cursor: Cursor, last: u64, _: &Prefixes, visit: &mut dyn FnMut(Commit) -> bool) -> u64 {
        self.reads.fetch_add(1, Ordering::Relaxed);
        if cursor.commit() < self.oldest.load(Ordering::Relaxed) {
            return cursor.commit();
        }
        let commits = self.commits.lock();
        let mut wanted = commits[cursor.commit() as usize..last as usize].iter();
        wanted
            .find(|commit| !visit(Commit::clone(commit)))
            .map_or(last, |commit| commit.cursor.commit())
    }
}

const START: Cursor = Cursor::new(Epoch::from_bits(1), 0);

struct World {
    list: Arc<List>,
    feed: Arc<Feed>,
}

impl World {
    fn new(ring_bytes: usize) -> Self {
        let list = Arc::new(List::default());
        let world = Self {
            feed: Arc::new(Feed::new(list.clone(), ring_bytes)),
            list,
        };
        world.feed.reset(world.snapshot());
        world
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            cursor: START.at(self.list.commits.lock().len() as u64),
            oldest: self.list.oldest.load(Ordering::Relaxed),
            ..Snapshot::default()
        }
    }

    fn record(&self, names: &[String], value: &Json) -> Commit {
        let mut commits = self.list.commits.lock();
        let number = commits.len() as u64 + 1;
        let changes = names
            .iter()
            .map(|name| Change::put(Section::new(Name::trusted(name), number, value.clone()), 0));
        let commit = Commit::new(START.at(number), SystemTime::UNIX_EPOCH, "]}".into(), changes.collect());
        commits.push(commit.clone());
        commit
    }

    fn publish(&self, names: &[String], value: &Json) {
        let entry = Entry::new(self.record(names, value), Vec::new());
        self.feed.publish(self.snapshot(), vec![entry]);
    }

    fn expected(&self, prefixes: &Prefixes, after: u64, through: u64) -> Vec<Commit> {
        let mut commits = self.list.commits.lock()[after as usize..through as usize].to_vec();
        commits.retain_mut(|commit| {
            commit
                .changes
                .retain(|change| prefixes.iter().any(|prefix| prefix.matches(change.name.as_str())));
            !commit.changes.is_empty()
        });
        commits
    }
}

fn decoded(entry: &Entry, prefixes: &Prefixes, deltas: bool) -> Commit {
    let text = |framing| {
        let mut out = Chunks::default();
        entry.write(prefixes, deltas, framing, &mut out);
        String::from_utf8(out.into_parts().concat()).unwrap()
    };
    let json = text(Framing::Json);
    assert_eq!(
        text(Framing::Event),
        format!("event: commit\nid: {}\ndata: {json}\n\n", entry.commit.cursor)
    );
    serde_json::from_str(&json).unwrap()
}

fn name(rng: &mut Rng) -> String {
    (0..rng.usize(1..4))
        .map(|_| rng.choice(["a", "a-", "a2", "b", "c"]).unwrap())
        .collect::<Vec<_>>()
        .join("/")
}

fn prefix(text: &str) -> Prefixes {
    text.parse::<Prefix>().unwrap().into()
}

/// Takes one step, and holds it against the list.
async fn step(world: &World, watcher: &mut Watcher) {
    let before = watcher.cursor().commit();
    match watcher.advance().await {
        Ok(entries) => {
            let got: Vec<_> = entries
                .iter()
                .map(|entry| decoded(entry, watcher.prefixes(), false))
                .collect();
            assert_eq!(
                got,
                world.expected(watcher.prefixes(), before, watcher.cursor().commit())
            );
        }
        Err(Expired) => {
            assert!(
                watcher.cursor().commit() < world.snapshot().oldest,
                "a cursor that is kept expired"
            );
            watcher.resync();
        }
    }
}

#[tokio::test]
async fn watchers_get_what_a_plain_list_of_commits_gives() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let world = World::new(rng.choice([0, 20_000, 1 << 20]).unwrap());
        let mut watchers: Vec<Watcher> = Vec::new();
        for _ in 0..400 {
            let mut names: Vec<_> = (0..rng.choice([1, 1, 1, 3, 90]).unwrap())
                .map(|_| name(&mut rng))
                .collect();
            names.sort();
            names.dedup();
            rng.shuffle(&mut names);
            let value = Json::string(&"x".repeat(rng.choice([1, 1, 1, 3000]).unwrap()));
            let snapshot = world.snapshot();
            match rng.u8(0..40) {
                0..14 => world.publish(&names, &value),
                14..20 => world.feed.dispatch(),
                20 => world
                    .list
                    .oldest
                    .store(rng.u64(snapshot.oldest..=snapshot.cursor.commit()), Ordering::Relaxed),
                21 => {
                    world.record(&names, &value);
                    world.feed.reset(world.snapshot());
                }
                22 | 23 => {
                    let prefixes = (0..rng.usize(0..4)).map(|_| name(&mut rng).parse().unwrap()).collect();
                    watchers.push(Watcher::new(
                        world.feed.clone(),
                        prefixes,
                        START.at(rng.u64(0..=snapshot.cursor.commit())),
                    ));
                }
                _ if watchers.is_empty() => {}
                24 => drop(watchers.swap_remove(rng.usize(..watchers.len()))),
                _ => {
                    let chosen = rng.usize(..watchers.len());
                    step(&world, &mut watchers[chosen]).await;
                }
            }
        }
        // A watcher that runs only when it is woken ends up owed nothing.
        world.feed.dispatch();
        for watcher in &mut watchers {
            while watcher.is_behind() || watcher.woken().now_or_never().is_some() {
                step(&world, watcher).await;
            }
            assert_eq!(
                world.expected(
                    watcher.prefixes(),
                    watcher.cursor().commit(),
                    world.snapshot().cursor.commit()
                ),
                [],
                "seed {seed}"
            );
        }
        assert_eq!(world.feed.watchers(), watchers.len());
    }
}

#[tokio::test]
async fn other_prefixes_neither_wake_a_watcher_nor_age_it_out() {
    let world = World::new(5000);
    let mut watcher = Watcher::new(world.feed.clone(), prefix("app"), START);
    watcher.advance().await.unwrap();
    for _ in 0..100 {
        world.publish(&["app2".into()], &Json::string(""));
        world.feed.dispatch();
    }
    world.list.oldest.store(100, Ordering::Relaxed);
    assert!(watcher.woken().now_or_never().is_none());
    assert!(watcher.advance().await.unwrap().is_empty());
    assert_eq!(
        (watcher.cursor(), world.list.reads.load(Ordering::Relaxed)),
        (START.at(100), 0)
    );
}

#[tokio::test]
async fn a_new_epoch_expires_every_watcher() {
    let world = World::new(5000);
    let mut watcher = Watcher::new(world.feed.clone(), prefix("app"), START);
    watcher.advance().await.unwrap();
    world.feed.reset(Snapshot {
        cursor: Cursor::new(Epoch::from_bits(2), 9),
        ..Snapshot::default()
    });
    assert!(watcher.woken().now_or_never().is_some());
    assert_eq!(watcher.advance().await.err(), Some(Expired));
}

#[test]
fn readers_share_the_bytes_of_a_large_commit() {
    let entry = Entry::new(
        World::new(0).record(&["a".into(), "b".into()], &Json::string(&"x".repeat(9000))),
        Vec::new(),
    );
    let largest_part = |prefixes| {
        let mut out = Chunks::default();
        entry.write(&prefix(prefixes), false, Framing::Event, &mut out);
        out.into_parts().into_iter().max_by_key(|part| part.len()).unwrap()
    };
    assert!(largest_part("").as_ptr_range().contains(&largest_part("b").as_ptr()));
}

#[test]
fn readers_share_the_bytes_of_a_large_section() {
    let mut section = Section::new(Name::trusted("a/value"), 7, Json::string(&"x".repeat(9000)));
    section.term = Some(3);
    let mut out = Chunks::default();
    out.section(&section);
    let parts = out.into_parts();
    assert_eq!(parts.concat(), serde_json::to_vec(&section).unwrap());
    assert!(
        parts
            .iter()
            .any(|part| part.as_ptr() == section.value.as_str().as_ptr())
    );
}

#[tokio::test]
async fn a_crowd_reads_large_commits_from_disk_once_and_few_are_kept() {
    let world = World::new(0);
    let value = Json::string(&"x".repeat(500_000));
    for _ in 0..40 {
        world.publish(&["big".into()], &value);
    }
    let read = async |prefixes, count| {
        let mut watcher = Watcher::new(world.feed.clone(), prefix(prefixes), START);
        let mut entries = Vec::new();
        while watcher.cursor().commit() < count {
            entries.extend(watcher.advance().await.unwrap());
        }
        entries
    };
    let first = read("big", 10).await;
    let second = read("", 10).await;
    assert!(second.iter().map(|entry| entry.number()).eq(1..=10));
    assert!(first.iter().zip(&second).all(|(one, other)| Arc::ptr_eq(one, other)));
    assert!(read("other", 10).await.is_empty());
    assert_eq!(world.list.reads.load(Ordering::Relaxed), 10);

    drop((second, read("big", 30).await));
    assert_eq!(Arc::strong_count(&first[0]), 1);
}

#[test]
fn a_delta_is_sent_only_on_request_and_where_it_is_clearly_smaller() {
    let value = |filler: &str, n| {
        format!(r#"{{"big":"{}","n":{n}}}"#, filler.repeat(500))
            .parse::<Json>()
            .unwrap()
    };
    let commit = World::new(0).record(&["like".into(), "unlike".into(), "new".into()], &value("x", 2));
    let entry = Entry::new(commit, vec![Some(value("x", 1)), Some(value("y", 2)), None]);
    let ops = |deltas| {
        decoded(&entry, &prefix(""), deltas)
            .changes
            .iter()
            .map(|change| change.op)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (ops(true), ops(false)),
        (vec![Op::Patch, Op::Put, Op::Put], vec![Op::Put; 3])
    );
}
