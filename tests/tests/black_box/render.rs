mod cache;
mod deployments;
mod drains;
mod files;
mod new_group;
mod secrets;

use std::{
    fs::{self, Permissions},
    net::SocketAddr,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use rustix::process::Signal;
use serde_json::json;
use waypost_tests::{Folder, Http, Member, NGINX_TEMP_PATHS, Process, free_address, in_project, until, waypost};

use crate::serving::fails_with_one_line;

pub(crate) fn pair(dir: &Folder, template: &str) -> String {
    format!("{}:{}", dir.write("in.j2", template), dir.path("out"))
}

/// `waypost` as root of a new user namespace, with the further `namespaces`, after the shell has run `setup` there.
fn unshared(member: &Member, namespaces: &[&str], setup: &str) -> Command {
    let waypost = waypost();
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user"]).args(namespaces);
    command
        .args(["sh", "-c", &format!("{setup} && exec \"$0\" \"$@\"")])
        .arg(waypost.get_program());
    for (name, _) in waypost.get_envs() {
        command.env_remove(name);
    }
    command.env("WAYPOST_ENDPOINTS", member.url());
    command
}

#[tokio::test]
async fn a_value_keeps_its_spelling_through_operators() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    member
        .put("v", r#"{"image":1.10,"backoff":1.1,"commit":12345e7,"tls":true}"#)
        .await
        .ok();
    let template =
        r#"{% set v = section("v") %}{{ v.image }} {{ "g" ~ v.commit }} {{ "tls=" ~ v.tls }} {{ v.image * 2 }}"#;
    member.cli(&["render", "--once", &pair(&dir, template)]).await.ok();
    assert_eq!(dir.read("out"), "1.10 g12345e7 tls=true 2.2");
}

#[tokio::test]
async fn a_template_includes_files_below_its_folder_and_reads_the_environment() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[
        (
            "t/parts/a.j2",
            "{% include 'b.j2' %} {{ env('ZONE') }} {{ env('UNSET', default='-') }}",
        ),
        ("t/parts/b.j2", "{{ 'v' ~ section('v') }}"),
        ("t/parts/bad.j2", "\n{{ env('UNSET') }}"),
        ("private", "text"),
    ]);
    member.put("v", "1.10").await.ok();
    let render = async |included: &str| {
        let template = dir.write("t/main.j2", format!("{{% include '{included}' %}}"));
        let arguments = ["render", "--once", &format!("{template}:{}", dir.path("out"))];
        Process::run(
            waypost()
                .args(arguments)
                .env("WAYPOST_ENDPOINTS", member.url())
                .env("ZONE", "eu"),
        )
        .await
    };
    render("parts/a.j2").await.ok();
    render("parts/bad.j2").await.failed(&["bad.j2, line 2", "UNSET"]);
    render("parts/none.j2").await.failed(&["main.j2, line 1", "none.j2"]);
    for outside in ["../private", &dir.path("private")] {
        render(outside).await.failed(&["cannot include"]);
    }
    assert_eq!(dir.read("out"), "v1.10 eu -");

    let pair = format!(
        "{}:{}",
        dir.write("t/main.j2", "{% include 'parts/b.j2' %}"),
        dir.path("out")
    );
    let renderer = Process::start(waypost().args(["render", &pair]).env("WAYPOST_ENDPOINTS", member.url()));
    until("it has rendered", async || dir.read("out") == "v1.10").await;
    dir.write("t/parts/b.j2", "{{");
    renderer.signal(Signal::HUP);
    renderer.prints("the old templates stay in use").await;
    member.put("v", 2).await.ok();
    until("it goes on with the old include", async || dir.read("out") == "v2").await;
}

