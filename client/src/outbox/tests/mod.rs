mod silence;

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use tokio::time::{Instant, sleep};

use super::*;
use crate::pool::{
    Confirmation, ConnectError, Connector, Target,
    tests::{Connection, Fake},
};

const SECOND: Duration = Duration::from_secs(1);
const REFUSED_LATE: u32 = 66_666;

/// Confirms each message 10 ms after it was sent, unless the connection has closed by then.
#[derive(Clone, Default)]
struct Broker {
    fake: Fake,
    received: Arc<Mutex<Vec<u32>>>,
    /// How many are in flight, and the most that have been.
    in_flight: Arc<(AtomicUsize, AtomicUsize)>,
    limit: Option<usize>,
    /// From now on it takes `REFUSED_LATE`.
    has_relented: Arc<AtomicBool>,
}

struct InFlight(Arc<(AtomicUsize, AtomicUsize)>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

impl Connector for Broker {
    type Connection = Connection;

    async fn connect(&self, target: Target) -> Result<Connection, ConnectError> {
        self.fake.connect(target).await
    }

    async fn closed(&self, connection: &Connection) {
        self.fake.closed(connection).await;
    }
}

impl Publisher for Broker {
    async fn publish(&self, connection: &Connection, message: &[u8]) -> Result<Confirmation, Fault> {
        let number: u32 = str::from_utf8(message)
            .unwrap()
            .trim()
            .parse()
            .map_err(|_| Fault::Failed("not a number".into()))?;
        self.in_flight
            .1
            .fetch_max(self.in_flight.0.fetch_add(1, Relaxed) + 1, Relaxed);
        let is_closed = connection.is_closed.clone();
        let in_flight = InFlight(self.in_flight.clone());
        if !*is_closed.borrow() {
            self.received.lock().push(number);
        }
        let is_refused = number == REFUSED_LATE && !self.has_relented.load(Relaxed);
        Ok(Box::pin(async move {
            sleep(Duration::from_millis(10)).await;
            drop(in_flight);
            if is_refused {
                return Err(Fault::Failed("refused".into()));
            }
            if *is_closed.borrow() {
                Err(Fault::Broken("closed".into()))
            } else {
                Ok(())
            }
        }))
    }

    fn max_in_flight(&self, _: &Connection) -> Option<usize> {
        self.limit
    }
}

impl Broker {
    fn pool(&self, is_up: bool) -> Pool<Self> {
        self.fake.0.lock().down = if is_up { [].into() } else { [1].into() };
        Pool::builder(self.clone()).servers(["127.0.0.1:1"]).build().unwrap()
    }

    fn offline(&self) -> OutboxBuilder<Self> {
        Outbox::builder(self.pool(false)).before_first_connect(true)
    }
}

fn contents(outbox: &Outbox<Broker>) -> Vec<Bytes> {
    (0..outbox.len()).filter_map(|index| outbox.get(index)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_drains_in_order_within_the_window_while_sends_go_on_and_connections_break() {
    let broker = Broker::default();
    let outbox = broker.offline().window(8).await.unwrap();
    (0..5000).for_each(|number| drop(outbox.send(number.to_string()).unwrap()));
    assert_eq!(outbox.send("5000"), Err(Error::Full));
    for number in 5000..6000 {
        if number % 300 == 0 {
            broker.fake.kill(1);
        }
        broker.fake.0.lock().down.clear();
        while outbox.send(number.to_string()).is_err() {
            sleep(Duration::from_millis(1)).await;
        }
    }
    outbox.drained().await.unwrap();

    let received = broker.received.lock().clone();
    let mut next = 0;
    for number in &received {
        assert!(*number <= next, "{number} came before {next}");
        next = next.max(number + 1);
    }
    assert!(
        next == 6000 && (6001..=6000 + 3 * 8).contains(&received.len()),
        "{}",
        received.len()
    );
    assert_eq!(broker.in_flight.1.load(Relaxed), 8);
}

#[tokio::test(start_paused = true)]
async fn it_buffers_after_a_disconnect_but_before_the_first_connect_only_if_asked() {
    let broker = Broker::default();
    let pool = broker.pool(true);
    let outbox = Outbox::builder(broker.pool(false)).await.unwrap();
    assert!(matches!(outbox.send("1"), Err(Error::Unavailable(why)) if why.ends_with("127.0.0.1:1: refused")));

    broker.fake.0.lock().down.clear();
    let outbox = Outbox::builder(pool.clone()).await.unwrap();
    pool.connected().await.unwrap();
    pool.disconnect();
    outbox.send("1").unwrap();
    sleep(99 * SECOND).await;
    assert_eq!(outbox.len(), 1);
    pool.reconnect_now();
    outbox.drained().await.unwrap();
    pool.disconnect();
    outbox.send("2").unwrap();
    pool.close().await;
    assert_eq!(
        (outbox.send("3"), outbox.drained().await),
        (Err(Error::Closed), Err(Error::Closed))
    );
}

#[tokio::test(start_paused = true)]
async fn at_a_limit_it_can_drop_the_oldest_and_says_which() {
    let outbox = Broker::default()
        .offline()
        .max_messages(3)
        .max_bytes(6)
        .when_full(WhenFull::DropOldest)
        .await
        .unwrap();
    let dropped = ["1", "2", "3", "4", "55555"].map(|message| outbox.send(message).unwrap().dropped.concat());
    assert_eq!(dropped, ["", "", "", "1", "23"].map(|text| text.as_bytes().to_vec()));
    assert!(matches!(outbox.send("7777777"), Err(Error::Invalid(_))));
    assert_eq!(contents(&outbox), ["4", "55555"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_the_server_refuses_holds_the_rest_up_until_it_is_removed() {
    let broker = Broker::default();
    let outbox = Outbox::builder(broker.pool(true))
        .before_first_connect(true)
        .await
        .unwrap();
    ["1", "poison", "2"]
        .into_iter()
        .for_each(|message| drop(outbox.send(message).unwrap()));
    sleep(99 * SECOND).await;
    assert_eq!(
        (contents(&outbox), outbox.last_error().unwrap().to_string()),
        (vec!["poison".into(), "2".into()], "not a number".into())
    );
    assert_eq!(
        (outbox.remove(9), outbox.remove(0)),
        (Ok(None), Ok(Some("poison".into())))
    );
    outbox.drained().await.unwrap();
    assert_eq!(
        (broker.received.lock().clone(), outbox.last_error()),
        (vec![1, 2], None)
    );
}

#[test]
fn a_torn_tail_loses_only_itself_and_any_other_damage_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("outbox");
    let (mut journal, _) = Journal::open(&path).unwrap();
    assert!(matches!(Journal::open(&path), Err(Error::File(why)) if why.contains("has it open")));
    let mut states = vec![(fs::read(&path).unwrap().len(), vec![])];
    for (added, removed, state) in [
        (Some((0, &b"a"[..])), vec![], vec![0]),
        (Some((1, b"bb")), vec![], vec![0, 1]),
        (None, vec![0], vec![1]),
        (Some((2, b"c")), vec![], vec![1, 2]),
    ] {
        journal.write(added, &removed).unwrap();
        states.push((fs::read(&path).unwrap().len(), state));
    }
    drop(journal);
    let whole = fs::read(&path).unwrap();
    let open = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Journal::open(&path).map(|(_, messages)| messages.into_keys().collect::<Vec<_>>())
    };
    for length in states[0].0..=whole.len() {
        let expected = &states.iter().rfind(|(end, _)| *end <= length).unwrap().1;
        assert_eq!(&open(&whole[..length]).unwrap(), expected);
        assert_eq!(&open(&[&whole[..length], &[0; 99]].concat()).unwrap(), expected);
    }
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 2;
        assert!(
            matches!(open(&damaged), Err(Error::File(_))) && fs::read(&path).unwrap() == damaged,
            "at byte {at}"
        );
    }
}

#[tokio::test]
async fn a_foreign_file_is_refused_and_an_own_one_stays_small() {
    let broker = Broker::default();
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("outbox");
    fs::write(&path, "my notes").unwrap();
    assert!(matches!(broker.offline().file(&path).await, Err(Error::File(why)) if why.contains("not an outbox")));
    assert_eq!(
        (dir.path().read_dir().unwrap().count(), fs::read(&path).unwrap()),
        (1, "my notes".into())
    );

    fs::remove_file(&path).unwrap();
    let outbox = broker
        .offline()
        .file(&path)
        .max_messages(2)
        .when_full(WhenFull::DropOldest)
        .await
        .unwrap();
    (0..500).for_each(|number| drop(outbox.send(format!("{number:10000}")).unwrap()));
    outbox.sync().await.unwrap();
    assert!(fs::metadata(&path).unwrap().len() < 1_100_000);
    fs::copy(&path, dir.path().join("copy")).unwrap();
    Outbox::builder(broker.pool(true))
        .file(dir.path().join("copy"))
        .await
        .unwrap()
        .drained()
        .await
        .unwrap();
    assert_eq!(broker.received.lock()[..2], [498, 499]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_in_the_confirmation_does_not_repeat_the_messages_behind_it() {
    let broker = Broker::default();
    let outbox = Outbox::builder(broker.pool(true))
        .before_first_connect(true)
        .await
        .unwrap();
    [REFUSED_LATE, 2]
        .into_iter()
        .for_each(|number| drop(outbox.send(number.to_string()).unwrap()));
    sleep(99 * SECOND).await;
    assert_eq!(broker.received.lock().iter().filter(|number| **number == 2).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_its_message_and_after_its_removal_each_of_the_rest_arrives_once_and_at_once() {
    for refused in ["poison".to_owned(), REFUSED_LATE.to_string()] {
        let broker = Broker::default();
        let outbox = Outbox::builder(broker.pool(true)).await.unwrap();
        let id = outbox.send(refused.clone()).unwrap().id;
        (0..20).for_each(|number| drop(outbox.send(number.to_string()).unwrap()));
        sleep(99 * SECOND).await;
        let refusal = outbox.refusal().unwrap();
        let started = Instant::now();
        assert_eq!((refusal.id, &refusal.message), (id, &refused.into()));
        assert_eq!(outbox.remove_by_id(id), Ok(Some(refusal.message)));
        assert_eq!(
            (outbox.refusal(), outbox.last_error(), outbox.remove_by_id(id)),
            (None, None, Ok(None))
        );
        outbox.drained().await.unwrap();
        assert!(started.elapsed() < SECOND / 10);
        broker.received.lock().retain(|number| *number != REFUSED_LATE);
        assert_eq!(*broker.received.lock(), Vec::from_iter(0..20));
    }
}

#[tokio::test(start_paused = true)]
async fn messages_that_overtook_a_refused_one_follow_it_if_it_is_taken_after_all() {
    let broker = Broker::default();
    let outbox = Outbox::builder(broker.pool(true)).await.unwrap();
    [REFUSED_LATE, 1, 2]
        .into_iter()
        .for_each(|number| drop(outbox.send(number.to_string()).unwrap()));
    sleep(SECOND).await;
    broker.has_relented.store(true, Relaxed);
    outbox.drained().await.unwrap();
    assert!(broker.received.lock().ends_with(&[REFUSED_LATE, 1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_is_no_refusal_and_a_refusal_ends_when_its_message_is_dropped() {
    let broker = Broker::default();
    let outbox = Outbox::builder(broker.pool(true))
        .max_messages(1)
        .when_full(WhenFull::DropOldest)
        .await
        .unwrap();
    outbox.send("poison").unwrap();
    sleep(SECOND).await;
    outbox.send("1").unwrap();
    assert_eq!(outbox.last_error(), None);
    sleep(Duration::from_millis(5)).await;
    broker.fake.kill(1);
    sleep(SECOND).await;
    assert_eq!(
        (outbox.last_error(), outbox.refusal()),
        (Some(Error::Unavailable("127.0.0.1:1: refused".into())), None)
    );
}

#[tokio::test(start_paused = true)]
async fn the_window_is_small_unless_the_server_is_known_to_allow_more() {
    let cases = [
        (None, None, 10),
        (None, Some(3), 3),
        (None, Some(999), 64),
        (Some(50), Some(20), 20),
        (None, Some(0), 1),
    ];
    for (window, limit, expected) in cases {
        let broker = Broker {
            limit,
            ..Broker::default()
        };
        let builder = Outbox::builder(broker.pool(true));
        let outbox = if let Some(window) = window {
            builder.window(window)
        } else {
            builder
        }
        .await
        .unwrap();
        (0..100).for_each(|number| drop(outbox.send(number.to_string()).unwrap()));
        outbox.drained().await.unwrap();
        assert_eq!(broker.in_flight.1.load(Relaxed), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn opening_waits_for_a_healthy_server_behind_a_dead_one() {
    let broker = Broker::default();
    broker.fake.0.lock().hanging.insert(1);
    let pool = Pool::builder(broker)
        .servers(["127.0.0.1:1", "127.0.0.1:2"])
        .selector(crate::pool::InOrder::default());
    let outbox = Outbox::builder(pool.build().unwrap()).await.unwrap();
    assert!(outbox.send("1").is_ok());
}

#[tokio::test]
async fn a_link_stays_a_link_shares_the_lock_and_the_file_opens_again_straight_after_a_drop() {
    let broker = Broker::default();
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join("link");
    let target = dir.path().join("target");
    std::os::unix::fs::symlink(&target, &link).unwrap();
    let outbox = broker.offline().file(&link).await.unwrap();
    outbox.send("1").unwrap();
    assert!(link.is_symlink() && Journal::open(&target).is_err());
    drop(outbox);
    assert_eq!(Vec::from_iter(Journal::open(&target).unwrap().1.into_values()), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn outboxes_on_one_pool_stay_within_the_servers_limit_together() {
    for (limit, expected) in [(None, 9), (Some(20), 18)] {
        let broker = Broker {
            limit,
            ..Broker::default()
        };
        let pool = broker.pool(true);
        let mut outboxes = Vec::new();
        for _ in 0..3 {
            outboxes.push(Outbox::builder(pool.clone()).await.unwrap());
        }
        for outbox in &outboxes {
            (0..100).for_each(|number| drop(outbox.send(number.to_string()).unwrap()));
        }
        for outbox in &outboxes {
            outbox.drained().await.unwrap();
        }
        assert_eq!(broker.in_flight.1.load(Relaxed), expected);
    }
}
