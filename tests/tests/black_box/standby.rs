//! A standby's office, with a real election and a sink in memory.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use waypost_client::{
    Bytes, Standby,
    pool::{Confirmation, Fault},
    standby::Sink,
};
use waypost_tests::{Member, until};

/// Each emission's token, and whether it was acknowledged.
type Record = Arc<Mutex<(Vec<u64>, bool)>>;

struct FailsOnce(Record, mpsc::UnboundedSender<Bytes>);

impl Sink for FailsOnce {
    type Input = ();

    async fn emit(&self, (): &(), token: u64) -> Result<Confirmation, Fault> {
        let tokens = &mut self.0.lock().0;
        tokens.push(token);
        if tokens.len() == 1 { Err(Fault::Broken("reset".into())) } else { Ok(Box::pin(async { Ok(()) })) }
    }

    async fn notify(&self, notice: Bytes) -> Result<Confirmation, Fault> {
        self.1.send(notice).unwrap();
        Ok(Box::pin(async { Ok(()) }))
    }

    async fn acknowledge(&self, (): &()) {
        self.0.lock().1 = true;
    }
}

#[tokio::test]
async fn a_holder_whose_sink_fails_resigns_and_emits_what_it_held_under_a_higher_token() {
    let (member, record, (sender, mut notices)) =
        (Member::alone(&[]).await, Record::default(), mpsc::unbounded_channel());
    let election = member.client().election("winnow").ttl(Duration::from_secs(30));
    let standby = Standby::builder(election, FailsOnce(record.clone(), sender)).max_held(1).build().unwrap();
    standby.input("a", ()).await;
    assert!(standby.input("b", ()).now_or_never().is_none());
    until("the input is acknowledged", async || {
        std::iter::from_fn(|| notices.try_recv().ok()).for_each(|notice| standby.notice(&notice));
        record.lock().1
    })
    .await;
    let (version, tokens) = (member.read("elections/winnow").await.ok()["version"].clone(), record.lock().0.clone());
    assert!(matches!(tokens[..], [first, second] if first < second && version == second), "{tokens:?}");
}
