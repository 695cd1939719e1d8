//! Runs the controllers of a replicaset against a model of Redis and of Waypost, under seeded faults and fake time.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use fastrand::Rng;
use serde_json::json;
use waypost_api::{Address, DeclaredReplicaset, InstanceRole, Json, Position, Report, Section};

use super::{
    action::Action,
    controller::{Controller, Input},
    replicaset::{Change, ManagedClaim, Replicaset},
};
use crate::tools::drivers::{Command, Follower, Link, Observation, Probe};

const TICK: Duration = Duration::from_millis(200);
const TTL: Duration = Duration::from_secs(5);
/// A link is silent after this long, and its master stops counting it after one more second.
const SILENCE: Duration = Duration::from_secs(3);
const COUNTING_DELAY: Duration = Duration::from_secs(1);

fn address(index: usize) -> Address {
    format!("h:{}", index + 1).parse().unwrap()
}

fn section(version: u64, value: &impl serde::Serialize) -> Section {
    Section::new("any".parse().unwrap(), version, Json::encode(value).unwrap())
}

#[derive(Clone, Default)]
struct Database {
    is_stopped: bool,
    is_frozen: bool,
    run: u64,
    is_master: bool,
    /// The ids of the writes that it has.
    log: Vec<u64>,
    lineage: u64,
    parent: Option<(u64, usize)>,
    upstream: Option<usize>,
    /// When it last heard its upstream, while the link is open.
    heard: Option<Duration>,
    /// When each replica last acknowledged, and what.
    acks: BTreeMap<usize, (Duration, usize)>,
    min_replicas: usize,
}

impl Database {
    fn runs(&self) -> bool {
        !self.is_stopped && !self.is_frozen
    }

    fn takes_writes(&self, now: Duration) -> bool {
        let counted = self
            .acks
            .values()
            .filter(|(at, _)| now - *at < SILENCE + COUNTING_DELAY);
        self.runs() && self.is_master && counted.count() >= self.min_replicas
    }

    fn probe(&self, now: Duration) -> Probe {
        if self.is_stopped {
            return Probe::Stopped("stopped".into());
        } else if self.is_frozen {
            return Probe::Silent("frozen".into());
        }
        let mut position = Position::new(self.lineage.to_string(), self.log.len() as u64);
        position.parent_lineage = self.parent.map(|(lineage, _)| lineage.to_string());
        position.parent_offset = self.parent.map(|(_, offset)| offset as u64);
        let followers = self.acks.iter().filter(|(_, (at, _))| now - *at < SILENCE);
        let follower = |(index, (_, offset)): (&usize, &(_, usize))| Follower {
            id: address(*index).to_string(),
            offset: *offset as u64,
        };
        Probe::Answered(Box::new(Observation {
            run: self.run.to_string(),
            is_master: self.is_master,
            was_promoted: true,
            is_empty: self.log.is_empty(),
            position: Some(position),
            upstream: self.upstream.map(|index| address(index).to_string()),
            link: match self.heard {
                None => Link::Down,
                Some(at) if now - at >= SILENCE => Link::Silent,
                Some(_) => Link::Up,
            },
            followers: followers.map(follower).collect(),
            min_replicas: self.min_replicas,
            is_prepared: true,
            ..Observation::default()
        }))
    }
}

struct Sidecar {
    controller: Controller,
    view: Option<Rc<Replicaset>>,
    renewed: Duration,
    /// The command that follows a claim. It runs a tick later, so that a fault can come between the two.
    pending: Option<Command>,
}

struct Host {
    database: Database,
    sidecar: Option<Sidecar>,
    is_sidecar_frozen: bool,
    reaches_waypost: bool,
    reaches_peers: bool,
    /// Its report, and the end of that report's lease.
    report: Option<(Section, Duration)>,
}

struct World {
    rng: Rng,
    now: Duration,
    /// The source of versions, runs, lineages and the ids of writes.
    counter: u64,
    declared: DeclaredReplicaset,
    claim: Option<Section>,
    /// The replicaset as Waypost has it.
    truth: Rc<Replicaset>,
    hosts: Vec<Host>,
    is_waypost_up: bool,
    /// Whether a database keeps its data when it restarts.
    persists: bool,
    /// How often the master has changed, by the kind of change.
    changes: BTreeMap<&'static str, usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let size = [2, 3, 3, 5][seed as usize % 4];
        let instances: BTreeMap<_, _> = (0..size)
            .map(|index| (index, json!({"address": address(index)})))
            .collect();
        let declared = json!({"failover": {"mode": "auto", "cooldown_ms": 3000}, "instances": instances});
        let declared = section(0, &declared).value.decode().unwrap();
        let host = |index| Host {
            database: Database {
                lineage: index,
                ..Database::default()
            },
            sidecar: None,
            is_sidecar_frozen: false,
            reaches_waypost: true,
            reaches_peers: true,
            report: None,
        };
        let mut world = Self {
            rng: Rng::with_seed(seed),
            now: Duration::ZERO,
            counter: 10,
            truth: Rc::new(Replicaset::new(&declared, None, |_| None).unwrap()),
            declared,
            claim: None,
            hosts: (0..size as u64).map(host).collect(),
            is_waypost_up: true,
            persists: !seed.is_multiple_of(3),
            changes: BTreeMap::new(),
        };
        world.heal();
        world.settle();
        world
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn refresh(&mut self) {
        let report_of = |name: &str| Some(&self.hosts[name.parse::<usize>().ok()?].report.as_ref()?.0);
        self.truth = Rc::new(Replicaset::new(&self.declared, self.claim.as_ref(), report_of).unwrap());
    }

