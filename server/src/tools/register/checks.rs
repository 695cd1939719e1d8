//! The checks that a sidecar runs.

use std::time::Duration;

use tokio::net::TcpStream;
use waypost_api::{Address, InstanceRole};

use super::http::HttpCheck;
use crate::tools::shell::{first_line, output_of, sh, with_timeout};

/// A test of whether a program is healthy.
pub(crate) enum Check {
    Http(Box<HttpCheck>),
    /// It passes if the address accepts a connection.
    Tcp(Address),
    /// It passes if the shell command exits with 0.
    Command(String),
}

impl Check {
    /// Runs the check once. The error says why it failed.
    pub(super) async fn run(&mut self, timeout: Duration) -> Result<(), String> {
        match self {
            Self::Http(check) => {
                with_timeout(timeout, "the HTTP check", async {
                    check.run().await.map_err(|error| format!("{error:#}"))
                })
                .await
            }
            Self::Tcp(address) => {
                with_timeout(timeout, "the TCP check", async {
                    TcpStream::connect(address.as_str())
                        .await
                        .map(drop)
                        .map_err(|error| error.to_string())
                })
                .await
            }
            Self::Command(command) => with_timeout(timeout, "the check command", output_of(sh(command)))
                .await
                .map(drop),
        }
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
