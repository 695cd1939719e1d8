//! Calls that are under way while masters and buckets move.

use super::*;

const READ_MODES: [Mode; 4] = [
    Mode::Read,
    Mode::NearestReplica,
    Mode::BalancedRead,
    Mode::BalancedReplica,
];

/// Makes instance 12 the master by a claim, while 11 still says that it is master.
fn claim(fake: &Fake, router: &Router<Fake>) {
    let mut view = fake.view();
    let replicaset = view.replicasets.get_mut("rs1").unwrap();
    replicaset.master = Some("12".into());
    replicaset.term = 1;
    fake.0.lock().masters.insert(12);
    router.set_view(view).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waits_for_its_connection_does_not_go_to_a_master_that_is_deposed_meanwhile() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    fake.0.lock().handshake = SECOND / 2;
    let write = router.call(1, Mode::Write, |port| fake.serve(*port, 1, Mode::Write));
    let (answer, ()) = tokio::join!(write.into_future(), async {
        sleep(SECOND / 4).await;
        claim(&fake, &router);
    });
    assert_eq!(answer, Ok(12));
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_on_a_deposed_master_is_repeated_or_in_doubt_and_a_quick_one_ends() {
    for (millis, is_idempotent, expected) in [(900, true, Ok(12)), (900, false, Err(true)), (20, false, Ok(11))] {
        let fake = &Fake::new(1);
        let router = fake.router(2).await;
        let write = router.call(1, Mode::Write, |port| async move {
            sleep(Duration::from_millis(millis)).await;
            fake.serve(*port, 1, Mode::Write).await
        });
        let write = if is_idempotent { write.idempotent() } else { write };
        let (answer, ()) = tokio::join!(write.into_future(), async {
            sleep(Duration::from_millis(10)).await;
            claim(fake, &router);
        });
        assert_eq!(answer.map_err(|error| error.may_have_applied()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_others_are_asked_at_once_for_a_bucket_whose_replicaset_has_no_instance_left() {
    let fake = Fake::new(2);
    let router = fake.router(NEVER).await;
    let mut view = fake.view();
    let started = Instant::now();
    let emptied = view.replicasets.get_mut("rs1").unwrap();
    emptied.master = None;
    emptied.instances = BTreeMap::new();
    fake.0.lock().owners.insert(1, 2);
    router.set_view(view).unwrap();
    assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(21));
    assert!(started.elapsed() < SECOND / 10);
}

#[tokio::test(start_paused = true)]
async fn one_moved_bucket_of_a_batch_makes_the_router_find_the_others_that_have_moved() {
    let fake = Fake::new(2);
    fake.0.lock().owners.extend((3..=3000).map(|bucket| (bucket, 1)));
    let router = fake.router(NEVER).await;
    fake.0.lock().owners.extend((10..20).map(|bucket| (bucket, 2)));
    let refuse = |bucket| {
        router.call(1, Mode::Write, move |_| async move {
            Err::<(), _>(Fault::bucket_moved(bucket, None, None))
        })
    };
    assert!(matches!(refuse(3001).await, Err(Error::Invalid(_))));
    assert_eq!(refuse(10).await, Err(Error::BucketMoved(10)));
    let replicaset = |bucket| {
        router
            .route(bucket, Mode::Write)
            .unwrap()
            .unwrap()
            .replicaset()
            .to_owned()
    };
    assert_eq!([1, 10].map(replicaset), ["rs1", "rs2"]);
    sleep(SECOND).await;
    assert_eq!([19, 20].map(replicaset), ["rs2", "rs1"]);
}

#[tokio::test(start_paused = true)]
async fn no_read_goes_to_a_deposed_master() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    claim(&fake, &router);
    for mode in READ_MODES.repeat(3) {
        assert_ne!(fake.call(&router, 1, mode).await.unwrap(), 11);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_about_a_bucket_does_not_undo_a_newer_redirect() {
    for is_lookup in [true, false] {
        let fake = Fake::new(2);
        let router = fake.router(NEVER).await;
        let shared = &router.0.shared;
        let table = shared.table.load_full();
        fake.0.lock().buckets_delay = SECOND / 2;
        let check = async {
            if is_lookup {
                checks::look_up_bucket(shared, 1).await;
            } else {
                checks::discover_buckets(shared, 0, table.route(1).unwrap().1).await;
            }
        };
        tokio::join!(check, async {
            sleep(SECOND / 10).await;
            fake.0.lock().owners.insert(1, 2);
            assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(21));
        });
        assert_eq!(router.route(1, Mode::Write).unwrap().unwrap().replicaset(), "rs2");
    }
}

#[tokio::test(start_paused = true)]
async fn no_read_goes_to_an_instance_that_is_syncing_or_down_although_it_answers() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    let mut view = fake.view();
    let instances = &mut view.replicasets.get_mut("rs1").unwrap().instances;
    instances.get_mut("12").unwrap().state = waypost_api::InstanceState::Syncing;
    instances.get_mut("13").unwrap().state = waypost_api::InstanceState::Down;
    router.set_view(view).unwrap();
    for mode in READ_MODES.repeat(3) {
        assert_eq!(fake.call(&router, 1, mode).await, Ok(11));
    }
    router.set_view(fake.view()).unwrap();
    assert_eq!(fake.call(&router, 1, Mode::Read).await, Ok(12));
}

#[tokio::test(start_paused = true)]
async fn once_the_claim_is_deleted_the_router_follows_the_databases_own_choice() {
    let fake = Fake::new(1);
    let router = fake.router(2).await;
    let mut claimed = fake.view();
    let replicaset = claimed.replicasets.get_mut("rs1").unwrap();
    replicaset.claim = Some("11".into());
    replicaset.term = 1;
    router.set_view(claimed).unwrap();
    fake.0.lock().down.insert(11);
    fake.0.lock().masters = [13].into();
    assert!(fake.call(&router, 1, Mode::Write).await.is_err());
    router.set_view(fake.view()).unwrap();
    assert_eq!(fake.call(&router, 1, Mode::Write).await, Ok(13));
}
