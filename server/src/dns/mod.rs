//! DNS for services and clusters, over UDP and TCP, from the local copy.

mod message;
mod zone;

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    sync::Semaphore,
    time::{sleep, timeout},
};

use self::{message::Transport, zone::Zone};
use crate::{
    feed::Feed,
    limits::{DNS_CONNECTIONS, DNS_IDLE},
    source::Source,
};

/// After a socket has failed, as it does while there are no files left.
const PAUSE: Duration = Duration::from_millis(50);

/// Gives the zone as it is now, or nothing while there is no copy.
type Current = Arc<dyn Fn() -> Option<Zone> + Send + Sync>;

pub(crate) async fn serve(udp: UdpSocket, tcp: TcpListener, source: Source, feed: Arc<Feed>) {
    let current: Current = Arc::new(move || {
        let holder = source.clone();
        let holds = Box::new(move |prefix: &str| holder.need_held(prefix).is_ok());
        source.has_copy().then(|| Zone { sections: feed.view().sections.clone(), holds })
    });
    tokio::join!(datagrams(udp, &current), connections(tcp, &current));
}

async fn answer(current: &Current, query: Vec<u8>, transport: Transport) -> Option<Vec<u8>> {
    let zone = current();
    crate::blocking(move || message::answer(zone.as_ref(), &query, transport)).await
}

/// One at a time, so that a flood takes at most one core, and the kernel drops the excess.
async fn datagrams(socket: UdpSocket, current: &Current) {
    let mut buffer = [0; 4096];
    loop {
        match socket.recv_from(&mut buffer).await {
            Ok((length, asker)) => {
                if let Some(answer) = answer(current, buffer[..length].into(), Transport::Udp).await {
                    let _ = socket.send_to(&answer, asker).await;
                }
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}

async fn connections(listener: TcpListener, current: &Current) {
    let places = Arc::new(Semaphore::new(DNS_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        let current = current.clone();
        tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(DNS_IDLE, exchange(&mut stream, &current)).await {}
            drop(place);
        });
    }
}

async fn exchange(stream: &mut TcpStream, current: &Current) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let answer = answer(current, query, Transport::Tcp).await.ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await
}
