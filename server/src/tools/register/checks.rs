//! The checks that a sidecar runs.

use std::time::Duration;

use hyper::StatusCode;
use tokio::net::TcpStream;
use waypost_api::{Address, InstanceRole};

use super::http::HttpCheck;
use crate::tools::shell::{code_and_output_of, first_line, output_of, sh, with_timeout};

/// A test of whether a program is healthy.
pub(crate) enum Check {
    Http(Box<HttpCheck>),
    /// It passes if the address accepts a connection.
    Tcp(Address),
    /// It passes if the shell command exits with 0.
    Command(String),
    /// It passes if this program, with these arguments, exits with 0.
    Program(Vec<String>),
}

/// Why a check has not passed.
pub(crate) struct Failure {
    pub(crate) reason: String,
    /// Whether the program has only warned, by Consul's convention: with the status 429, or the exit code 1.
    pub(crate) is_warning: bool,
}

impl Check {
    /// Runs the check once.
    pub(crate) async fn run(&mut self, timeout: Duration) -> Result<(), Failure> {
        let mut is_warning = false;
        let mut run_command = async |command| {
            let (code, output) = code_and_output_of(command).await;
            is_warning = code == Some(1);
            output.map(drop)
        };
        let result = match self {
            Self::Http(check) => {
                let get = async {
                    let result = check.run().await;
                    is_warning = check.last_status() == Some(StatusCode::TOO_MANY_REQUESTS);
                    result.map_err(|error| format!("{error:#}"))
                };
                with_timeout(timeout, "the HTTP check", get).await
            }
            Self::Tcp(address) => {
                let connect = async {
                    TcpStream::connect(address.as_str())
                        .await
                        .map_err(|error| error.to_string())
                };
                with_timeout(timeout, "the TCP check", connect).await.map(drop)
            }
            Self::Command(command) => with_timeout(timeout, "the check command", run_command(sh(command))).await,
            Self::Program(words) => {
                let mut command = sh(r#"exec "$@""#);
                command.arg("sh").args(words);
                with_timeout(timeout, "the check command", run_command(command)).await
            }
        };
        result.map_err(|reason| Failure { reason, is_warning })
    }
}

/// An instance's role, and its term if it has one. The role is unknown while the instance is syncing.
pub(super) type RoleAndTerm = (InstanceRole, Option<u64>);

/// Runs the role command, and parses what it prints.
pub(super) async fn role(command: &str, timeout: Duration) -> Result<RoleAndTerm, String> {
    with_timeout(timeout, "the role command", async {
        parse_role(&output_of(sh(command)).await?)
    })
    .await
}

/// Parses the role command's output. The first line has the role, so `redis-cli role` serves as it is.
fn parse_role(output: &str) -> Result<RoleAndTerm, String> {
    let line = first_line(output).unwrap_or_default();
    let wrong = || format!("expected master, replica or syncing, and perhaps a term, but it printed {line:?}");
    let mut words = line.split_whitespace();
    let role = match words.next().map(str::to_ascii_lowercase).as_deref() {
        Some("master") => InstanceRole::Master,
        // The fourth line of Redis's answer is the state of the replica's link.
        Some("slave") if matches!(output.lines().nth(3), Some("handshake" | "sync")) => InstanceRole::Unknown,
        Some("syncing") => InstanceRole::Unknown,
        Some("replica" | "slave") => InstanceRole::Replica,
        _ => return Err(wrong()),
    };
    let term = words.next().map(str::parse).transpose().map_err(|_| wrong())?;
    if words.next().is_some() {
        Err(wrong())
    } else {
        Ok((role, term))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_the_first_line_with_an_optional_term() {
        assert_eq!(
            parse_role("master\n3129659\n127.0.0.1\n"),
            Ok((InstanceRole::Master, None))
        );
        assert_eq!(parse_role("\r\n Replica  7 \r\n"), Ok((InstanceRole::Replica, Some(7))));
        for (link, role) in [("sync", InstanceRole::Unknown), ("connected", InstanceRole::Replica)] {
            assert_eq!(
                parse_role(&format!("slave\n127.0.0.1\n6379\n{link}\n-1\n")),
                Ok((role, None))
            );
        }
        for output in ["", "mastery", "master -1", "master 1 2", "LOADING Redis is loading"] {
            assert!(parse_role(output).is_err(), "{output}");
        }
    }
}
