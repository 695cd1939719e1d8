//! Calls while servers are frozen or slow.

use super::*;

/// Answers calls after `delay`, except on the servers that are frozen.
#[derive(Default)]
struct Servers {
    delay: Duration,
    frozen: Mutex<BTreeSet<u16>>,
    /// The server of each run of a call's work.
    runs: Mutex<Vec<u16>>,
}

impl Servers {
    fn with_delay(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }

    async fn serve(&self, connection: Arc<Connection>) -> Result<u16, Fault> {
        self.runs.lock().push(connection.port);
        if self.frozen.lock().contains(&connection.port) {
            std::future::pending::<()>().await;
        }
        sleep(self.delay).await;
        Ok(connection.port)
    }

    fn runs_on(&self, port: u16) -> usize {
        self.runs.lock().iter().filter(|run| **run == port).count()
    }
}

async fn connected(fake: &Fake, ports: &[u16], max_servers: usize) -> Pool<Fake> {
    let pool = fake.pool(ports).max_servers(max_servers).build().unwrap();
    sleep(2 * SECOND).await;
    pool
}

#[tokio::test(start_paused = true)]
async fn calls_go_around_a_frozen_server_try_it_now_and_then_and_return_to_it() {
    for has_handshake in [false, true] {
        let fake = Fake::default();
        let pool = connected(&fake, &[1, 2, 3], 3).await;
        let servers = Servers::with_delay(SECOND / 100);
        let call_for = async |seconds: u32| {
            let end = Instant::now() + seconds * SECOND;
            let caller = async || {
                while Instant::now() < end {
                    pool.call(|to| servers.serve(to)).idempotent().await.unwrap();
                }
            };
            join_all([(); 4].map(|()| caller())).await;
        };
        servers.frozen.lock().insert(1);
        if has_handshake {
            fake.0.lock().hanging.insert(1);
        }
        call_for(32).await;
        let answered = servers.runs_on(2) + servers.runs_on(3);
        assert!(answered > 11_000 && servers.runs_on(1) <= 4 + 5, "{answered}");

        servers.frozen.lock().clear();
        fake.0.lock().hanging.clear();
        call_for(35).await;
        assert!(servers.runs_on(1) > 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_of_one_connection_moves_and_a_call_that_is_not_idempotent_is_sent_once() {
    let fake = Fake::default();
    let pool = connected(&fake, &[1, 2], 1).await;
    let servers = Servers::default();
    servers.frozen.lock().insert(1);
    let (first, second) = tokio::join!(pool.call(|to| servers.serve(to)).into_future(), async {
        sleep(2 * SECOND).await;
        pool.call(|to| servers.serve(to)).await
    });
    sleep(SECOND).await;
    assert!(first.unwrap_err().may_have_applied());
    assert_eq!(
        (second, servers.runs.into_inner(), fake.open()),
        (Ok(2), vec![1, 2], vec![2])
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_call_succeeds_and_does_not_move_the_pool() {
    for ports in [&[1][..], &[1, 2, 3]] {
        let fake = Fake::default();
        let pool = connected(&fake, ports, 1).await;
        let servers = Servers::with_delay(9 * SECOND);
        assert_eq!(pool.call(|to| servers.serve(to)).idempotent().await, Ok(1));
        sleep(SECOND).await;
        assert_eq!((servers.runs.lock().len(), fake.open()), (ports.len(), vec![1]));
    }
}

#[tokio::test(start_paused = true)]
async fn servers_that_are_all_slow_are_all_used_and_calls_soon_run_only_once() {
    let pool = connected(&Fake::default(), &[1, 2, 3], 3).await;
    let servers = Servers::with_delay(3 * SECOND);
    for _ in 0..2 {
        servers.runs.lock().clear();
        for _ in 0..12 {
            pool.call(|to| servers.serve(to)).idempotent().await.unwrap();
        }
    }
    assert_eq!([1, 2, 3].map(|port| servers.runs_on(port)), [4, 4, 4]);
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_early_still_get_around_a_frozen_server() {
    let pool = connected(&Fake::default(), &[1, 2], 2).await;
    let servers = Servers::default();
    servers.frozen.lock().insert(1);
    for _ in 0..100 {
        let _ = tokio::time::timeout(SECOND / 4, pool.call(|to| servers.serve(to))).await;
        sleep(SECOND / 20).await;
    }
    assert_eq!(servers.runs_on(1), 4);
}

#[tokio::test(start_paused = true)]
async fn a_call_never_gets_the_answer_of_one_that_left_for_another_server() {
    for (pause, expected) in [(3 * SECOND / 2, Ok("second")), (5 * SECOND, Err(true))] {
        let pool = connected(&Fake::default(), &[1, 2], 1).await;
        let resumes = Instant::now() + pause;
        // The first server echoes its requests in order, once its pause is over.
        let socket = &tokio::sync::Mutex::new(std::collections::VecDeque::new());
        let echo = |request: &'static str| {
            pool.call(move |connection| async move {
                if connection.port == 2 {
                    return Ok(request);
                }
                let mut socket = socket.lock().await;
                socket.push_back(request);
                tokio::time::sleep_until(resumes).await;
                Ok(socket.pop_front().unwrap())
            })
        };
        let (first, second) = tokio::join!(echo("first").idempotent(), echo("second"));
        assert_eq!(first, Ok("first"));
        assert_eq!(second.map_err(|error| error.may_have_applied()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_hangs_again_gives_way_to_a_server_that_works() {
    let fake = Fake::default();
    fake.0.lock().hanging.insert(1);
    let pool = fake.pool(&[1, 2]).max_servers(2).build().unwrap();
    sleep(3 * SECOND + SECOND / 2).await;
    let broken = pool.call(|_| async { Err::<(), _>(Fault::Broken("reset".into())) });
    assert!(broken.await.is_err());
    let call = pool.call(|connection| async move { Ok(connection.port) });
    assert_eq!(call.timeout(SECOND / 10).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn whichever_server_freezes_idempotent_calls_succeed_and_others_run_once() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let fake = Fake::default();
        let max_servers = rng.usize(1..=3);
        let per_server = rng.usize(1..=2);
        let pool = fake
            .pool(&[1, 2, 3])
            .selector(Shuffled(rng.fork()))
            .max_servers(max_servers)
            .connections(per_server)
            .build()
            .unwrap();
        let servers = &Servers::with_delay(SECOND / 100);
        for _ in 0..10 {
            let frozen = rng.u16(1..=3);
            *servers.frozen.lock() = [frozen].into();
            fake.0.lock().hanging = if rng.bool() { [frozen].into() } else { [].into() };
            let caller = async |mut rng: fastrand::Rng| {
                for _ in 0..10 {
                    sleep(Duration::from_millis(rng.u64(..500))).await;
                    let mut runs = 0;
                    let call = pool.call(|to| {
                        runs += 1;
                        servers.serve(to)
                    });
                    if rng.u8(..4) > 0 {
                        assert_eq!(call.idempotent().await.map(drop), Ok(()), "seed {seed}");
                    } else {
                        let _ = call.await;
                        assert_eq!(runs, 1, "seed {seed}");
                    }
                }
            };
            join_all([(); 3].map(|()| caller(rng.fork()))).await;
        }
        servers.frozen.lock().clear();
        fake.0.lock().hanging.clear();
        for _ in 0..100 {
            pool.call(|to| servers.serve(to)).await.unwrap();
            sleep(SECOND).await;
        }
        assert_eq!(fake.open().len(), max_servers * per_server, "seed {seed}");
    }
}
