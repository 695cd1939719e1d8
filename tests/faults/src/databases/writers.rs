//! The clients, which try to write to every instance all the time, whatever its role.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::record::{Ack, Record};
use crate::lab;

/// Redis listens here, and so does the script in each Tarantool, which takes the same two commands.
pub(super) const CLIENT_PORT: u16 = 6379;
const TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);

/// A connection to the sorted set `log` of one instance.
pub(super) struct Log(BufReader<TcpStream>);

impl Log {
    pub(super) async fn connect(host: usize) -> anyhow::Result<Self> {
        let stream = timeout(TIMEOUT, TcpStream::connect((lab::ip(host), CLIENT_PORT))).await??;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    async fn line(&mut self) -> anyhow::Result<String> {
        let mut line = String::new();
        ensure!(
            timeout(TIMEOUT, self.0.read_line(&mut line)).await?? > 0,
            "the connection is closed"
        );
        Ok(line.trim_end().into())
    }

    /// Returns whether the instance took the write.
    async fn add(&mut self, id: u64) -> anyhow::Result<bool> {
        self.0.write_all(format!("ZADD log {id} {id}\r\n").as_bytes()).await?;
        Ok(self.line().await? == ":1")
    }

    /// Reads the ids from the index `first` on: with 0 all of them, and with -1 the highest.
    pub(super) async fn ids(&mut self, first: i8) -> anyhow::Result<Vec<u64>> {
        self.0
            .write_all(format!("ZRANGE log {first} -1\r\n").as_bytes())
            .await?;
        let head = self.line().await?;
        let mut ids = Vec::new();
        for _ in 0..head.strip_prefix('*').with_context(|| head.clone())?.parse::<usize>()? {
            let _length = self.line().await?;
            ids.push(self.line().await?.parse()?);
        }
        Ok(ids)
    }
}

/// Writes to one instance and reads its highest id, in turn, until it is cancelled.
pub(super) async fn keep_writing(instance: usize, host: usize, record: Arc<Mutex<Record>>) {
    let session = async || -> anyhow::Result<()> {
        let mut log = Log::connect(host).await?;
        loop {
            let id = {
                let record = &mut *record.lock();
                record.last_id += 1;
                record.last_id
            };
            let sent = Instant::now();
            if log.add(id).await? {
                let record = &mut *record.lock();
                record.acks.push(Ack {
                    instance,
                    id,
                    sent,
                    answered: Instant::now(),
                });
                record.period.held[instance].insert(id);
            } else {
                record.lock().period.refusals[instance] += 1;
                let highest = log.ids(-1).await?;
                record.lock().period.held[instance].extend(highest);
            }
            sleep(PAUSE).await;
        }
    };
    loop {
        let _ = session().await;
        sleep(5 * PAUSE).await;
    }
}
