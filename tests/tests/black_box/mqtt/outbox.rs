//! An outbox against Mosquitto, with refusals and at the broker's own limits.

use std::collections::BTreeSet;

use rustix::process::Signal;
use waypost_client::{
    Error, Outbox, Pool,
    outbox::Publisher,
    pool::{Confirmation, ConnectError, Connector, Fault, Target},
};
use waypost_tests::{Mosquitto, PATIENCE, Process, soon, until};

use super::protocol::{Connection, Mqtt};

/// Publishes to `readings` at QoS 2. MQTT 3.1.1 has no refusal, so it refuses "poison" by itself.
struct Readings {
    limit: Option<usize>,
}

impl Connector for Readings {
    type Connection = Connection;

    async fn connect(&self, target: Target) -> Result<Connection, ConnectError> {
        Mqtt {
            client_id: "outbox".into(),
            is_durable: false,
            subscription: None,
        }
        .connect(target)
        .await
    }
}

impl Publisher for Readings {
    async fn publish(&self, connection: &Connection, message: &[u8]) -> Result<Confirmation, Fault> {
        if message == b"poison" {
            return Err(Fault::Failed("not a reading".into()));
        }
        connection.publish("readings", 2, message)
    }

    fn max_in_flight(&self, _: &Connection) -> Option<usize> {
        self.limit
    }
}

/// Starts the broker, with a durable subscription that collects the readings.
async fn start(mosquitto: &Mosquitto, limit: Option<usize>) -> (Process, Pool<Readings>) {
    let broker = mosquitto.start().await;
    Process::run(mosquitto.reader("readings").arg("-E")).await.ok();
    let pool = Pool::builder(Readings { limit })
        .servers([mosquitto.address.to_string()])
        .build()
        .unwrap();
    pool.connected().await.unwrap();
    (broker, pool)
}

/// Delivers what is left, and returns all that has reached the subscription.
async fn delivered(mosquitto: &Mosquitto, outbox: &Outbox<Readings>) -> Vec<u32> {
    let reader = Process::start(&mut mosquitto.reader("readings"));
    soon("the outbox to drain", outbox.drained()).await.unwrap();
    outbox.send("end").unwrap();
    reader.prints("end").await;
    reader.stdout().lines().map_while(|line| line.parse().ok()).collect()
}

#[tokio::test]
async fn a_refusal_ends_with_its_message_so_no_good_message_is_removed() {
    let mosquitto = Mosquitto::new();
    let (_broker, pool) = start(&mosquitto, None).await;
    let outbox = Outbox::builder(pool).await.unwrap();
    outbox.send("poison").unwrap();
    for number in 0..20 {
        outbox.send(number.to_string()).unwrap();
    }
    until("the refusal shows", async || outbox.last_error().is_some()).await;
    while let Some(Error::Failed(_)) = outbox.last_error() {
        assert_eq!(outbox.remove(0), Ok(Some("poison".into())));
    }
    assert_eq!(delivered(&mosquitto, &outbox).await, Vec::from_iter(0..20));
}

#[tokio::test]
async fn no_message_of_qos_2_is_lost_through_three_restarts_of_a_broker_with_default_limits() {
    const MESSAGES: u32 = 1500;
    // The queue is for the subscription. It is large enough for all, and the limit in flight stays 20.
    let mosquitto = Mosquitto::with("max_queued_messages 10000");
    let (mut broker, pool) = start(&mosquitto, None).await;
    let outbox = Outbox::builder(pool).await.unwrap();
    for number in 0..MESSAGES {
        outbox.send(number.to_string()).unwrap();
        if matches!(number, 400 | 800 | 1200) {
            until("some are confirmed", async || outbox.len() < 300).await;
            broker.signal(Signal::TERM);
            broker.finish().await;
            broker = mosquitto.start().await;
        }
    }
    assert_eq!(
        BTreeSet::from_iter(delivered(&mosquitto, &outbox).await).len(),
        MESSAGES as usize
    );
}

#[tokio::test]
async fn a_publisher_keeps_the_window_within_the_limit_of_its_broker() {
    let mosquitto = Mosquitto::with("max_queued_messages 10000\nmax_inflight_messages 3");
    let (_broker, pool) = start(&mosquitto, Some(3)).await;
    let outbox = Outbox::builder(pool).window(64).await.unwrap();
    for number in 0..200 {
        outbox.send(number.to_string()).unwrap();
    }
    assert_eq!(delivered(&mosquitto, &outbox).await, Vec::from_iter(0..200));
}

#[tokio::test]
async fn an_outbox_leaves_a_frozen_broker_whether_or_not_that_is_replaced_in_the_pool() {
    for is_replaced in [true, false] {
        let [first, second] = [Mosquitto::new(), Mosquitto::new()];
        let (frozen, pool) = start(&first, None).await;
        let _broker = second.start().await;
        Process::run(second.reader("readings").arg("-E")).await.ok();
        // With a timeout this long, only the broker's silence can make the outbox move.
        let outbox = Outbox::builder(pool.clone())
            .confirm_timeout(10 * PATIENCE)
            .await
            .unwrap();

        frozen.signal(Signal::STOP);
        for number in 0..50 {
            outbox.send(number.to_string()).unwrap();
        }
        // This lets the outbox start on the frozen broker before the list changes.
        tokio::task::yield_now().await;
        let mut servers = vec![second.address.to_string()];
        if !is_replaced {
            servers.push(first.address.to_string());
        }
        pool.set_servers(servers).unwrap();
        let arrived = BTreeSet::from_iter(delivered(&second, &outbox).await);
        assert_eq!(arrived, BTreeSet::from_iter(0..50));
    }
}
