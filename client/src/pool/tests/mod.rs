//! The pool over a pretend protocol, with fake time.

mod silence;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::*;
use crate::{Address, Backoff, Error, servers::Roster};

const SECOND: Duration = Duration::from_secs(1);

/// Servers are known by their ports.
#[derive(Default)]
pub(crate) struct World {
    pub(crate) down: BTreeSet<u16>,
    pub(crate) hanging: BTreeSet<u16>,
    wrong_password: BTreeSet<u16>,
    closing_at_once: BTreeSet<u16>,
    attempts: Vec<(u16, Instant)>,
    open: Vec<(u16, watch::Sender<bool>)>,
    advertiser: Option<Advertiser>,
    events: Vec<Event>,
}

#[derive(Clone, Default)]
pub(crate) struct Fake(pub(crate) Arc<Mutex<World>>);

pub(crate) struct Connection {
    pub(crate) port: u16,
    pub(crate) is_closed: watch::Receiver<bool>,
    is_ready: AtomicU32,
}

impl Connector for Fake {
    type Connection = Connection;

    async fn connect(&self, target: Target) -> Result<Connection, ConnectError> {
        let port = target.socket.port();
        self.0.lock().attempts.push((port, Instant::now()));
        if self.0.lock().hanging.contains(&port) {
            std::future::pending::<()>().await;
        }
        let mut world = self.0.lock();
        if world.down.contains(&port) {
            return Err(ConnectError::new("refused"));
        }
        let (close, is_closed) = watch::channel(world.closing_at_once.contains(&port));
        world.open.push((port, close));
        world.advertiser = Some(target.advertiser);
        Ok(Connection {
            port,
            is_closed,
            is_ready: AtomicU32::new(0),
        })
    }

    async fn on_connect(&self, connection: &Connection) -> Result<(), ConnectError> {
        sleep(Duration::from_millis(1)).await;
        connection.is_ready.store(1, Relaxed);
        if self.0.lock().wrong_password.contains(&connection.port) {
            Err(ConnectError::fatal("wrong password"))
        } else {
            Ok(())
        }
    }

    async fn closed(&self, connection: &Connection) {
        let _ = connection.is_closed.clone().wait_for(|is_closed| *is_closed).await;
    }
}

fn servers(ports: &[u16]) -> Vec<Server> {
    ports
        .iter()
        .map(|port| Server {
            priority: port / 10,
            ..format!("127.0.0.1:{port}").parse().unwrap()
        })
        .collect()
}

impl Fake {
    pub(crate) fn pool(&self, ports: &[u16]) -> PoolBuilder<Self> {
        let world = self.0.clone();
        Pool::builder(self.clone())
            .servers(servers(ports))
            .selector(InOrder::default())
            .on_event(move |event| world.lock().events.push(event.clone()))
    }

    pub(crate) fn kill(&self, port: u16) {
        let mut world = self.0.lock();
        world.down.insert(port);
        world
            .open
            .iter()
            .filter(|(to, _)| *to == port)
            .for_each(|(_, close)| _ = close.send(true));
    }

    /// The ports of the connections that have not been dropped.
    pub(crate) fn open(&self) -> Vec<u16> {
        let mut ports: Vec<u16> = self
            .0
            .lock()
            .open
            .iter()
            .filter(|(_, close)| !close.is_closed())
            .map(|(port, _)| *port)
            .collect();
        ports.sort_unstable();
        ports
    }

    fn tried(&self) -> Vec<u16> {
        self.0.lock().attempts.iter().map(|(port, _)| *port).collect()
    }

    fn gaps(&self) -> Vec<Duration> {
        self.0
            .lock()
            .attempts
            .windows(2)
            .map(|pair| pair[1].1 - pair[0].1)
            .collect()
    }

    fn down(ports: &[u16]) -> Self {
        let fake = Self::default();
        fake.0.lock().down.extend(ports);
        fake
    }
}

async fn port(pool: &Pool<Fake>) -> Result<u16, Error> {
    pool.call(|connection| async move { Ok(connection.port * connection.is_ready.load(Relaxed) as u16) })
        .await
}