    fn write_claim(&mut self, next: &ManagedClaim) {
        let (value, term) = self.truth.encode(next);
        let mut claim = section(self.next(), &value);
        claim.term = Some(term);
        self.claim = Some(claim);
        self.refresh();
    }

    fn master(&self) -> usize {
        self.truth.claimed.as_ref().unwrap().parse().unwrap()
    }

    fn heal(&mut self) {
        for index in 0..self.hosts.len() {
            self.heal_host(index);
        }
        self.is_waypost_up = true;
    }

    fn heal_host(&mut self, index: usize) {
        let run = self.next();
        let host = &mut self.hosts[index];
        if host.database.is_stopped {
            let log = if self.persists {
                host.database.log.clone()
            } else {
                Vec::new()
            };
            host.database = Database {
                run,
                lineage: run,
                log,
                ..Database::default()
            };
        }
        host.database.is_frozen = false;
        host.is_sidecar_frozen = false;
        host.reaches_waypost = true;
        host.reaches_peers = true;
        host.sidecar.get_or_insert_with(|| Sidecar {
            controller: Controller::new(
                &index.to_string(),
                Report::new("rs", address(index), InstanceRole::Unknown),
                "",
            ),
            view: None,
            renewed: self.now,
            pending: None,
        });
    }

    fn inflict_a_fault(&mut self) {
        let index = if self.rng.bool() {
            self.master()
        } else {
            self.rng.usize(..self.hosts.len())
        };
        let host = &mut self.hosts[index];
        match self.rng.u8(..12) {
            0 | 1 => host.database.is_stopped = true,
            2 => host.database.is_frozen = true,
            3 => host.sidecar = None,
            4 => host.is_sidecar_frozen = true,
            5 => host.reaches_waypost = false,
            6 => host.reaches_peers = false,
            7 => {
                host.reaches_waypost = false;
                host.reaches_peers = false;
            }
            8 => self.is_waypost_up = !self.is_waypost_up,
            9 => self.request_switchover(),
            _ => self.heal_host(index),
        }
    }

    fn request_switchover(&mut self) {
        let mut claim = self.truth.claim.clone().unwrap();
        if self.is_waypost_up && claim.change.is_none() {
            let to = ((self.master() + 1) % self.hosts.len()).to_string();
            claim.change = Some(Change::Switchover { to, timeout_ms: 2000 });
            self.write_claim(&claim);
        }
    }

    fn replicate(&mut self, replica: usize) {
        let Some(upstream) = self.hosts[replica].database.upstream else {
            return;
        };
        let [ours, theirs] = self.hosts.get_disjoint_mut([replica, upstream]).unwrap();
        let (database, source) = (&mut ours.database, &mut theirs.database);
        if !ours.reaches_peers || !theirs.reaches_peers || !database.runs() {
            return;
        }
        if source.is_stopped || !source.acks.contains_key(&replica) {
            database.heard = None;
        }
        // A read-only source serves the links that it has, and takes no new one. Replicas are often behind.
        if !source.runs() || (database.heard.is_none() && !source.is_master) || self.rng.u8(..4) == 0 {
            return;
        }
        if source.is_master {
            database.heard = Some(self.now);
        }
        database.log.clone_from(&source.log);
        database.lineage = source.lineage;
        database.parent = source.parent;
        source.acks.insert(replica, (self.now, database.log.len()));
    }

    fn run(&mut self, index: usize, command: &Command) {
        let lineage = self.next();
        let database = &mut self.hosts[index].database;
        if !database.runs() {
            return;
        }
        if *command == Command::Promote && !database.is_master {
            database.parent = Some((database.lineage, database.log.len()));
            database.lineage = lineage;
            database.acks.clear();
        }
        let (is_master, upstream) = match command {
            Command::Prepare | Command::Retry(_) => return,
            Command::RequireReplicas(count) => return database.min_replicas = *count,
            Command::Reconnect => return database.heard = None,
            Command::Detach => (false, None),
            Command::Promote => (true, None),
            Command::Follow(master) => (false, Some(usize::from(master.port()) - 1)),
        };
        // The old upstream is not told, as in a partition. It has to notice the silence.
        database.heard = None;
        database.is_master = is_master;
        database.upstream = upstream;
        database.min_replicas = 0;
    }

