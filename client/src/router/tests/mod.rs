//! The router over a pretend storage, with fake time. Replicaset `rsN` has the instances on ports
//! 10N + 1 (east), 10N + 2 (west) and 10N + 3 (north), each named by its port.

mod failover;
mod silence;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use waypost_api::{AlertCode, Cluster, Cursor, Epoch, InstanceRole};

use super::{state::ClusterState, *};
use crate::{
    Error,
    pool::{ConnectError, Connector, Fault, Target},
};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct World {
    masters: BTreeSet<u16>,
    down: BTreeSet<u16>,
    frozen: BTreeSet<u16>,
    refusing_reads: BTreeSet<u16>,
    /// The replicaset of each bucket.
    owners: BTreeMap<u32, u16>,
    /// The fault that an instance gives when it refuses a call, in place of the correct one.
    lies: HashMap<u16, Fault>,
    peers: HashMap<u16, Vec<u16>>,
    wrong_password: bool,
    /// How long it takes to connect.
    handshake: Duration,
    /// How long an answer about buckets is on its way.
    buckets_delay: Duration,
    connects: usize,
    calls: usize,
}

#[derive(Clone, Default)]
struct Fake(Arc<Mutex<World>>);

fn address(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

impl Fake {
    /// Bucket N is in `rsN`, whose first instance is its master.
    fn new(replicasets: u16) -> Self {
        let world = World {
            masters: (1..=replicasets).map(|rs| 10 * rs + 1).collect(),
            owners: (1..=replicasets).map(|rs| (rs.into(), rs)).collect(),
            ..World::default()
        };
        Self(Arc::new(Mutex::new(world)))
    }

    async fn reach(&self, port: u16) -> Result<(), Fault> {
        sleep(Duration::from_millis(1)).await;
        if self.0.lock().frozen.contains(&port) {
            std::future::pending::<()>().await;
        }
        if self.0.lock().down.contains(&port) {
            Err(Fault::Broken("reset".into()))
        } else {
            Ok(())
        }
    }

    async fn serve(&self, port: u16, bucket: u32, mode: Mode) -> Result<u16, Fault> {
        self.reach(port).await?;
        let mut world = self.0.lock();
        world.calls += 1;
        let fault = match world.owners.get(&bucket) {
            owner if owner != Some(&(port / 10)) => Fault::WrongBucket {
                bucket: None,
                destination: owner.map(|rs| format!("rs{rs}")),
                cursor: None,
            },
            _ if mode == Mode::Write && !world.masters.contains(&port) => Fault::NotMaster {
                master: world
                    .masters
                    .iter()
                    .find(|master| *master / 10 == port / 10)
                    .map(|master| address(*master)),
                cursor: None,
            },
            _ if world.refusing_reads.contains(&port) => Fault::NotReady("loading".into()),
            _ => return Ok(port),
        };
        Err(world.lies.get(&port).cloned().unwrap_or(fault))
    }

    fn view(&self) -> Cluster {
        let world = self.0.lock();
        let replicaset = |rs: u16| {
            let instance = |(port, zone): (u16, &str)| {
                (
                    port.to_string(),
                    json!({"address": address(port), "zone": zone, "declared": true, "reporting": false}),
                )
            };
            let buckets: Vec<_> = world
                .owners
                .iter()
                .filter(|(_, owner)| **owner == rs)
                .map(|(bucket, _)| [bucket, bucket])
                .collect();
            let instances: serde_json::Map<_, _> =
                (10 * rs + 1..).zip(["east", "west", "north"]).map(instance).collect();
            let master = world
                .masters
                .iter()
                .find(|master| *master / 10 == rs)
                .map(u16::to_string);
            (
                format!("rs{rs}"),
                json!({"weight": 1, "master": master, "term": 0, "buckets": buckets, "instances": instances}),
            )
        };
        let replicasets: serde_json::Map<_, _> = world.masters.iter().map(|master| replicaset(master / 10)).collect();
        let zones = json!({"west": {"north": 1, "east": 5}});
        serde_json::from_value(
            json!({"name": "c", "bucket_count": 3000, "zones": zones, "replicasets": replicasets, "alerts": []}),
        )
        .unwrap()
    }

    /// Starts a router and lets it finish its first checks. It repeats them every `interval`
    /// seconds.
    async fn router(&self, interval: u32) -> Router<Self> {
        let router = Router::builder(self.clone())
            .zone("west")
            .check_interval(interval * SECOND)
            .view(self.view())
            .await
            .unwrap();
        sleep(SECOND / 5).await;
        router
    }

    async fn call(&self, router: &Router<Self>, bucket: u32, mode: Mode) -> Result<u16, Error> {
        router
            .call(bucket, mode, |port| self.serve(*port, bucket, mode))
            .idempotent()
            .await
    }
}

impl Connector for Fake {
    type Connection = u16;

    async fn connect(&self, target: Target) -> Result<u16, ConnectError> {
        let handshake = self.0.lock().handshake;
        if !handshake.is_zero() {
            sleep(handshake).await;
        }
        let mut world = self.0.lock();
        world.connects += 1;
        if world.wrong_password {
            Err(ConnectError::fatal("wrong password"))
        } else if world.down.contains(&target.socket.port()) {
            Err(ConnectError::new("refused"))
        } else {
            Ok(target.socket.port())
        }
    }
}

impl Storage for Fake {
    async fn status(&self, port: &u16) -> Result<InstanceStatus, Fault> {
        self.reach(*port).await?;
        let world = self.0.lock();
        let mut status = InstanceStatus::new(if world.masters.contains(port) {
            InstanceRole::Master
        } else {
            InstanceRole::Replica
        });
        status.name = Some(port.to_string());
        status.replicaset = Some(format!("rs{}", port / 10));
        status.peers = world
            .peers
            .get(port)
            .into_iter()
            .flatten()
            .map(|peer| address(*peer).parse().unwrap())
            .collect();
        Ok(status)
    }

    async fn buckets(&self, port: &u16, from: u32, limit: usize) -> Result<Vec<u32>, Fault> {
        self.reach(*port).await?;
        let held = self
            .0
            .lock()
            .owners
            .range(from..)
            .filter(|(_, owner)| **owner == port / 10)
            .map(|(bucket, _)| *bucket)
            .take(limit)
            .collect();
        let delay = self.0.lock().buckets_delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(held)
    }
}

const NEVER: u32 = 99_999;

#[tokio::test(start_paused = true)]
async fn each_mode_picks_its_instances_and_reads_fall_back_and_return() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    let picks = async |mode| {
        join_all((0..6).map(|_| fake.call(&router, 1, mode)))
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect::<BTreeSet<_>>()
    };
    for (mode, expected) in [
        (Mode::Write, &[11][..]),
        (Mode::Read, &[12]),
        (Mode::NearestReplica, &[12]),
        (Mode::BalancedRead, &[11, 12, 13]),
        (Mode::BalancedReplica, &[12, 13]),
    ] {
        assert_eq!(Vec::from_iter(picks(mode).await), expected, "{mode:?}");
    }
    fake.0.lock().down.insert(12);
    assert_eq!(picks(Mode::Read).await, [13].into());
    fake.0.lock().refusing_reads.insert(13);
    assert_eq!(picks(Mode::NearestReplica).await, [11].into());

    // The master dies, and the replicas stay in use.
    fake.0.lock().down = [11].into();
    fake.0.lock().refusing_reads.clear();
    sleep(5 * SECOND).await;
    assert_eq!(
        (picks(Mode::Read).await, picks(Mode::BalancedRead).await),
        ([12].into(), [12, 13].into())
    );
}

