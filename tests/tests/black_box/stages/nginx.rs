//! A staged rollout to real nginx servers under load.

use std::{cell::Cell, process::Command};

use futures_util::future::join_all;
use waypost_tests::{Folder, Http, Member, NGINX_TEMP_PATHS, Process, free_address, until};

struct Server {
    http: Http,
    renderer: Process,
    _nginx: Process,
    _dir: Folder,
}

async fn server(member: &Member, name: &str) -> Server {
    let address = free_address();
    let site = format!("server {{ listen {address}; {{{{ section('site') }}}}; }}");
    let dir = Folder::with(&[(
        "in.j2",
        &format!("events {{}} http {{ access_log off; {NGINX_TEMP_PATHS} {site} }}"),
    )]);
    let nginx = format!("nginx -e stderr -p {} -g 'pid pid; daemon off;'", dir.root());
    let check = format!("{nginx} -t -q -c \"$WAYPOST_FILE\"");
    let reload = format!("test ! -s {} || {nginx} -c out -s reload", dir.path("pid"));
    let pair = format!("{}:{}", dir.path("in.j2"), dir.path("out"));
    let renderer = member.start_cli(&["render", &pair, "--check", &check, "--reload", &reload, "--ack", name]);
    renderer.prints("wrote").await;
    let process = Process::start(Command::new("sh").args(["-c", &format!("exec {nginx} -c out")]));
    let http = Http::new(address);
    until("nginx serves", async || http.try_send("GET", "/", "").await.is_ok()).await;
    Server {
        http,
        renderer,
        _nginx: process,
        _dir: dir,
    }
}

#[tokio::test]
async fn a_value_that_nginx_rejects_reaches_one_server_and_a_good_one_all_with_no_failed_request() {
    let member = Member::alone(&[]).await;
    member.put("site", r#""return 200 old""#).await.ok();
    let servers = join_all(["n1", "n2", "n3", "n4", "n5"].map(|name| server(&member, name))).await;
    let tree = Folder::with(&[]);
    let apply = async |directive: &str| {
        tree.write("site.txt", directive);
        member
            .cli(&["apply", tree.root(), "--stages", "1,25%,100%", "--bake", "300ms"])
            .await
    };

    let is_over = Cell::new(false);
    let load = async |server: &Server| {
        let mut answers = Vec::new();
        while !is_over.get() || answers.last().is_none_or(|text| text != "new") {
            let reply = server.http.get("/").await;
            assert_eq!(reply.status, 200);
            answers.push(reply.text);
        }
        assert!(answers.len() > 10 && answers[0] == "old");
    };
    let rollouts = async {
        apply("retrun 200 bad")
            .await
            .failed(&["n1 refused", "unknown directive \"retrun\"", "was aborted"]);
        let has_seen_it = servers.iter().map(|server| server.renderer.stderr().contains("retrun"));
        assert_eq!(Vec::from_iter(has_seen_it), [true, false, false, false, false]);

        let good = apply("return 200 new").await;
        for stage in ["(1): n1\n", "(25%): n1, n2\n", "(100%): n1, n2, n3, n4, n5\n"] {
            assert!(good.stderr.contains(stage), "{good:?}");
        }
        assert!(good.ok().ends_with("applied by 5 subscribers\n"));
        is_over.set(true);
    };
    let loads = waypost_tests::soon(
        "every server to give the new answer",
        join_all(servers.iter().map(load)),
    );
    tokio::join!(loads, rollouts);
}