    /// Checks, as the claim moves to `winner`, that no write is lost which should not be.
    fn check_choice(&mut self, winner: usize) {
        let Some(claim) = self
            .truth
            .claim
            .as_ref()
            .filter(|claim| claim.master != winner.to_string())
        else {
            return;
        };
        let log = |index: usize| &self.hosts[index].database.log;
        let is_switchover = matches!(claim.change, Some(Change::Switchover { .. }));
        if is_switchover && Some(self.hosts[self.master()].database.run.to_string()) == claim.run {
            assert!(log(winner).starts_with(log(self.master())), "a switchover lost a write");
        }
        for (index, peer) in self.truth.peers.iter().enumerate() {
            let is_further = log(index).len() > log(winner).len() && log(index).starts_with(log(winner));
            let is_in_sync = claim.in_sync.get(&peer.name) == Some(&self.hosts[index].database.run.to_string());
            assert!(
                !(is_further && is_in_sync && peer.is_candidate()),
                "{winner} won, and {index} is further"
            );
        }
        *self
            .changes
            .entry(if is_switchover { "switchover" } else { "failover" })
            .or_default() += 1;
    }

    fn step_sidecar(&mut self, index: usize, sidecar: &mut Sidecar) {
        let is_connected = self.is_waypost_up && self.hosts[index].reaches_waypost;
        if let Some(command) = sidecar.pending.take() {
            self.run(index, &command);
        }
        if is_connected {
            sidecar.renewed = self.now;
            if self.rng.bool() {
                sidecar.view = Some(self.truth.clone());
            }
        }
        let Some(view) = sidecar.view.clone() else { return };
        let step = sidecar.controller.step(Input {
            now: self.now,
            set: Some(&view),
            probe: &self.hosts[index].database.probe(self.now),
            has_lease: self.now - sidecar.renewed < TTL * 3 / 4,
        });
        if is_connected {
            if self.truth.peers[index].report != step.report {
                self.hosts[index].report = Some((section(self.next(), &step.report), Duration::ZERO));
                self.refresh();
            }
            self.hosts[index].report.as_mut().unwrap().1 = self.now + TTL;
        }
        let is_current = is_connected && view.version == self.truth.version;
        let versions = |set: &Replicaset| Vec::from_iter(set.peers.iter().map(|peer| peer.version));
        match step.action {
            Some(Action::Run(Command::Follow(_))) if !is_current => {}
            Some(Action::Run(command)) => self.run(index, &command),
            Some(Action::Claim {
                next,
                checks_reports,
                then,
                ..
            }) if is_current && (!checks_reports || versions(&view) == versions(&self.truth)) => {
                self.check_choice(next.master.parse().unwrap());
                self.write_claim(&next);
                // The answer to a write is sometimes lost.
                if self.rng.u8(..10) > 0 {
                    sidecar.view = Some(self.truth.clone());
                    sidecar.pending = then;
                }
            }
            _ => {}
        }
    }

    fn writers(&self) -> Vec<usize> {
        (0..self.hosts.len())
            .filter(|index| self.hosts[*index].database.takes_writes(self.now))
            .collect()
    }

    fn tick(&mut self) {
        self.now += TICK;
        let mut order = Vec::from_iter(0..self.hosts.len());
        self.rng.shuffle(&mut order);
        for index in order {
            self.replicate(index);
            let host = &mut self.hosts[index];
            match &mut host.report {
                Some((_, until)) if !self.is_waypost_up => *until = self.now + TTL,
                Some((_, until)) if *until < self.now => {
                    host.report = None;
                    self.refresh();
                }
                _ => {}
            }
            if !self.hosts[index].is_sidecar_frozen
                && let Some(mut sidecar) = self.hosts[index].sidecar.take()
            {
                self.step_sidecar(index, &mut sidecar);
                self.hosts[index].sidecar = Some(sidecar);
            }
            match self.writers()[..] {
                [] => {}
                [writer] if self.rng.u8(..4) == 0 => {
                    let id = self.next();
                    self.hosts[writer].database.log.push(id);
                }
                [_] => {}
                _ => panic!("{:?} take writes at {:?}: {:#?}", self.writers(), self.now, self.truth),
            }
        }
    }

    fn pass(&mut self, seconds: u32) {
        (0..seconds * 5).for_each(|_| self.tick());
    }

