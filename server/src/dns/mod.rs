//! DNS for services and clusters, over UDP and TCP, from the local copy.

mod consul_zone;
mod message;
mod targets;
mod zone;

use std::{io, net::UdpSocket, num::NonZero, sync::Arc, thread, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use self::{
    consul_zone::ConsulZone,
    message::{Transport, Zones},
    zone::Zone,
};
use crate::{
    limits::{DNS_IDLE_TIMEOUT, MAX_DNS_CONNECTIONS, MAX_DNS_THREADS},
    runtime::blocking,
    service::Service,
};

/// How long to wait after a socket has failed, as it does while there are no files left.
const PAUSE: Duration = Duration::from_millis(50);

/// Starts the threads that answer over UDP, which last as long as the process. Returns the task that answers over TCP.
///
/// With a `consul_datacenter`, it answers for Consul's domain too.
///
/// Anybody can send a flood, so `on_thread_start` should lower the threads' priority. The kernel drops the excess.
pub(crate) fn start(
    service: &Service,
    consul_datacenter: Option<&str>,
    udp: UdpSocket,
    tcp: TcpListener,
    on_thread_start: fn(),
) -> io::Result<impl Future<Output = ()> + use<>> {
    let zones = Arc::new(Zones {
        own: Zone(service.directory()),
        consul: consul_datacenter.map(|name| ConsulZone::new(service.listing_lookup(), name)),
    });
    let udp = Arc::new(udp);
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    for _ in 0..cores.min(MAX_DNS_THREADS) {
        let (udp, zones) = (udp.clone(), zones.clone());
        thread::Builder::new().name("dns".into()).spawn(move || {
            on_thread_start();
            serve_udp(&udp, &zones)
        })?;
    }
    Ok(serve_tcp(tcp, zones))
}

fn serve_udp(socket: &UdpSocket, zones: &Zones) {
    let mut buffer = [0; 4096];
    loop {
        match socket.recv_from(&mut buffer) {
            Ok((length, client)) => {
                if let Some(answer) = message::answer(zones, &buffer[..length], Transport::Udp) {
                    let _ = socket.send_to(&answer, client);
                }
            }
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

async fn serve_tcp(listener: TcpListener, zones: Arc<Zones>) {
    let permits = Arc::new(Semaphore::new(MAX_DNS_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        let zones = zones.clone();
        tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(DNS_IDLE_TIMEOUT, exchange(&mut stream, zones.clone())).await {}
            drop(permit);
        });
    }
}

async fn exchange(stream: &mut TcpStream, zones: Arc<Zones>) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let answer = blocking(move || message::answer(&zones, &query, Transport::Tcp))
        .await
        .ok_or(io::ErrorKind::InvalidData)?;
    stream
        .write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())
        .await
}
