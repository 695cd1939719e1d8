//! A TCP proxy that can misbehave.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Pass,
    /// Accepts connections and holds every byte, as a partition does.
    Silent,
    /// Passes requests on, and holds the answers.
    HoldAnswers,
    /// Holds requests, and passes on the answers to earlier ones.
    HoldRequests,
    /// Holds a connection at its first large request. Heartbeats pass, so it is like a stalled disk at the far end.
    HoldLargeRequests,
}

impl Mode {
    fn passes_requests(self, bytes: usize) -> bool {
        matches!(self, Self::Pass | Self::HoldAnswers) || (self == Self::HoldLargeRequests && bytes < 4096)
    }

    fn passes_answers(self, _bytes: usize) -> bool {
        matches!(self, Self::Pass | Self::HoldRequests | Self::HoldLargeRequests)
    }
}

pub struct Proxy {
    pub address: SocketAddr,
    mode: watch::Sender<Mode>,
    carried: Arc<Carried>,
    _task: JoinSet<()>,
}

/// In bytes.
#[derive(Default)]
struct Carried {
    asked: AtomicU64,
    answered: AtomicU64,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let address = crate::free_address();
        let listener = TcpListener::bind(address).await.unwrap();
        let (mode, modes) = watch::channel(Mode::Pass);
        let (carried, mut task) = (Arc::<Carried>::default(), JoinSet::new());
        let counts = carried.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target, modes.clone(), counts.clone()));
            }
        });
        Self { address, mode, carried, _task: task }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn asked_bytes(&self) -> u64 {
        self.carried.asked.load(Ordering::Relaxed)
    }

    pub fn answered_bytes(&self) -> u64 {
        self.carried.answered.load(Ordering::Relaxed)
    }
}

async fn carry(
    mut client: TcpStream,
    target: SocketAddr,
    modes: watch::Receiver<Mode>,
    carried: Arc<Carried>,
) -> Option<()> {
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        end = copy(from_client, to_server, modes.clone(), Mode::passes_requests, &carried.asked) => end,
        end = copy(from_server, to_client, modes, Mode::passes_answers, &carried.answered) => end,
    }
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut modes: watch::Receiver<Mode>,
    is_open: fn(Mode, usize) -> bool,
    count: &AtomicU64,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        modes.wait_for(|mode| is_open(*mode, read)).await.ok()?;
        count.fetch_add(read as u64, Ordering::Relaxed);
        to.write_all(&buffer[..read]).await.ok().filter(|()| read > 0)?;
    }
}