    /// Runs until there is a master that has every replica in sync. Returns false if the sidecars say that they cannot.
    fn settle(&mut self) -> bool {
        for _ in 0..300 {
            self.tick();
            if let Some(claim) = &self.truth.claim
                && claim.change.is_none()
                && claim.min_replicas == self.hosts.len() / 2
                && self.writers() == [self.master()]
                && self.truth.others(&claim.master).all(|peer| {
                    let database = &self.hosts[peer.name.parse::<usize>().unwrap()].database;
                    let is_linked = database.upstream == Some(self.master()) && database.heard == Some(self.now);
                    is_linked
                        && peer.hears(&self.truth.peers[self.master()])
                        && claim.in_sync.get(&peer.name) == Some(&database.run.to_string())
                })
            {
                return true;
            }
        }
        for peer in &self.truth.peers {
            // Databases that keep their data need a person only if their positions do not compare.
            let is_explained = |why: &String| !self.persists || why.contains("do not compare");
            assert!(
                peer.report.as_ref().unwrap().blocked.as_ref().is_some_and(is_explained),
                "there is no master: {:#?}",
                self.truth
            );
        }
        false
    }
}

#[test]
fn under_any_faults_one_instance_takes_writes_and_afterwards_all_follow_it() {
    let mut changes = BTreeMap::<_, usize>::new();
    for seed in 0..150 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..6 {
            for _ in 0..world.rng.u8(1..6) {
                world.inflict_a_fault();
                let most = world.rng.choice([3, 15, 70]).unwrap();
                (0..world.rng.u8(..most)).for_each(|_| world.tick());
            }
            world.heal();
            if !world.settle() {
                break;
            }
        }
        for (kind, count) in world.changes {
            *changes.entry(kind).or_default() += count;
        }
    }
    assert!(changes["failover"] > 100 && changes["switchover"] > 50, "{changes:?}");
}

#[test]
fn losing_waypost_alone_or_sidecars_alone_changes_no_role() {
    let faults: [fn(&mut World, usize); 4] = [
        |world, _| world.is_waypost_up = false,
        |world, index| world.hosts[index].sidecar = None,
        |world, index| world.hosts[index].is_sidecar_frozen = true,
        |world, index| world.hosts[index].reaches_waypost = false,
    ];
    for seed in 0..8 {
        let mut world = World::new(seed);
        let master = world.master();
        for fault in faults {
            for index in 0..world.hosts.len() {
                fault(&mut world, index);
                for tick in 0..80 {
                    if tick == 60 {
                        world.heal();
                    }
                    world.tick();
                    assert_eq!((world.writers(), world.truth.term), (vec![master], 1), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn a_master_that_loses_its_lease_and_a_replica_demotes_itself_before_the_lease_ends() {
    let mut world = World::new(1);
    let master = world.master();
    world.hosts[(master + 1) % 3].database.is_stopped = true;
    world.pass(5);
    assert_eq!(world.writers(), [master]);
    world.hosts[master].reaches_waypost = false;
    while world.hosts[master].database.is_master {
        assert!(world.hosts[master].report.is_some());
        world.tick();
    }
}

#[test]
fn a_replica_that_lags_by_more_than_the_bound_is_not_promoted() {
    let mut world = World::new(4);
    let master = world.master();
    world.hosts[master].reaches_peers = false;
    world.pass(15);
    assert_eq!(world.writers(), [master]);
    world.hosts[master].database.is_stopped = true;
    world.pass(30);
    let blocked = world.truth.peers[master].report.as_ref().unwrap().blocked.clone();
    assert!(world.writers().is_empty() && blocked.unwrap().contains("within 10s"));
}

#[test]
fn a_second_automatic_failover_waits_for_the_cool_down() {
    let mut world = World::new(7);
    world.declared.failover.as_mut().unwrap().cooldown_ms = Some(60_000);
    for (seconds, expected) in [(10, 1), (40, 0)] {
        let master = world.master();
        world.hosts[master].database.is_stopped = true;
        world.pass(seconds);
        assert_eq!(world.writers().len(), expected);
    }
    world.pass(20);
    assert_eq!(world.writers().len(), 1);
}

#[test]
fn a_master_that_restarts_from_old_data_waits_for_the_replicas_that_it_had_lost() {
    let mut world = World::new(1);
    let master = world.master();
    world.pass(5);
    for (index, host) in world.hosts.iter_mut().enumerate() {
        host.reaches_peers = index == master;
        host.reaches_waypost = index == master;
    }
    world.pass(15);
    world.hosts[master].database.log.truncate(1);
    world.hosts[master].database.is_stopped = true;
    world.heal_host(master);
    world.pass(15);
    assert!(world.writers().is_empty());
    world.heal();
    assert!(!world.settle());
}