#[tokio::test]
async fn an_error_does_not_quote_a_value() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    member.put("db", r#""postgres://app:hunter2@db/shop""#).await.ok();
    for filter in ["host", "port"] {
        let template = pair(&dir, &format!("{{{{ section('db')|{filter} }}}}"));
        let error = member.cli(&["render", "--once", &template]).await.failed(&["line 1"]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn templates_read_sections_services_and_clusters_with_their_digits_and_order() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    for (name, value) in [
        (
            "app/a",
            r#"{"z":1.10,"big":123456789012345678901234567890,"on":true,"none":null,"next":"other","t":"<{{ x }}>"}"#,
        ),
        ("other", "[1,2]"),
        (
            "services/web/1",
            r#"{"address":"[::1]:80","tags":["new"],"external_address":"w.example:443"}"#,
        ),
        ("services/web/2", r#"{"address":"b:80","healthy":false}"#),
        (
            "clusters/c/topology",
            r#"{"replicasets":{"r":{"master":"i","instances":{"i":{"address":"i:1"}}}}}"#,
        ),
    ] {
        member.put(name, value).await.ok();
    }
    let render = async |template: &str| member.cli(&["render", "--once", &pair(&dir, template)]).await;
    for (template, expected) in [
        (
            "{% for k, v in section('app/a')|items %}{{ k }}={{ v }} {% endfor %}\n",
            "z=1.10 big=123456789012345678901234567890 on=true none=null next=other t=<{{ x }}> \n",
        ),
        (
            "\u{feff}{{ section('app/a').z > 1 }} {{ section(section('app/a').next)|tojson }}",
            "true [1,2]",
        ),
        (
            "{% set a = section('app/a') %}{{ [a.z, a.on, a.none]|join(' ') }} {{ {'z': a.z, 't': [a.t]}|tojson(indent=1) }}",
            "1.10 true null {\n \"z\": 1.10,\n \"t\": [\n  \"\\u003c{{ x }}\\u003e\"\n ]\n}",
        ),
        (
            "{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}{{ service('web')|join(attribute='id') }}",
            "11",
        ),
        (
            "{{ sections('app')|list|join }} {{ section('absent', default=7) }} {{ section('other', raw=true) }}",
            "app/a 7 [1,2]",
        ),
        (
            "{% for s in services() %}{% for e in service(s) %}{{ e.address|host }} {{ e.address|port }}{% endfor %}{% endfor %}",
            "::1 80",
        ),
        (
            "{{ service('web', all=true)|length }} {{ service('web', tag='new', external=true)[0].address }}",
            "2 w.example:443",
        ),
        (
            "{{ service('none', allow_empty=true)|length }} {{ cluster('c').replicasets.r.master }}",
            "0 i",
        ),
    ] {
        render(template).await.ok();
        assert_eq!(dir.read("out"), expected);
    }
    for (template, cause) in [
        (
            "\n{{ section('app/a').misspelt }}",
            "in.j2, line 2: `(...).misspelt` is undefined",
        ),
        ("{{ service('web')|map(attribute='adress')|join(',') }}", "undefined"),
        ("{{ [section('app/a').misspelt]|tojson }}", "undefined"),
        ("{{ section('absent') }}", "no section \"absent\""),
        ("{{ service('web', tag='old') }}", "has no endpoints"),
        ("{{ service('web', tags='new') }}", "tags"),
        ("{{ cluster('none') }}", "no replicasets"),
        ("{{ section('a//b') }}", "is not a name"),
        ("{% for %}", "line 1"),
    ] {
        fails_with_one_line(&render(template).await, 1, cause);
        assert_eq!(dir.read("out"), "0 i");
    }
    member
        .cli(&[
            "render",
            "--once",
            "--allow-empty",
            &pair(&dir, "{{ service('none') }}"),
        ])
        .await
        .ok();
    assert_eq!(dir.read("out"), "[]");
}

#[tokio::test]
async fn a_file_that_fails_its_check_is_refused_and_the_last_good_one_stays() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[("real", "old")]);
    let tree = Folder::with(&[]);
    symlink("real", dir.path("out"))
        .and(fs::set_permissions(dir.path("real"), Permissions::from_mode(0o640)))
        .unwrap();
    let reload = format!("cat {} >> {}", dir.path("out"), dir.path("reloads"));
    let check = r#"! grep bad "$WAYPOST_FILE""#;
    let template = pair(&dir, "{{ section('app') }},");
    let render = member.start_cli(&[
        "render", &template, "--check", check, "--reload", &reload, "--ack", "r1",
    ]);
    member.answers("/v1/sections/acks/app/r1", 200).await;
    let apply = async |value: &str| {
        tree.write("app.txt", value);
        member.cli(&["apply", tree.root(), "--wait"]).await
    };
    assert!(apply("one").await.ok().ends_with("applied by 1 subscriber\n"));
    apply("bad").await.failed(&["r1 refused", "the check failed", "bad,"]);
    assert_eq!(dir.read("out"), "one,");
    apply("one").await.ok();
    apply("two").await.ok();
    assert_eq!(
        (dir.read("real"), dir.read("reloads")),
        ("two,".into(), "one,two,".into())
    );
    assert_eq!(
        fs::metadata(dir.path("real")).unwrap().permissions().mode() & 0o777,
        0o640
    );

    render.signal(Signal::TERM);
    render.finish().await.ok();
    member.read("acks/app/r1").await.problem(404, "not_found");
    assert_eq!(fs::read_dir(dir.root()).unwrap().count(), 4, "no draft is left");
}

#[tokio::test]
async fn a_reload_that_failed_is_owed_until_it_succeeds() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let template = pair(&dir, "text");
    let render = async |reload: &str| {
        member
            .cli(&[
                "render",
                "--once",
                &template,
                "--reload",
                reload,
                "--command-timeout",
                "1s",
            ])
            .await
    };
    render("exit 3").await.failed(&["the reload failed", "3"]);
    render("sleep 100").await.failed(&["no answer in 1s"]);
    assert_eq!(render("echo reloaded").await.stderr, "reloaded\n");
    assert_eq!(render("exit 3").await.ok(), "");
}

