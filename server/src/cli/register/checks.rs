//! The checks that a sidecar runs.

use std::{process::Stdio, time::Duration};

use axum::http::{Request, Uri, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::TcpStream,
    process::Command,
    time::timeout,
};
use waypost_api::{Address, InstanceRole};

/// How much of a command's output is kept, and how much of that becomes a reason.
const OUTPUT_BYTES: u64 = 4096;
const REASON_BYTES: usize = 200;

pub(super) enum Check {
    Http(Uri),
    Tcp(Address),
    Command(String),
}

pub(super) fn http_url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok().filter(|url| {
        url.scheme_str() == Some("http") && url.host().is_some_and(|host| !host.is_empty()) && !text.contains('@')
    });
    url.ok_or_else(|| "use a URL such as http://127.0.0.1:8080/health; for https or a password, use --check-cmd".into())
}

async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let result = timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(format!("no answer in {}", humantime::format_duration(limit))));
    result.map_err(|why| format!("{what}: {}", &why[..why.floor_char_boundary(REASON_BYTES)]))
}

impl Check {
    /// The error says why it failed.
    pub(super) async fn run(&self, limit: Duration) -> Result<(), String> {
        match self {
            Self::Http(url) => {
                within(limit, "the HTTP check", async { get(url).await.map_err(|error| error.to_string()) }).await
            }
            Self::Tcp(address) => {
                within(limit, "the TCP check", async {
                    TcpStream::connect(address.as_str()).await.map(drop).map_err(|error| error.to_string())
                })
                .await
            }
            Self::Command(command) => within(limit, "the check command", output_of(command)).await.map(drop),
        }
    }
}

async fn get(url: &Uri) -> anyhow::Result<()> {
    let host = url.host().unwrap_or_default();
    let stream = TcpStream::connect((host.trim_matches(['[', ']']), url.port_u16().unwrap_or(80))).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let target = url.path_and_query().map_or("/", |target| target.as_str());
    let request =
        Request::get(target).header(header::HOST, url.authority().map_or(host, |authority| authority.as_str()));
    let request = request.header(header::CONNECTION, "close").body(Empty::<bytes::Bytes>::new())?;
    let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
    let status = sender.send_request(request).await?.status();
    anyhow::ensure!(status.is_success() || status.is_redirection(), "{status}");
    Ok(())
}

/// Kills a process group when it is dropped, so that a check leaves nothing behind.
struct Reaper(Option<Pid>);

impl Drop for Reaper {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

async fn start_of(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        let _ = (&mut pipe).take(OUTPUT_BYTES).read_to_end(&mut bytes).await;
        let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
    String::from_utf8_lossy(&bytes).into()
}

fn first_line(text: &str) -> Option<&str> {
    text.lines().map(str::trim).find(|line| !line.is_empty())
}

async fn output_of(command: &str) -> Result<String, String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.spawn().map_err(|error| format!("cannot run sh: {error}"))?;
    let reaper = Reaper(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let ended = async {
        let status = child.wait().await;
        // Whatever it left running would hold the pipes open.
        drop(reaper);
        status
    };
    match tokio::join!(ended, start_of(stdout), start_of(stderr)) {
        (Ok(status), stdout, _) if status.success() => Ok(stdout),
        (Ok(status), stdout, stderr) => Err(first_line(&stderr)
            .or(first_line(&stdout))
            .map_or_else(|| status.to_string(), |line| format!("{status}: {line}"))),
        (Err(error), ..) => Err(error.to_string()),
    }
}

/// An instance's role, and its term if it has one.
pub(super) type Standing = (InstanceRole, Option<u64>);

pub(super) async fn role(command: &str, limit: Duration) -> Result<Standing, String> {
    within(limit, "the role command", async { parse_role(&output_of(command).await?) }).await
}

/// Only the first line counts, so `redis-cli role` serves as it is.
fn parse_role(output: &str) -> Result<Standing, String> {
    let line = first_line(output).unwrap_or_default();
    let wrong = || format!("expected master or replica, and perhaps a term, but it printed {line:?}");
    let mut words = line.split_whitespace();
    let role = match words.next().map(str::to_ascii_lowercase).as_deref() {
        Some("master") => InstanceRole::Master,
        Some("replica" | "slave") => InstanceRole::Replica,
        _ => return Err(wrong()),
    };
    let term = words.next().map(str::parse).transpose().map_err(|_| wrong())?;
    if words.next().is_some() { Err(wrong()) } else { Ok((role, term)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_the_first_line_with_an_optional_term() {
        assert_eq!(parse_role("master\n3129659\n127.0.0.1\n"), Ok((InstanceRole::Master, None)));
        assert_eq!(parse_role("\r\n Replica  7 \r\n"), Ok((InstanceRole::Replica, Some(7))));
        for output in ["", "mastery", "master -1", "master 1 2", "LOADING Redis is loading"] {
            assert!(parse_role(output).is_err(), "{output}");
        }
    }
}