#[tokio::test(start_paused = true)]
async fn listeners_hear_everything_and_a_timer_drives_the_repair() {
    let fake = Fake::down(&[1]);
    let pool = fake.pool(&[1, 2]).backoff(Backoff::PATIENT).build().unwrap();
    assert_eq!(
        (pool.state(), port(&pool).await, pool.state()),
        (State::NeverConnected, Ok(2), State::Connected)
    );
    sleep(5 * SECOND).await;
    fake.kill(2);
    sleep(900 * SECOND).await;
    assert_eq!(pool.state(), State::Connecting);
    fake.0.lock().down.clear();
    sleep(120 * SECOND).await;

    let gaps = fake.gaps();
    let events = fake.0.lock().events.clone();
    assert!(matches!(
        events[..3],
        [
            Event::AttemptFailed { .. },
            Event::Connected { reconnect: false, .. },
            Event::Lost { .. }
        ]
    ));
    assert!(matches!(events.last(), Some(Event::Connected { reconnect: true, .. })));
    assert_eq!((gaps[0], gaps[2]), (Duration::ZERO, Duration::ZERO));
    assert!(
        (SECOND / 2..=SECOND).contains(&gaps[3]) && gaps.iter().all(|gap| *gap <= 120 * SECOND) && gaps.len() < 25,
        "{gaps:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn replacing_the_list_keeps_what_survives_and_lets_calls_on_the_rest_finish() {
    let fake = Fake::down(&[1]);
    let pool = fake.pool(&[1, 2]).build().unwrap();
    pool.connected().await.unwrap();
    pool.set_servers(servers(&[3, 2, 1])).unwrap();
    for bad in [vec![], vec!["127.0.0.1:4", "nonsense"]] {
        assert!(matches!(pool.set_servers(bad), Err(Error::Invalid(_))));
    }
    sleep(SECOND).await;
    assert_eq!(
        (
            fake.tried(),
            pool.servers().iter().map(|known| known.failures).collect::<Vec<_>>()
        ),
        (vec![1, 2], vec![0, 0, 1])
    );

    let slow = pool.call(|connection| async move {
        sleep(2 * SECOND).await;
        Ok(connection.port)
    });
    let (answer, ()) = tokio::join!(slow, async {
        sleep(SECOND).await;
        pool.set_servers(servers(&[3])).unwrap();
        assert_eq!((port(&pool).await, fake.open()), (Ok(3), vec![2, 3]));
    });
    assert_eq!((answer, fake.open()), (Ok(2), vec![3]));
}

#[tokio::test(start_paused = true)]
async fn advertised_servers_merge_in_and_are_pruned_unless_that_is_off() {
    for discover in [true, false] {
        let fake = Fake::default();
        let pool = fake.pool(&[1, 2]).discover(discover).build().unwrap();
        pool.connected().await.unwrap();
        let after = |ports: &[u16]| {
            let advertiser = fake.0.lock().advertiser.clone().unwrap();
            advertiser.advertise(servers(ports).into_iter().map(|server| server.address));
            pool.servers()
                .iter()
                .map(|known| (known.server.address.port(), known.origin == Origin::Discovered))
                .collect::<Vec<_>>()
        };
        assert_eq!(after(&[2, 3, 4]).len(), if discover { 4 } else { 2 });
        assert_eq!(
            after(&[4]),
            [(1, false), (2, false), (4, true)][..if discover { 3 } else { 2 }]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_says_why_the_source_gave_no_servers() {
    let fail = |sink: source::Sink| {
        sink(Err(Error::Invalid("the token may not read it".into())));
        futures_util::FutureExt::boxed(std::future::pending())
    };
    let pool = Pool::builder(Fake::default())
        .follow(Source(Ok(Box::new(fail))))
        .build()
        .unwrap();
    assert_eq!(
        port(&pool).await,
        Err(Error::Unavailable(
            "the pool has no servers: the token may not read it".into()
        ))
    );
}

#[tokio::test(start_paused = true)]
async fn each_address_of_a_name_is_tried() {
    let fake = Fake::down(&[1]);
    fake.0.lock().hanging.insert(2);
    let resolve =
        |address: Address| async move { Ok((1..=address.port()).map(|port| ([127, 0, 0, 1], port).into()).collect()) };
    let pool = Pool::builder(fake.clone())
        .servers(["db.example:3"])
        .resolver(resolve)
        .build()
        .unwrap();
    assert_eq!((port(&pool).await, fake.tried()), (Ok(3), vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_selector_sees_all_sets_the_delay_and_is_overruled_outside_the_pool() {
    struct Own(Arc<Mutex<Vec<String>>>);
    impl Selector for Own {
        fn pick(&mut self, candidates: &[Candidate]) -> Pick {
            let Candidate {
                failures,
                last_error,
                round_trip,
                ..
            } = &candidates[0];
            self.0.lock().push(format!(
                "{failures} {:?} {}",
                last_error.as_ref().map(ToString::to_string),
                round_trip.is_some()
            ));
            if *failures == 0 {
                Pick::from(&candidates[0]).after(7 * SECOND)
            } else {
                Pick::new("elsewhere:1".parse().unwrap())
            }
        }
        fn succeeded(&mut self, _: &Address) {
            self.0.lock().push("succeeded".into());
        }
        fn failed(&mut self, _: &Address, _: &ConnectError) {
            self.0.lock().push("failed".into());
        }
    }
    let fake = Fake::down(&[1]);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let started = Instant::now();
    let revive = fake.clone();
    let pool = fake
        .pool(&[1])
        .selector(Own(heard.clone()))
        .on_event(move |_| revive.0.lock().down.clear())
        .build()
        .unwrap();
    pool.connected().await.unwrap();
    sleep(2 * SECOND).await;
    fake.kill(1);
    sleep(SECOND).await;
    assert_eq!(
        *heard.lock(),
        [
            "0 None false",
            "failed",
            "1 Some(\"refused\") false",
            "succeeded",
            "0 None true"
        ]
    );
    assert_eq!(fake.0.lock().attempts[0].1 - started, 7 * SECOND);
    assert!(matches!(fake.0.lock().events[1], Event::BadPick { .. }));
}

#[tokio::test(start_paused = true)]
async fn clients_that_lose_their_server_spread_over_the_rest_and_try_it_last() {
    let mut first_choices = BTreeSet::new();
    for seed in 0..32 {
        let fake = Fake::default();
        let pool = fake
            .pool(&[1])
            .selector(Shuffled(fastrand::Rng::with_seed(seed)))
            .build()
            .unwrap();
        pool.connected().await.unwrap();
        pool.set_servers(servers(&[1, 2, 3, 4])).unwrap();
        (1..=4).for_each(|port| fake.kill(port));
        sleep(SECOND).await;
        assert_eq!(fake.tried()[4], 1, "{:?}", fake.tried());
        first_choices.insert(fake.tried()[1]);
    }
    assert_eq!(first_choices, [2, 3, 4].into());
}

#[test]
fn weighted_goes_by_priority_and_then_by_weight() {
    let mut roster = Roster::default();
    roster.replace(
        servers(&[1, 2, 3, 11])
            .into_iter()
            .zip([1, 3, 0, 100])
            .map(|(server, weight)| Server { weight, ..server })
            .collect(),
    );
    let mut selector = Weighted(fastrand::Rng::with_seed(1));
    let threes = (0..4000)
        .filter(|_| selector.pick(&roster.candidates(|_| true)).address.port() == 2)
        .count();
    assert!((2850..3150).contains(&threes), "{threes}");
    let order = [(); 4].map(|()| {
        let address = selector.pick(&roster.candidates(|_| true)).address;
        roster.failed(&address, None);
        address.port()
    });
    assert_eq!(order[2..], [3, 11]);
}

#[tokio::test(start_paused = true)]
async fn the_switch_to_the_backup_resets_the_backoff_but_two_dead_groups_do_not_spin() {
    let fake = Fake::down(&[1, 2, 11]);
    let _pool = fake
        .pool(&[11, 1, 2])
        .selector(PrimaryThenBackup::after(2))
        .backoff(Backoff::PATIENT)
        .build()
        .unwrap();
    sleep(3600 * SECOND).await;
    let tried = fake.tried();
    let gaps = fake.gaps();
    assert_eq!(
        (tried[0] + tried[1], tried[2] + tried[3], &tried[4..6], tried[6] < 10),
        (3, 3, &[11, 11][..], true)
    );
    assert!(
        gaps[2] >= SECOND && gaps[3].is_zero() && gaps[15..].iter().all(|gap| *gap >= 60 * SECOND),
        "{gaps:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn it_gives_up_by_attempts_or_by_time_until_told_to_reconnect() {
    for (retry, attempts) in [(Retry::Attempts(3), 3..=3), (Retry::For(10 * SECOND), 5..=6)] {
        let fake = Fake::down(&[1]);
        let pool = fake.pool(&[1]).retry(retry).backoff(Backoff::PATIENT).build().unwrap();
        assert!(matches!(pool.connected().await, Err(Error::Unavailable(why)) if why.contains("refused")));
        sleep(999 * SECOND).await;
        assert!(attempts.contains(&fake.tried().len()), "{:?}", fake.gaps());
        assert_eq!(
            (pool.state(), fake.0.lock().events.last()),
            (State::Disconnected, Some(&Event::GaveUp))
        );
        fake.0.lock().down.clear();
        pool.reconnect_now();
        assert_eq!(port(&pool).await, Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_tried_once_and_leaks_nothing() {
    let fake = Fake::default();
    fake.0.lock().wrong_password.extend([1, 2]);
    let pool = fake.pool(&[1, 2]).build().unwrap();
    sleep(999 * SECOND).await;
    assert_eq!(
        (fake.tried(), fake.open(), pool.state()),
        (vec![1, 2], vec![], State::Disconnected)
    );
    pool.set_servers(servers(&[1, 2, 3])).unwrap();
    assert_eq!((port(&pool).await, fake.tried()), (Ok(3), vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_closes_cleanly_starts_a_repair_and_no_spinning() {
    for per_server in [1, 4] {
        let fake = Fake::default();
        fake.0.lock().closing_at_once.insert(1);
        let _pool = fake.pool(&[1]).connections(per_server).build().unwrap();
        sleep(60 * SECOND).await;
        assert!(
            (20..80).contains(&fake.tried().len()) && fake.open().len() <= 1,
            "{}",
            fake.tried().len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_callers_on_a_broken_connection_cause_one_repair() {
    let fake = Fake::default();
    let pool = fake.pool(&[1, 2]).build().unwrap();
    let call = || {
        pool.call(|connection| async move {
            sleep(SECOND).await;
            if connection.port == 1 {
                Err(Fault::NotSent("gone".into()))
            } else {
                Ok(())
            }
        })
    };
    assert!(
        join_all((0..100).map(|_| call().into_future()))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!((fake.tried(), fake.open()), (vec![1, 2], vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_hundred_callers_on_a_dead_pool_add_no_attempts() {
    let fake = Fake::down(&[1, 2]);
    let pool = fake.pool(&[1, 2]).build().unwrap();
    assert!(join_all((0..100).map(|_| port(&pool))).await.iter().all(Result::is_err));
    assert!(
        (2..25).contains(&fake.tried().len()) && fake.open().is_empty(),
        "{:?}",
        fake.gaps()
    );
}

#[tokio::test(start_paused = true)]
async fn a_removed_server_is_replaced_at_once_although_a_dead_one_has_built_up_a_backoff() {
    let fake = Fake::down(&[2]);
    let pool = fake
        .pool(&[1, 2])
        .max_servers(2)
        .backoff(Backoff::PATIENT)
        .build()
        .unwrap();
    sleep(3600 * SECOND).await;
    pool.set_servers(servers(&[3, 2])).unwrap();
    sleep(5 * SECOND).await;
    assert_eq!(fake.open(), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_database_pool_holds_m_to_each_of_n_and_serves_while_any_lives() {
    let fake = Fake::default();
    let pool = fake.pool(&[1, 2, 3]).connections(2).max_servers(2).build().unwrap();
    sleep(2 * SECOND).await;
    assert_eq!(fake.open(), [1, 1, 2, 2]);
    assert_eq!(
        join_all((0..4).map(|_| port(&pool)))
            .await
            .into_iter()
            .flatten()
            .sum::<u16>(),
        6
    );
    fake.kill(1);
    sleep(2 * SECOND).await;
    assert_eq!(fake.open(), [2, 2, 3, 3]);
    fake.kill(2);
    sleep(2 * SECOND).await;
    assert_eq!((port(&pool).await, pool.state()), (Ok(3), State::Connected));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_have_been_sent_is_repeated_only_if_it_is_idempotent() {
    let fake = Fake::default();
    let pool = fake.pool(&[1]).build().unwrap();
    let runs = AtomicU32::new(0);
    let failing = |fault: Fault| {
        let runs = &runs;
        pool.call(move |_| {
            std::future::ready(if runs.fetch_add(1, Relaxed) < 3 {
                Err(fault.clone())
            } else {
                Ok(())
            })
        })
    };
    let outcome = |result: Result<(), Error>| (result.map_err(|error| error.may_have_applied()), runs.swap(0, Relaxed));
    let broken = || Fault::Broken("reset".into());
    let not_sent = || Fault::NotSent("closed".into());
    assert_eq!(outcome(failing(broken()).await), (Err(true), 1));
    assert_eq!(outcome(failing(broken()).idempotent().await), (Ok(()), 4));
    assert_eq!(outcome(failing(not_sent()).best_effort().await), (Err(false), 1));
    assert_eq!(
        outcome(failing(broken()).idempotent().attempts(2).await),
        (Err(true), 2)
    );
    assert_eq!(outcome(failing(not_sent()).await), (Ok(()), 4));
    assert_eq!(outcome(failing(Fault::NotReady("loading".into())).await), (Ok(()), 4));
    assert_eq!(
        failing(Fault::Failed("no".into())).idempotent().await,
        Err(Error::Failed("no".into()))
    );

    fake.kill(1);
    sleep(SECOND).await;
    let started = Instant::now();
    assert!(
        matches!(
            failing(not_sent()).timeout(3 * SECOND).await,
            Err(Error::Unavailable(_))
        ) && started.elapsed() == 3 * SECOND
    );
}

#[tokio::test(start_paused = true)]
async fn shrinking_mid_connect_and_forcing_many_reconnects_leaves_one_connection() {
    let fake = Fake::default();
    fake.0.lock().hanging.insert(1);
    let pool = fake.pool(&[1, 2, 3]).build().unwrap();
    sleep(SECOND).await;
    pool.set_servers(servers(&[2, 3, 4])).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        match rng.u8(..4) {
            0 => pool.reconnect_now(),
            1 => pool.reconnect_to(format!("127.0.0.1:{}", rng.u16(2..=4))).unwrap(),
            2 => pool.disconnect(),
            _ => sleep(Duration::from_micros(rng.u64(..3000))).await,
        }
    }
    (0..10).for_each(|_| pool.reconnect_to("127.0.0.1:4").unwrap());
    sleep(SECOND).await;
    assert_eq!(fake.open(), [4]);

    fake.kill(3);
    pool.reconnect_to("127.0.0.1:3").unwrap();
    assert!(port(&pool).await.is_ok_and(|port| port != 3) && pool.reconnect_to("127.0.0.1:9").is_err());
}

#[tokio::test(start_paused = true)]
async fn reconnect_now_cuts_a_wait_short_and_disconnect_or_close_ends_it() {
    let fake = Fake::down(&[1]);
    let pool = fake.pool(&[1]).backoff(Backoff::PATIENT).build().unwrap();
    sleep(500 * SECOND).await;
    let before = fake.tried().len();
    pool.reconnect_now();
    sleep(SECOND / 4).await;
    assert_eq!(fake.tried().len(), before + 2);

    pool.disconnect();
    sleep(500 * SECOND).await;
    assert_eq!((fake.tried().len(), pool.state()), (before + 2, State::Disconnected));
    pool.reconnect_now();
    sleep(SECOND / 4).await;
    pool.close().await;
    pool.reconnect_now();
    sleep(500 * SECOND).await;
    assert_eq!(
        (fake.tried().len(), port(&pool).await),
        (before + 4, Err(Error::Closed))
    );
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_calls_in_flight_and_leaves_no_task() {
    let fake = Fake::default();
    let pool = fake.pool(&[1]).build().unwrap();
    let slow = pool.call(|connection| async move {
        sleep(3 * SECOND).await;
        Ok(connection.port)
    });
    let close = async {
        sleep(SECOND).await;
        pool.close().await;
        (fake.open(), pool.state())
    };
    let meanwhile = async {
        sleep(2 * SECOND).await;
        pool.state()
    };
    assert_eq!(
        tokio::join!(slow, close, meanwhile),
        (Ok(1), (vec![], State::Disconnected), State::Disconnecting)
    );
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_accepts_and_closes_is_left_for_the_backup() {
    let fake = Fake::default();
    fake.0.lock().closing_at_once.insert(1);
    let _pool = fake
        .pool(&[1, 11])
        .selector(PrimaryThenBackup::after(2))
        .build()
        .unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(fake.tried(), [1, 1, 11]);
}

#[tokio::test(start_paused = true)]
async fn a_removed_server_is_left_at_once_although_it_once_flapped_and_advertises_itself() {
    let fake = Fake::default();
    fake.0.lock().closing_at_once.insert(1);
    let pool = fake.pool(&[1]).backoff(Backoff::PATIENT).build().unwrap();
    sleep(600 * SECOND).await;
    fake.0.lock().closing_at_once.clear();
    sleep(600 * SECOND).await;
    let advertiser = fake.0.lock().advertiser.clone().unwrap();
    advertiser.advertise(servers(&[1, 2]).into_iter().map(|server| server.address));
    pool.set_servers(["127.0.0.1:3".to_owned()]).unwrap();
    assert_eq!((port(&pool).await, pool.servers().len()), (Ok(3), 1));
}