#[tokio::test]
async fn a_burst_is_one_render_and_an_outage_changes_nothing() {
    let mut member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    member.put("n", 0).await.ok();
    let template = pair(&dir, "{{ section('n') }}");
    let render = member.start_cli(&["render", &template, "--debounce", "3s"]);
    render.prints("wrote").await;
    for n in 1..=10 {
        member.put("n", n).await.ok();
    }
    until("the last is rendered", async || dir.read("out") == "10").await;
    member.kill();
    member
        .cli(&["render", "--once", &template])
        .await
        .failed(&["unavailable"]);
    assert_eq!(dir.read("out"), "10");
    member.start();
    member.client().put("n", &11).await.unwrap();
    until("it follows again", async || dir.read("out") == "11").await;
    assert!(render.stderr().matches("wrote").count() <= 3, "{}", render.stderr());
}

async fn backend(name: &str) -> (SocketAddr, Process, Folder) {
    let address = free_address();
    let http = format!("access_log off; {NGINX_TEMP_PATHS} server {{ listen {address}; return 200 {name}; }}");
    let dir = Folder::with(&[(
        "nginx.conf",
        &format!("daemon off; master_process off; pid pid; events {{}} http {{ {http} }}"),
    )]);
    let process = Process::start(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p", dir.root()]));
    until("it serves", async || {
        Http::new(address).try_send("GET", "/", "").await.is_ok()
    })
    .await;
    (address, process, dir)
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_loaded_nginx_endpoints_come_drain_and_go_with_no_failed_request() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let address = free_address();
    member.put("config/proxy", json!({"listen": address})).await.ok();
    let register = async |id: &str| {
        let (address, process, dir) = backend(id).await;
        let sidecar = member.start_cli(&["register", "web", "--id", id, "--address", &address.to_string()]);
        (sidecar, process, dir)
    };
    let mut serving = register("b0").await;

    // With no second try, nginx hides no request that goes to a dead endpoint.
    let template = fs::read_to_string(in_project("examples/nginx/nginx.conf.j2")).unwrap();
    let template = template.replace(
        "http {",
        &format!("http {{ access_log off; proxy_next_upstream off; {NGINX_TEMP_PATHS}"),
    );
    let nginx = format!(
        "nginx -e stderr -p {} -g 'pid pid; daemon off; error_log stderr notice;'",
        dir.root()
    );
    let check = format!("{nginx} -t -q -c \"$WAYPOST_FILE\"");
    let reload = format!("test ! -s {} || {nginx} -c out -s reload", dir.path("pid"));
    let render = member.start_cli(&["render", &pair(&dir, &template), "--check", &check, "--reload", &reload]);
    render.prints("wrote").await;
    let proxy = Process::start(Command::new("sh").args(["-c", &format!("exec {nginx} -c out")]));
    let http = Http::new(address);
    until("nginx serves", async || http.try_send("GET", "/", "").await.is_ok()).await;

    let is_over = AtomicBool::new(false);
    let answered = AtomicU64::new(0);
    let load = futures_util::future::join_all((0..8).map(async |_| {
        while !is_over.load(SeqCst) {
            let reply = http.get("/").await;
            assert_eq!(reply.status, 200, "{}", reply.text);
            answered.fetch_add(1, SeqCst);
        }
    }));
    let churn = async {
        for round in 1..=3 {
            let old = format!("b{}", round - 1);
            let new = format!("b{round}");
            let next = register(&new).await;
            until("the new endpoint is in use", async || http.get("/").await.text == new).await;
            member.cli(&["drain", "web", &old]).await.ok();
            let exits = || proxy.stderr().matches("exited with code 0").count();
            until("the workers that knew the old one are gone", async || {
                exits() == 2 * round
            })
            .await;
            let (sidecar, backend, _dir) = std::mem::replace(&mut serving, next);
            drop(backend);
            sidecar.signal(Signal::TERM);
            sidecar.finish().await.ok();
        }
        let complaints = || render.stderr().matches("has no endpoints").count();
        let before = complaints();
        member.cli(&["drain", "web", "b3"]).await.ok();
        until("the last endpoint stays", async || complaints() > before).await;
        let so_far = answered.load(SeqCst);
        until("more requests pass", async || answered.load(SeqCst) > so_far + 200).await;
        is_over.store(true, SeqCst);
    };
    tokio::join!(load, churn);
}

#[tokio::test]
async fn apply_waits_for_a_renderer_of_a_prefix_when_sections_come_and_go() {
    let secrets = waypost_tests::Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let token = member
        .bearer("the-root")
        .post("/v1/tokens", r#"{"name":"ci","write":["web/hosts"]}"#)
        .await
        .ok();
    let dir = Folder::with(&[("token", token["secret"].as_str().unwrap())]);
    let tree = Folder::with(&[("web/hosts/a.yaml", "port: 80")]);
    let apply = async || {
        member
            .cli(&[
                "apply",
                tree.root(),
                "--wait",
                "--expect=0",
                "--prune",
                "web/hosts",
                "--token-file",
                &dir.path("token"),
            ])
            .await
    };
    apply().await.ok();
    let template = "{% for _, host in sections('web/hosts')|items %}{{ host.port }} {% endfor %}{{ sections('web/hosts')['web/hosts/a'].port }}";
    let _render = member.start_cli(&[
        "render",
        &pair(&dir, template),
        "--ack",
        "r",
        "--token-file",
        &secrets.path("root"),
    ]);
    until("it has acknowledged", async || {
        member.bearer("the-root").get("/v1/snapshot?prefix=acks").await.ok()["sections"][1].is_object()
    })
    .await;

    tree.write("web/hosts/b.yaml", "prot: 81");
    apply().await.failed(&["r refused \"web/hosts/b\""]);
    tree.write("web/hosts/b.yaml", "port: 81");
    tree.write("web/hosts/c.yaml", "port: 82");
    apply().await.ok();
    assert_eq!(dir.read("out"), "80 81 82 80");

    fs::remove_file(tree.path("web/hosts/b.yaml")).unwrap();
    assert!(apply().await.ok().ends_with("applied by 1 subscriber\n"));
    assert_eq!(dir.read("out"), "80 82 80");
    fs::remove_file(tree.path("web/hosts/a.yaml")).unwrap();
    apply().await.failed(&["r refused \"web/hosts/a\""]);
}

#[tokio::test]
async fn the_nginx_example_promotes_backups_when_nothing_else_is_left() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    member.put("config/proxy", r#"{"listen":80}"#).await.ok();
    member
        .put("services/web/1", r#"{"address":"h:1","priority":1}"#)
        .await
        .ok();
    member
        .put("services/web/2", r#"{"address":"h:2","priority":2}"#)
        .await
        .ok();
    let pair = format!(
        "{}:{}",
        waypost_tests::in_project("examples/nginx/nginx.conf.j2"),
        dir.path("out")
    );
    member.cli(&["render", "--once", &pair]).await.ok();
    assert!(
        dir.read("out")
            .contains("server h:1 weight=1;\n        server h:2 weight=1 backup;"),
        "{}",
        dir.read("out")
    );
}