#[tokio::test(start_paused = true)]
async fn redirects_are_followed_at_once_and_the_old_view_does_not_undo_them() {
    let fake = Fake::new(2);
    let router = fake.router(NEVER).await;
    let mut old_view = fake.view();
    let started = Instant::now();
    fake.0.lock().masters = [11, 23].into();
    assert_eq!(fake.call(&router, 2, Mode::Write).await, Ok(23));
    fake.0.lock().owners.insert(1, 2);
    assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(23));
    assert!(started.elapsed() < Duration::from_millis(10));

    old_view
        .replicasets
        .values_mut()
        .for_each(|replicaset| replicaset.weight = 2.into());
    let connects = fake.0.lock().connects;
    router.set_view(old_view).unwrap();
    assert_eq!(router.route(1, Mode::Write).unwrap().unwrap().instance(), "23");
    assert_eq!(
        (fake.call(&router, 1, Mode::Write).await, fake.0.lock().connects),
        (Ok(23), connects)
    );
}

#[tokio::test(start_paused = true)]
async fn a_demoted_master_that_names_itself_is_ignored_and_a_cycle_ends_at_the_deadline() {
    let fake = Fake::new(2);
    let router = fake.router(NEVER).await;
    fake.0.lock().masters = [13, 21].into();
    fake.0.lock().lies.insert(
        11,
        Fault::NotMaster {
            master: Some("11".into()),
            cursor: None,
        },
    );
    assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(13));

    let to = |name: &str| Fault::wrong_bucket(Some(name), None);
    fake.0.lock().lies = [(13, to("rs2")), (21, to("rs1"))].into();
    fake.0.lock().owners.remove(&1);
    let started = Instant::now();
    assert!(matches!(
        fake.call(&router, 1, Mode::Write).await,
        Err(Error::Unavailable(_) | Error::OutcomeUnknown(_))
    ));
    assert!(started.elapsed() == 10 * SECOND && fake.0.lock().calls < 250);
}

