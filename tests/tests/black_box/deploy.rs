//! The systemd units and the Compose file.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tokio::net::UnixDatagram;
use waypost_tests::{Folder, Group, Http, Member, Process, free_address, in_project, soon, until, waypost};

#[tokio::test]
async fn systemd_takes_every_unit_without_a_remark() {
    let dir = Folder::with(&[]);
    let mut units = Vec::new();
    for entry in fs::read_dir(in_project("deploy/systemd")).unwrap() {
        let path = entry.unwrap().path();
        let unit = fs::read_to_string(&path).unwrap();
        assert!(unit.contains("\nType=notify\n"));
        let unit = unit.replace("/usr/local/bin/waypost", waypost().get_program().to_str().unwrap());
        units.push(dir.write(path.file_name().unwrap().to_str().unwrap(), unit));
    }
    assert_eq!(units.len(), 6);
    let verified = Process::run(Command::new("systemd-analyze").arg("verify").args(units)).await;
    assert!(!verified.stderr.contains("waypost"), "{verified:?}");
    verified.ok();
}

/// The socket on which systemd hears that a program is ready.
struct Supervisor(UnixDatagram, Folder);

impl Supervisor {
    fn new() -> Self {
        let dir = Folder::with(&[]);
        Self(UnixDatagram::bind(dir.path("notify")).unwrap(), dir)
    }

    fn variable(&self) -> (std::ffi::OsString, std::ffi::OsString) {
        ("NOTIFY_SOCKET".into(), self.1.path("notify").into())
    }

    fn start(&self, member: &Member, arguments: &[&str]) -> Process {
        Process::start(
            waypost()
                .envs([self.variable()])
                .env("WAYPOST_ENDPOINTS", member.url())
                .args(arguments),
        )
    }

    async fn hears_ready(&self) {
        let mut message = [0; 64];
        let length = soon("a notification", self.0.recv(&mut message)).await.unwrap();
        assert_eq!(&message[..length], b"READY=1\n");
    }

    fn has_heard_nothing(&self) -> bool {
        self.0.try_recv(&mut [0; 64]).is_err()
    }
}

#[tokio::test]
async fn servers_and_sidecars_say_that_they_are_ready_once_they_are() {
    let supervisor = Supervisor::new();
    let mut group = Group::direct(&[]);
    group[0].env.push(supervisor.variable());
    group[0].start();
    group[0].answers("/readyz", 503).await;
    assert!(supervisor.has_heard_nothing());
    (1..3).for_each(|index| group[index].start());
    supervisor.hears_ready().await;
    let member = &group[0];
    assert_eq!(member.get("/readyz").await.status, 200);

    let mut relay = Member::new_relay(&member.url(), &[]);
    relay.env.push(supervisor.variable());
    relay.start();
    supervisor.hears_ready().await;
    relay.get("/v1/snapshot?consistency=local").await.ok();

    let _register = supervisor.start(member, &["register", "web", "--id", "1", "--address", "h:1"]);
    supervisor.hears_ready().await;
    member.read("services/web/1").await.ok();

    member.put("services/web/2", json!({"address": "other:1"})).await.ok();
    let waiting = supervisor.start(member, &["register", "web", "--id", "2", "--address", "h:2"]);
    waiting.prints("WARN").await;
    assert!(supervisor.has_heard_nothing());
    member.delete("services/web/2").await.ok();
    supervisor.hears_ready().await;
    assert!(member.read("services/web/2").await.text.contains("h:2"));

    let _elect = supervisor.start(member, &["elect", "job", "--", "cat"]);
    supervisor.hears_ready().await;

    let dir = Folder::with(&[("motd.j2", "{{ section('motd') }}")]);
    let arguments = [
        "render",
        &format!("{}:{}", dir.path("motd.j2"), dir.path("motd")),
        "--request-timeout=1s",
    ];
    let render = supervisor.start(member, &arguments);
    render.prints("motd").await;
    assert!(supervisor.has_heard_nothing());
    member.put("motd", r#""hello""#).await.ok();
    supervisor.hears_ready().await;
    assert_eq!(dir.read("motd"), "hello");

    drop(render);
    (0..3).for_each(|index| group[index].kill());
    let _render = supervisor.start(&group[0], &arguments);
    supervisor.hears_ready().await;
}

/// No container is started. The members run here, with the variables that Compose would give them.
#[tokio::test]
async fn compose_takes_its_file_and_the_members_that_it_describes_form_a_group() {
    let arguments = [
        "--file",
        &in_project("deploy/compose.yaml"),
        "config",
        "--format",
        "json",
    ];
    let config: Value =
        serde_json::from_str(&Process::run(Command::new("docker-compose").args(arguments)).await.ok()).unwrap();
    let services = config["services"].as_object().unwrap();
    let dir = Folder::with(&[("root-token", "the-root"), ("cluster-secret", "the-secret")]);
    let addresses: Vec<_> = services
        .keys()
        .map(|name| (name, free_address(), free_address()))
        .collect();
    let for_this_machine = |value: &Value| {
        let value = value.as_str().unwrap().replace("/run/secrets", dir.root());
        addresses.iter().fold(value, |value, (name, _, peer)| {
            value.replace(&format!("={name}:7401"), &format!("={peer}"))
        })
    };
    let mut members = Vec::new();
    for (name, client, peer) in &addresses {
        let environment = services[*name]["environment"].as_object().unwrap().iter();
        let mut command = waypost();
        command.envs(environment.map(|(variable, value)| (variable, for_this_machine(value))));
        command.args([
            "serve",
            &format!("--listen={client}"),
            &format!("--peer-listen={peer}"),
            "--data-dir",
            &dir.path(name),
        ]);
        members.push(Process::start(&mut command));
    }
    let root = Http::new(addresses[0].1).bearer("the-root");
    until("the group is ready", async || {
        root.try_send("GET", "/readyz", "")
            .await
            .is_ok_and(|reply| reply.status == 200)
    })
    .await;
    let published = services.values().map(|service| {
        json!(format!(
            "http://127.0.0.1:{}",
            service["ports"][0]["published"].as_str().unwrap()
        ))
    });
    assert_eq!(
        crate::column(&root.get("/v1/members").await.ok()["members"], "url"),
        published.collect::<Value>()
    );
}
