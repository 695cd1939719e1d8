//! An outbox whose brokers are frozen or slow.

use super::*;
use crate::pool::InOrder;

/// Brokers that confirm after `delay`, except for the one on port 1 if that is frozen.
#[derive(Clone, Default)]
struct Brokers {
    fake: Fake,
    delay: Duration,
    is_first_frozen: bool,
    /// Whether it is the send that hangs, as on a full socket, and not the confirmation.
    blocks_sends: bool,
    /// Each message that was sent, with the port of its broker.
    sent: Arc<Mutex<Vec<(u16, u8)>>>,
}

impl Connector for Brokers {
    type Connection = Connection;

    async fn connect(&self, target: Target) -> Result<Connection, ConnectError> {
        self.fake.connect(target).await
    }
}

impl Publisher for Brokers {
    async fn publish(&self, connection: &Connection, message: &[u8]) -> Result<Confirmation, Fault> {
        self.sent.lock().push((connection.port, message[0]));
        if self.is_first_frozen && connection.port == 1 {
            if self.blocks_sends {
                std::future::pending::<()>().await;
            }
            return Ok(Box::pin(std::future::pending()));
        }
        let confirmed = sleep(self.delay);
        Ok(Box::pin(async {
            confirmed.await;
            Ok(())
        }))
    }
}

impl Brokers {
    /// Opens an outbox over these brokers, and sends it the messages 0 to 49.
    async fn outbox(&self, ports: &[u16]) -> (Pool<Self>, Outbox<Self>) {
        let pool = Pool::builder(self.clone())
            .servers(ports.iter().map(|port| format!("127.0.0.1:{port}")))
            .selector(InOrder::default())
            .build()
            .unwrap();
        let outbox = Outbox::builder(pool.clone()).await.unwrap();
        (0..50).for_each(|number| drop(outbox.send(vec![number]).unwrap()));
        (pool, outbox)
    }

    fn sent_to(&self, port: u16) -> Vec<u8> {
        let sent = self.sent.lock();
        sent.iter()
            .filter(|(to, _)| *to == port)
            .map(|(_, number)| *number)
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn it_leaves_a_frozen_broker_for_one_that_is_in_the_pool_or_replaces_it() {
    for (is_replaced, blocks_sends) in [(false, false), (false, true), (true, false), (true, true)] {
        let brokers = Brokers {
            is_first_frozen: true,
            blocks_sends,
            ..Brokers::default()
        };
        let (pool, outbox) = brokers.outbox(if is_replaced { &[1] } else { &[1, 2] }).await;
        if is_replaced {
            sleep(10 * SECOND).await;
            pool.set_servers(["127.0.0.1:2"]).unwrap();
        }
        timeout(3 * SECOND, outbox.drained()).await.unwrap().unwrap();
        assert_eq!(
            (brokers.sent_to(2), brokers.fake.open()),
            (Vec::from_iter(0..50), vec![2])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn slow_brokers_get_every_message_and_the_only_one_gets_none_twice() {
    for (ports, sends) in [(&[1][..], 50..=50), (&[1, 2], 51..=65), (&[1, 2, 3], 51..=65)] {
        let brokers = Brokers {
            delay: 20 * SECOND,
            ..Brokers::default()
        };
        let (_pool, outbox) = brokers.outbox(ports).await;
        timeout(300 * SECOND, outbox.drained()).await.unwrap().unwrap();
        let sent = brokers.sent.lock();
        assert!(sends.contains(&sent.len()), "{sent:?}");
    }
}