#[tokio::test(start_paused = true)]
async fn two_hundred_masters_freeze_at_once_and_writes_resume_together() {
    let fake = Fake::new(200);
    let router = fake.router(2).await;
    let started = Instant::now();
    fake.0.lock().frozen = (1..=200).map(|rs| 10 * rs + 1).collect();
    fake.0.lock().masters.extend((1..=200).map(|rs| 10 * rs + 2));
    let answers = join_all((1..=200).map(|bucket| fake.call(&router, bucket, Mode::Write))).await;
    assert_eq!(answers, (1..=200).map(|rs| Ok(10 * rs + 2)).collect::<Vec<_>>());
    assert!(started.elapsed() < 3 * SECOND + SECOND / 10, "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_a_master_and_one_that_may_have_been_sent_is_not_repeated() {
    let fake = Fake::new(1);
    let router = fake.router(NEVER).await;
    let started = Instant::now();
    assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(11));
    fake.0.lock().down.insert(11);
    assert!(
        router
            .call(1, Mode::Write, |port| fake.serve(*port, 1, Mode::Write))
            .await
            .unwrap_err()
            .may_have_applied()
    );
    fake.0.lock().frozen.insert(12);
    let (answer, ()) = tokio::join!(fake.call(&router, 1, Mode::Write), async {
        sleep(3 * SECOND).await;
        fake.0.lock().masters = [13].into();
    });
    assert!(
        answer == Ok(13) && started.elapsed() < 3 * SECOND + SECOND / 4,
        "{:?}",
        started.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn two_masters_stop_writes_but_not_reads_and_a_demotion_is_found_without_any_write() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    fake.0.lock().masters.insert(13);
    sleep(2 * SECOND).await;
    assert_eq!(router.info().alerts[0].code, AlertCode::MultipleMasters);
    assert!(
        matches!(fake.call(&router, 1, Mode::Write).await, Err(Error::Unavailable(why)) if why == "rs1 has no master")
    );
    assert_eq!(fake.call(&router, 1, Mode::Read).await, Ok(12));
    fake.0.lock().masters.remove(&11);
    sleep(3 * SECOND).await;
    assert_eq!(
        (router.info().masters["rs1"].as_deref(), router.info().alerts),
        (Some("13"), vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn buckets_are_discovered_in_batches_and_an_unknown_one_is_asked_of_every_replicaset() {
    let fake = Fake::new(3);
    let view = fake.view();
    fake.0.lock().owners.extend((4..3000).map(|bucket| (bucket, 2)));
    let router = Router::builder(fake.clone()).view(view).await.unwrap();
    sleep(SECOND / 5).await;
    assert_eq!(router.info().unknown_buckets, 1);
    fake.0.lock().owners.insert(3000, 3);
    fake.0.lock().frozen.insert(11);
    let started = Instant::now();
    assert!(fake.call(&router, 3000, Mode::Write).await == Ok(31) && started.elapsed() < SECOND / 10);
}

#[tokio::test(start_paused = true)]
async fn from_one_seed_it_assembles_the_view_and_forgets_only_the_silent_that_nobody_names() {
    let fake = Fake::new(2);
    fake.0.lock().peers = [(12, vec![11]), (11, vec![12, 21]), (21, vec![22])].into();
    let router = Router::builder(fake.clone())
        .seeds([&*address(12), &*address(99)])
        .bucket_count(2);
    fake.0.lock().down.insert(99);
    let router = router.await.unwrap();
    assert_eq!(fake.call(&router, 2, Mode::Write).await, Ok(21));
    let instances = || {
        router
            .0
            .shared
            .table
            .load()
            .all()
            .map(|(_, route)| route.nodes.len())
            .sum::<usize>()
    };
    fake.0.lock().down.insert(22);
    sleep(9 * SECOND).await;
    assert_eq!(instances(), 4);
    fake.0.lock().peers.remove(&21);
    sleep(9 * SECOND).await;
    assert_eq!(instances(), 3);
}

#[test]
fn a_change_of_zones_does_not_undo_a_redirect() {
    let fake = Fake::new(3);
    let mut state = ClusterState::<Fake>::new(None, None);
    let mut view = fake.view();
    state.apply_view(Arc::new(view.clone()), None).unwrap();
    state.apply_bucket_redirect(1, 0, Some("rs3"), None);
    view.zones.clear();
    assert_eq!(state.apply_view(Arc::new(view), None).unwrap().owners.get(1), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_write_to_a_frozen_master_is_in_doubt_and_the_next_goes_to_the_new_one() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    let write = || router.call(1, Mode::Write, |port| fake.serve(*port, 1, Mode::Write));
    fake.0.lock().frozen.insert(11);
    fake.0.lock().masters.insert(12);
    assert!(matches!(write().await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(write().await, Ok(12));
}

#[test]
fn a_bucket_that_a_storage_has_placed_stays_until_the_view_reaches_its_cursor() {
    let fake = Fake::new(3);
    let mut state = ClusterState::<Fake>::new(None, None);
    let at = |commit| Some(Cursor::new(Epoch::from_bits(1), commit));
    state.apply_view(Arc::new(fake.view()), at(1)).unwrap();
    state.apply_bucket_redirect(1, 0, Some("rs3"), at(5));
    for (owner, commit, expected) in [(2, 4, 2), (1, 6, 0)] {
        fake.0.lock().owners.insert(1, owner);
        assert_eq!(
            state
                .apply_view(Arc::new(fake.view()), at(commit))
                .unwrap()
                .owners
                .get(1),
            Some(expected)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_a_typed_error_and_the_hash_is_replaceable() {
    let fake = Fake::new(1);
    let router = Router::builder(fake.clone())
        .hash(|key| key.len() as u32)
        .view(fake.view())
        .await
        .unwrap();
    assert_eq!(
        (router.bucket_of("abc"), fake.router(2).await.bucket_of("abc")),
        (4, 121)
    );
    for bucket in [0, 3001] {
        assert!(matches!(
            (
                router.route(bucket, Mode::Read),
                fake.call(&router, bucket, Mode::Read).await
            ),
            (Err(Error::Invalid(_)), Err(Error::Invalid(_)))
        ));
    }
    let mut bad = fake.view();
    bad.bucket_count = Some(0);
    bad.replicasets = BTreeMap::new();
    assert!(matches!(router.set_view(bad), Err(Error::Invalid(_))) && router.info().masters.len() == 1);
    for builder in [
        Router::builder(fake.clone()),
        Router::builder(fake.clone()).seeds(["nonsense"]),
        Router::builder(fake.clone()).seeds([&*address(11)]),
    ] {
        assert!(matches!(builder.await, Err(Error::Invalid(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_redirect_that_is_of_no_use_moves_nothing() {
    let fake = Fake::new(2);
    let mut state = ClusterState::<Fake>::new(None, None);
    let at = |commit| Some(Cursor::new(Epoch::from_bits(1), commit));
    state.apply_view(Arc::new(fake.view()), at(5)).unwrap();
    for (destination, cursor) in [
        (None, None),
        (Some("rs1"), None),
        (Some("rs9"), None),
        (Some("rs2"), at(4)),
    ] {
        assert_eq!(
            (
                state.apply_bucket_redirect(1, 0, destination, cursor),
                state.owners.get(1)
            ),
            (false, Some(0))
        );
    }
    let router = fake.router(NEVER).await;
    fake.0.lock().owners.insert(1, 2);
    fake.0.lock().lies.insert(11, Fault::wrong_bucket(None, None));
    assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(21));
}

#[tokio::test(start_paused = true)]
async fn checks_do_not_share_a_connection_with_calls_and_a_fatal_error_is_forgiven() {
    let fake = Fake::new(1);
    fake.0.lock().wrong_password = true;
    let router = fake.router(2).await;
    fake.0.lock().wrong_password = false;
    sleep(50 * SECOND).await;
    assert_eq!(
        (fake.0.lock().connects, &*router.info().alerts[0].message),
        (3, "rs1 has a master that does not answer")
    );
    sleep(20 * SECOND).await;
    assert_eq!(
        (
            fake.call(&router, 1, Mode::Write).await,
            fake.0.lock().connects,
            router.info().alerts
        ),
        (Ok(11), 7, vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_replicaset_that_is_removed_and_made_again_starts_with_new_terms() {
    let fake = Fake::new(2);
    let router = fake.router(NEVER).await;
    let mut view = fake.view();
    view.replicasets.get_mut("rs2").unwrap().term = 3;
    for view in [view, Fake::new(1).view(), fake.view()] {
        router.set_view(view).unwrap();
    }
    assert_eq!(router.info().masters["rs2"].as_deref(), Some("21"));
}

#[tokio::test(start_paused = true)]
async fn routing_allocates_nothing() {
    let router = Fake::new(1).router(NEVER).await;
    let route = || {
        assert!(
            router
                .route(router.bucket_of("a").min(1), Mode::BalancedRead)
                .unwrap()
                .is_some()
        )
    };
    route();
    assert_eq!(allocation_counter::measure(route).count_total, 0);
}
