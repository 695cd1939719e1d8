//! Knows where the other members are, and makes clients for them.

use std::{
    collections::{BTreeMap, HashMap},
    io::ErrorKind,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::bail;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    client::{PeerClient, Target, connect},
    messages::{Peer, Profile, Request, Response},
    resolver::Resolver,
};
use crate::{
    limits::COMMIT_TIMEOUT,
    net::Security,
    storage::{Store, records::Node},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Dialer {
    security: Arc<Security>,
    /// The addresses in `--peers`, by name.
    addresses: BTreeMap<String, String>,
    /// The id of this member's group, which every request names. It is 0 until the member has entered a group, and a
    /// recovery changes it.
    group: AtomicU64,
    /// The runtime on which connections run, unless another is asked for.
    runtime: Handle,
    resolver: Arc<Resolver>,
    /// The client that stays connected to each member, by Raft id, with the group and the addresses that it was made for.
    lasting: Mutex<HashMap<u64, (u64, Peer, PeerClient)>>,
}

impl Dialer {
    /// Makes a dialer that saves its peers' last good addresses in `store`.
    pub(crate) fn new(
        security: Arc<Security>,
        addresses: BTreeMap<String, String>,
        store: Option<Arc<Store>>,
        runtime: Handle,
    ) -> Self {
        Self {
            security,
            addresses,
            group: AtomicU64::new(0),
            runtime,
            resolver: Arc::new(Resolver::new(store)),
            lasting: Mutex::default(),
        }
    }

    pub(crate) fn group(&self) -> u64 {
        self.group.load(Ordering::SeqCst)
    }

    /// Sets the group for the clients that are made from now on.
    pub(crate) fn set_group(&self, id: u64) {
        self.group.store(id, Ordering::SeqCst);
    }

    /// Returns a member's address. `--peers` overrides the group's own record, so that members whose addresses all
    /// changed while they were down can still meet.
    pub(crate) fn address_of<'a>(&'a self, node: &'a Node) -> &'a str {
        self.addresses.get(&node.name).unwrap_or(&node.peer_address)
    }

    fn target(&self, group: u64, id: u64, address: &str) -> Target {
        Target {
            group,
            id,
            address: address.into(),
            resolver: self.resolver.clone(),
            security: self.security.clone(),
        }
    }

    pub(crate) fn client(&self, peer: &Peer) -> PeerClient {
        self.client_on(&self.runtime, peer, COMMIT_TIMEOUT)
    }

    /// Returns the one client for small requests to `peer`, such as votes. The comparison of digests uses it every few
    /// seconds, so it stays connected, and a broken connection is replaced before an election needs it.
    pub(crate) fn lasting_client(&self, peer: &Peer) -> PeerClient {
        let mut lasting = self.lasting.lock();
        match lasting.get(&peer.id) {
            Some((group, known, client)) if *group == self.group() && known == peer => client.clone(),
            _ => {
                let client = self.client_on(&self.runtime, peer, PROBE_TIMEOUT);
                lasting.insert(peer.id, (self.group(), peer.clone(), client.clone()));
                client
            }
        }
    }

    /// Describes the lookups of peers' names that fail or are slow.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.resolver.warnings()
    }

    /// Returns a client that runs on `runtime`, and waits up to `timeout` for each response.
    pub(crate) fn client_on(&self, runtime: &Handle, peer: &Peer, timeout: Duration) -> PeerClient {
        PeerClient::new(
            runtime,
            self.target(self.group(), peer.id, self.address_of(&peer.node)),
            timeout,
        )
    }

    /// Asks whoever is at `address` who it is.
    pub(crate) async fn probe(&self, address: &str) -> anyhow::Result<Profile> {
        let client = PeerClient::new(&Handle::current(), self.target(0, 0, address), PROBE_TIMEOUT);
        match client.call(Request::Probe(())).await? {
            Response::Profile(profile) => Ok(*profile),
            _ => bail!("{address} gave an answer of the wrong kind"),
        }
    }

    /// Whether the member with the Raft id `id` answers at `address`.
    pub(crate) async fn answers_as(&self, address: &str, id: u64) -> bool {
        self.probe(address).await.is_ok_and(|profile| profile.id == id)
    }

    /// Whether a member listens at `address`, and only a secret or a certificate keeps this one from talking to it.
    pub(crate) async fn fails_on_credentials(&self, address: &str) -> bool {
        let connected = connect(&self.target(0, 0, address)).await;
        connected.is_err_and(|error| matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData))
    }

    /// Whether the machine of `peer` answers that nothing listens at its address.
    pub(crate) async fn is_refused_by(&self, peer: &Peer) -> bool {
        let connected = connect(&self.target(0, 0, self.address_of(&peer.node))).await;
        connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }

    /// Fails unless `leader` leads `group`, and has a quorum. This member need not be in that group.
    pub(crate) async fn confirm_quorum(&self, group: u64, leader: &Peer) -> anyhow::Result<()> {
        let target = self.target(group, leader.id, self.address_of(&leader.node));
        PeerClient::new(&Handle::current(), target, PROBE_TIMEOUT)
            .call(Request::ReadIndex(()))
            .await?;
        Ok(())
    }
}
