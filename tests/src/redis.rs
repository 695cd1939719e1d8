//! A real Redis server.

use std::{net::SocketAddr, process::Command};

use tempfile::TempDir;

use crate::{Process, free_address, until};

pub struct Redis {
    pub address: SocketAddr,
    command: Command,
    process: Option<Process>,
    _dir: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with("redis-server", &[]).await
    }

    /// Starts `program`, which is Redis or Valkey, with more flags. It saves nothing to disk. In a flag,
    /// `{next-port}` stands for the port after its own.
    pub async fn start_with(program: &str, flags: &[&str]) -> Self {
        let address = free_address();
        let dir = TempDir::new().unwrap();
        let ip = address.ip().to_string();
        let mut command = Command::new(program);
        command.current_dir(&dir).args([
            "--save",
            "",
            "--repl-diskless-sync-delay",
            "0",
            "--protected-mode",
            "no",
        ]);
        command.args([
            "--bind",
            &ip,
            "--port",
            &address.port().to_string(),
            "--replica-announce-ip",
            &ip,
        ]);
        command.args(
            flags
                .iter()
                .map(|flag| flag.replace("{next-port}", &(address.port() + 1).to_string())),
        );
        let mut redis = Self {
            address,
            command,
            process: None,
            _dir: dir,
        };
        redis.restart().await;
        redis
    }

    /// Kills the process, as `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn restart(&mut self) {
        self.kill();
        self.process = Some(Process::start(&mut self.command));
        until("Redis answers", async || !self.run(&["ping"]).await.is_empty()).await;
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// Returns a shell command that prints this server's role.
    pub fn role_command(&self) -> String {
        format!("redis-cli -h {} -p {} role", self.address.ip(), self.address.port())
    }

    /// Runs a Redis command with `redis-cli`, and returns its output.
    pub async fn run(&self, words: &[&str]) -> String {
        let mut cli = Command::new("redis-cli");
        cli.args([
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ])
        .args(words);
        Process::run(&mut cli).await.stdout.trim_end().into()
    }

    pub async fn follow(&self, master: &Self) {
        assert_eq!(
            self.run(&[
                "replicaof",
                &master.address.ip().to_string(),
                &master.address.port().to_string()
            ])
            .await,
            "OK"
        );
    }
}
