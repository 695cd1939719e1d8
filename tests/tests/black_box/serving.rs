//! Starting a member, and its operational routes.

use std::{fs, io, process::Command};

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use waypost_tests::{Finished, Member, Process, free_address, soon, until_ok, waypost};

#[track_caller]
pub(crate) fn fails_with_one_line(finished: &Finished, code: i32, cause: &str) {
    assert!(
        finished.code == Some(code) && finished.stderr.lines().count() == 1 && finished.stderr.contains(cause),
        "{cause}: {finished:?}"
    );
}

#[tokio::test]
async fn a_port_in_use_and_a_locked_directory_each_get_one_line() {
    let running = Member::alone(&[]).await;
    let mut other = Member::new("n1", &[]);
    other.peer_address = running.peer_address;
    fails_with_one_line(
        &Process::run(&mut other.command()).await,
        1,
        "is already in use; stop what is listening there, or pass another --peer-listen",
    );
    assert!(!other.data_dir().exists());

    let other = Member::new("n1", &[]);
    std::os::unix::fs::symlink(running.data_dir(), other.data_dir()).unwrap();
    fails_with_one_line(
        &Process::run(&mut other.command()).await,
        1,
        "is in use by another process",
    );
    running.put("a", 1).await.ok();
}

#[tokio::test]
async fn a_foreign_directory_is_refused_untouched() {
    for (file, text, cause) in [
        ("notes.txt", "mine", "not Waypost's"),
        ("FORMAT", "other", "not Waypost's"),
        ("FORMAT", "waypost data directory, format 3\n", "has format 3"),
    ] {
        let member = Member::new("n1", &[]);
        fs::create_dir(member.data_dir()).unwrap();
        fs::write(member.data_dir().join(file), text).unwrap();
        fails_with_one_line(&Process::run(&mut member.command()).await, 1, cause);
        assert_eq!(
            (
                member.data_dir().read_dir().unwrap().count(),
                &*fs::read_to_string(member.data_dir().join(file)).unwrap()
            ),
            (1, text)
        );
    }
    let mut member = Member::alone(&[]).await;
    member.kill();
    member.name = "n2".into();
    fails_with_one_line(
        &Process::run(&mut member.command()).await,
        1,
        "belongs to the member \"n1\"",
    );
}

#[tokio::test]
async fn a_wrong_flag_gets_one_line_and_exit_code_2() {
    let cases: [(&[&str], &str); 8] = [
        (&["--lisen", "x"], "a similar argument exists: '--listen'"),
        (&["--listen", "7400"], "host:port"),
        (&["--listen", "0.0.0.0:7400"], "--insecure"),
        (&["--quota", "1GB"], "GiB"),
        (&["--peers", "n1"], "name=host:port"),
        (&["--peers", "a=127.0.0.1:1"], "does not list this member"),
        (&["--log-level", "loud"], "info"),
        (&["--log-format", "xml"], "json"),
    ];
    let dir = tempfile::tempdir().unwrap();
    for (flags, cause) in cases {
        fails_with_one_line(
            &Process::run(waypost().current_dir(&dir).arg("serve").args(flags)).await,
            2,
            cause,
        );
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn variables_stand_in_for_flags_and_logs_can_be_json() {
    let dir = tempfile::tempdir().unwrap();
    let address = free_address();
    let variables = [
        ("WAYPOST_LISTEN", address.to_string()),
        ("WAYPOST_PEER_LISTEN", free_address().to_string()),
        ("WAYPOST_LOG_FORMAT", "json".into()),
    ];
    let member = Process::start(waypost().current_dir(&dir).arg("serve").envs(variables));
    member.prints("listening").await;
    let curl = Process::run(Command::new("curl").args([
        "-sS",
        "--noproxy",
        "*",
        "-X",
        "PUT",
        "-d",
        "{\"a\": 1}",
        &format!("http://{address}/v1/sections/a"),
    ]))
    .await;
    assert!(curl.stdout.ends_with("\"version\":1,\"changed\":true}\n"), "{curl:?}");
    assert!(dir.path().join("waypost-data/FORMAT").exists());
    assert!(
        member
            .stderr()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );

    let help = Process::run(waypost().args(["serve", "-h"])).await.stdout;
    let server_flags = help.split("Options of client commands").next().unwrap();
    assert_eq!(
        server_flags.matches("\n      --").count(),
        server_flags
            .split_whitespace()
            .filter(|word| word.starts_with("WAYPOST_"))
            .count()
    );
}

#[tokio::test]
async fn metrics_and_the_api_document_describe_the_member() {
    let member = Member::alone(&[]).await;
    member.put("a", 1).await.ok();
    let _stream = member.stream("/v1/watch").await;
    let metrics = member.get("/metrics").await.text;
    for line in [
        "waypost_is_leader 1",
        "waypost_commit 1",
        "waypost_watchers 1",
        "waypost_write_seconds_count 1",
        "waypost_http_responses_total{status=\"200\"}",
    ] {
        assert!(metrics.contains(&format!("\n{line}")), "{line} in {metrics}");
    }
    assert!(member.get("/docs/").await.text.contains("swagger-ui"));
    assert_eq!(member.get("/docs").await.header("location"), "docs/");

    let text = member.get("/openapi.json").await.text;
    let document: Value = serde_json::from_str(&text).unwrap();
    for reference in text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(
            document["components"]["schemas"][name].is_object(),
            "{name} is not defined"
        );
    }
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let reply = member
                .send(
                    &method.to_uppercase(),
                    &format!("{}?unknown", path.replace(['{', '}'], "")),
                    "",
                )
                .await;
            let open = if path == "/docs" { 303 } else { 200 };
            assert_eq!(
                reply.status,
                if path.starts_with("/v1") { 400 } else { open },
                "{method} {path}"
            );
        }
    }
}

#[tokio::test]
async fn connections_beyond_the_file_limit_get_429_and_the_member_recovers() {
    let member = Member::new("n1", &[]);
    let serve = member.command();
    let _process = Process::start(
        Command::new("sh")
            .args(["-c", "ulimit -n 400 && exec \"$@\"", "sh"])
            .arg(serve.get_program())
            .args(serve.get_args()),
    );
    member.ready().await;
    // Each is seen to have one of the 100 places, which the probes above may not have left yet.
    let hold = async || {
        let mut connection = TcpStream::connect(member.address).await?;
        connection
            .write_all(b"GET /v1/watch HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .await?;
        let mut status = [0; 12];
        connection.read_exact(&mut status).await?;
        (&status == b"HTTP/1.1 200")
            .then_some(connection)
            .ok_or(io::Error::other("turned away"))
    };
    let mut held = Vec::new();
    for _ in 0..100 {
        held.push(until_ok("there is a place", &hold).await);
    }
    member.get("/v1/status").await.problem(429, "overloaded");
    member.h2c().get("/v1/status").await.problem(429, "overloaded");

    // However slow a client is, it gets no answer before its request.
    let mut silent = TcpStream::connect(member.address).await.unwrap();
    let mut answer = String::new();
    soon("the member to close it", silent.read_to_string(&mut answer))
        .await
        .unwrap();
    assert_eq!(answer, "");
    held.clear();
    until_ok("there is a place again", &hold).await;
}
