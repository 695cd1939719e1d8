//! Writes without pause to Redis replicasets that a Waypost cluster describes.
//!
//! ```text
//! cargo run -p waypost-client --example redis_router -- http://127.0.0.1:7400 shop CACHE_DIR
//! ```
//!
//! Each replicaset lists its buckets in the sorted set `buckets`, and where those that left went in
//! the hash `moved`. A bucket's keys are the fields of the hash `bucket:N`.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Mutex,
};
use waypost_client::{
    Client, Error, Router,
    api::InstanceRole,
    pool::{ConnectError, Connector, Fault, Target},
    router::{InstanceStatus, Mode, Storage},
};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let [endpoint, cluster, cache] = [1, 2, 3].map(|at| std::env::args().nth(at).unwrap_or_default());
    let client = Client::builder([endpoint]).cache_dir(cache).build()?;
    let router = Router::builder(RedisStorage).follow(client.cluster(cluster)).await?;

    for number in 0_u64.. {
        let key = &format!("user:{}:{number}", std::process::id());
        let bucket = router.bucket_of(key);
        match router
            .call(bucket, Mode::Write, |redis| async move {
                redis.set(bucket, key, "Ada").await
            })
            .idempotent()
            .await
        {
            Ok(()) => println!("wrote {key}"),
            Err(error) => println!("failed {key}: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

pub(crate) struct RedisStorage;

impl Connector for RedisStorage {
    type Connection = Redis;

    async fn connect(&self, target: Target) -> Result<Redis, ConnectError> {
        let socket = TcpStream::connect(target.socket).await?;
        Ok(Redis(Mutex::new(Some(BufReader::new(socket)))))
    }
}

impl Storage for RedisStorage {
    async fn status(&self, redis: &Redis) -> Result<InstanceStatus, Fault> {
        let is_master = redis
            .command(&["ROLE"])
            .await?
            .first()
            .is_some_and(|role| role == "master");
        Ok(InstanceStatus::new(if is_master {
            InstanceRole::Master
        } else {
            InstanceRole::Replica
        }))
    }

    async fn buckets(&self, redis: &Redis, from: u32, limit: usize) -> Result<Vec<u32>, Fault> {
        let buckets = redis
            .command(&[
                "ZRANGEBYSCORE",
                "buckets",
                &from.to_string(),
                "+inf",
                "LIMIT",
                "0",
                &limit.to_string(),
            ])
            .await?;
        Ok(buckets.iter().filter_map(|bucket| bucket.parse().ok()).collect())
    }
}

/// A Lua script that takes a bucket, a key and a value for each entry. It writes all the entries,
/// or none if the replicaset lacks one of the buckets, so the storage has the last word on where a
/// bucket is.
const SET: &str = "
for i = 1, #ARGV, 3 do
  if not redis.call('ZSCORE', 'buckets', ARGV[i]) then
    return redis.error_reply('WRONGBUCKET ' .. ARGV[i] .. ' ' .. (redis.call('HGET', 'moved', ARGV[i]) or ''))
  end
end
for i = 1, #ARGV, 3 do
  redis.call('HSET', 'bucket:' .. ARGV[i], ARGV[i + 1], ARGV[i + 2])
end";

/// A command takes the socket out, and puts it back once it has read its answer. So if a command is
/// cut off, the next cannot take the late answer for its own.
pub(crate) struct Redis(Mutex<Option<BufReader<TcpStream>>>);

impl Redis {
    pub(crate) async fn set(&self, bucket: u32, key: &str, value: &str) -> Result<(), Fault> {
        self.set_all(&[(bucket, key, value)]).await
    }

    /// Writes a batch of entries, each with its bucket, its key and its value.
    pub(crate) async fn set_all(&self, entries: &[(u32, &str, &str)]) -> Result<(), Fault> {
        let buckets: Vec<String> = entries.iter().map(|(bucket, ..)| bucket.to_string()).collect();
        let mut words = vec!["EVAL", SET, "0"];
        for (bucket, (_, key, value)) in buckets.iter().zip(entries) {
            words.extend([bucket.as_str(), *key, *value]);
        }
        self.command(&words).await.map(drop)
    }

    /// Sends a command, and returns the strings and numbers in its answer, with any nesting
    /// flattened.
    pub(crate) async fn command(&self, words: &[&str]) -> Result<Vec<String>, Fault> {
        let mut slot = self.0.lock().await;
        let mut socket = slot
            .take()
            .ok_or_else(|| Fault::NotSent("an earlier command was cut off".into()))?;
        let request: String = words
            .iter()
            .map(|word| format!("${}\r\n{word}\r\n", word.len()))
            .collect();
        socket
            .write_all(format!("*{}\r\n{request}", words.len()).as_bytes())
            .await?;

        let mut parts = Vec::new();
        let mut refusal = None;
        let mut expected = 1;
        while expected > 0 {
            let mut line = String::new();
            socket.read_line(&mut line).await?;
            let (kind, rest) = line
                .trim_end()
                .split_at_checked(1)
                .ok_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof))?;
            expected -= 1;
            match (kind, rest.parse::<usize>()) {
                ("-", _) => refusal = Some(fault(rest)),
                ("*", count) => expected += count.unwrap_or(0),
                ("$", Ok(length)) => {
                    let mut bytes = vec![0; length + 2];
                    socket.read_exact(&mut bytes).await?;
                    parts.push(String::from_utf8_lossy(&bytes[..length]).into());
                }
                _ => parts.push(rest.into()),
            }
        }
        *slot = Some(socket);
        refusal.map_or(Ok(parts), Err)
    }
}

/// Classifies an error from Redis, which tells the router what to do next.
fn fault(error: &str) -> Fault {
    let mut words = error.split_whitespace();
    match (words.next(), words.next().map(str::parse)) {
        (Some("WRONGBUCKET"), Some(Ok(bucket))) => Fault::bucket_moved(bucket, words.next(), None),
        (Some("READONLY" | "UNBLOCKED"), _) => Fault::not_master(None, None),
        (Some("LOADING" | "MASTERDOWN"), _) => Fault::NotReady(error.into()),
        _ => Fault::Failed(error.into()),
    }
}
