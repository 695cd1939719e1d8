//! A careless client with a token of its own, which takes all that it can get.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::Load;
use crate::access::HttpClient;

/// The sizes of the bodies that it leaves unfinished on each member, and how many of each. Together they are more than a
/// member takes, and the small ones fill what the large ones leave.
const BODIES: [(usize, usize); 4] = [(16 << 20, 8), (2 << 20, 8), (256 << 10, 8), (1 << 10, 8)];
/// How many of its clients send requests without a pause.
const FLOODERS: usize = 16;

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone)]
struct Greedy {
    load: Arc<Load>,
    http: HttpClient<Body>,
    secret: String,
}

/// Takes all request bytes on every member, and then floods them. It goes on until the result is dropped.
pub(crate) async fn be_greedy(load: &Arc<Load>) -> anyhow::Result<Vec<JoinSet<()>>> {
    let [_, secret] = load.secrets.get().context("only a run with tokens has a greedy one")?;
    let greedy = Greedy {
        load: load.clone(),
        http: load.access.http()?,
        secret: secret.clone(),
    };
    let members = load.members();
    let mut tasks = join_all(members.iter().map(|host| greedy.leave_bodies_unfinished(*host))).await;
    tasks.push(
        members
            .iter()
            .cycle()
            .take(FLOODERS)
            .map(|host| greedy.clone().flood(*host))
            .collect(),
    );
    Ok(tasks)
}

impl Greedy {
    async fn send(self, host: usize, method: &str, target: &str, body: Body) {
        if let Ok(request) = self.load.request_as(&self.secret, host, method, target).body(body)
            && let Ok(response) = self.http.request(request).await
        {
            let _ = response.into_body().collect().await;
        }
    }

    async fn leave_bodies_unfinished(&self, host: usize) -> JoinSet<()> {
        let spaces = Bytes::from(vec![b' '; BODIES[0].0]);
        let mut tasks = JoinSet::new();
        for bytes in BODIES
            .into_iter()
            .flat_map(|(bytes, count)| std::iter::repeat_n(bytes, count))
        {
            let (sent, has_gone) = oneshot::channel::<()>();
            let pieces = stream::iter([Ok(Frame::data(spaces.slice(..bytes)))]);
            let never_ends = stream::once(async move {
                drop(sent);
                std::future::pending().await
            });
            let body = StreamBody::new(pieces.chain(never_ends)).boxed_unsync();
            tasks.spawn(self.clone().send(host, "POST", "/v1/txn", body));
            let _ = timeout(Duration::from_secs(5), has_gone).await;
        }
        tasks
    }

    /// Asks for leases, writes, scans and snapshots. Its writes are refused, so they add nothing to the history.
    async fn flood(self, host: usize) {
        let requests = [
            ("POST", "/v1/leases", r#"{"ttl_ms":1000}"#),
            ("PATCH", "/v1/sections/absent", "{}"),
            ("GET", "/v1/log?prefix=absent", ""),
            ("GET", "/v1/snapshot", ""),
        ];
        for (method, target, body) in requests.into_iter().cycle() {
            self.clone()
                .send(host, method, target, Full::from(body).boxed_unsync())
                .await;
            // A member that is down refuses at once, and the suite's own threads are needed elsewhere.
            sleep(Duration::from_millis(10)).await;
        }
    }
}
