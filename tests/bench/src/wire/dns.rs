//! DNS queries for addresses, over UDP.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use tokio::{net::UdpSocket, time::timeout};

/// Nothing is lost on loopback, so no answer in this time is a fault.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Dns {
    socket: UdpSocket,
    id: u16,
}

impl Dns {
    pub(crate) async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        let socket = UdpSocket::bind((address.ip(), 0)).await?;
        socket.connect(address).await?;
        Ok(Self { socket, id: 0 })
    }

    /// Asks for the A records of `name`, and returns how many there are.
    pub(crate) async fn count_addresses(&mut self, name: &str) -> anyhow::Result<usize> {
        self.id = self.id.wrapping_add(1);
        // The header has the id, no flags and one question. The question ends with its type and its class.
        let mut query = [&self.id.to_be_bytes()[..], &[0, 0, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
        for label in name.split('.') {
            query.push(label.len().try_into()?);
            query.extend(label.as_bytes());
        }
        query.extend([0, 0, 1, 0, 1]);
        self.socket.send(&query).await?;
        let mut answer = [0; 512];
        let length = timeout(TIMEOUT, self.socket.recv(&mut answer))
            .await
            .context("a DNS query got no answer")??;
        ensure!(
            length >= query.len() && answer[..2] == query[..2],
            "a DNS answer is not for its query"
        );
        Ok(u16::from_be_bytes([answer[6], answer[7]]).into())
    }
}
