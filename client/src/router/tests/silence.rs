//! Reads while instances are frozen or slow.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_read_with_a_short_timeout_keeps_time_for_another_instance() {
    for mode in [
        Mode::Read,
        Mode::NearestReplica,
        Mode::BalancedRead,
        Mode::BalancedReplica,
    ] {
        let fake = Fake::new(1);
        let router = fake.router(2).await;
        fake.0.lock().frozen.insert(12);
        for _ in 0..20 {
            let read = router.call(1, mode, |port| fake.serve(*port, 1, mode));
            assert!(matches!(read.timeout(SECOND / 2).await, Ok(11 | 13)), "{mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_answers_checks_and_no_read_gets_only_trials_until_it_answers() {
    let fake = &Fake::new(1);
    let router = fake.router(2).await;
    let unanswered = &Mutex::new(0);
    let read = async |is_stalled: bool| {
        sleep(SECOND / 10).await;
        let read = router.call(1, Mode::Read, |port| async move {
            if is_stalled && *port == 12 {
                *unanswered.lock() += 1;
                std::future::pending::<()>().await;
            }
            fake.serve(*port, 1, Mode::Read).await
        });
        read.await
    };
    for _ in 0..600 {
        assert_eq!(read(true).await, Ok(13));
    }
    let unanswered = *unanswered.lock();
    assert!((4..=8).contains(&unanswered), "{unanswered}");
    sleep(30 * SECOND).await;
    assert_eq!((read(false).await, read(false).await), (Ok(12), Ok(12)));
}

#[tokio::test(start_paused = true)]
async fn a_long_read_succeeds_although_it_keeps_its_instance_from_answering_checks() {
    let fake = &Fake::new(1);
    let router = fake.router(2).await;
    let read = router.call(1, Mode::Read, |port| async move {
        fake.0.lock().frozen.insert(*port);
        sleep(9 * SECOND).await;
        Ok(*port)
    });
    assert_eq!(read.await, Ok(12));
}
