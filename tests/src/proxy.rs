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
}

pub struct Proxy {
    pub address: SocketAddr,
    mode: watch::Sender<Mode>,
    answered_bytes: Arc<AtomicU64>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let address = crate::free_address();
        let listener = TcpListener::bind(address).await.unwrap();
        let (mode, modes) = watch::channel(Mode::Pass);
        let (answered_bytes, mut task) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
        let answered = answered_bytes.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target, modes.clone(), answered.clone()));
            }
        });
        Self { address, mode, answered_bytes, _task: task }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn answered_bytes(&self) -> u64 {
        self.answered_bytes.load(Ordering::Relaxed)
    }
}

async fn carry(
    mut client: TcpStream,
    target: SocketAddr,
    modes: watch::Receiver<Mode>,
    answered: Arc<AtomicU64>,
) -> Option<()> {
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let asked = AtomicU64::new(0);
    tokio::select! {
        end = copy(from_client, to_server, modes.clone(), |mode| *mode != Mode::Silent, &asked) => end,
        end = copy(from_server, to_client, modes, |mode| *mode == Mode::Pass, &answered) => end,
    }
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut modes: watch::Receiver<Mode>,
    is_open: fn(&Mode) -> bool,
    count: &AtomicU64,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        modes.wait_for(is_open).await.ok()?;
        count.fetch_add(read as u64, Ordering::Relaxed);
        to.write_all(&buffer[..read]).await.ok().filter(|()| read > 0)?;
    }
}
