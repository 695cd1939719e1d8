//! A real Prometheus.

use std::process::Command;

use serde_json::Value;

use crate::{Folder, Http, Process, free_address, until_ok};

pub struct Prometheus {
    http: Http,
    _process: Process,
    _dir: Folder,
}

impl Prometheus {
    pub fn start(config: &Value) -> Self {
        Self::start_program("prometheus", config)
    }

    /// Starts a build that has `consul_sd_configs`, which Debian's lacks.
    pub fn with_consul_discovery(config: &Value) -> Self {
        let program = std::env::var("FULL_PROMETHEUS").expect("./dev test sets FULL_PROMETHEUS");
        Self::start_program(&program, config)
    }

    fn start_program(program: &str, config: &Value) -> Self {
        let dir = Folder::with(&[("prometheus.yml", &config.to_string())]);
        let address = free_address();
        let flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ];
        Self {
            http: Http::new(address),
            _process: Process::start(Command::new(program).current_dir(dir.root()).args(flags)),
            _dir: dir,
        }
    }

    /// Waits until `expression` gives at least `count` series, and returns them.
    pub async fn query(&self, expression: &str, count: usize) -> Vec<Value> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
        until_ok(expression, async || {
            let reply = self
                .http
                .try_send("GET", &format!("/api/v1/query?query={escaped}"), "")
                .await;
            let text = reply.map(|reply| reply.text).unwrap_or_default();
            let answer: Value = serde_json::from_str(&text).unwrap_or_default();
            answer["data"]["result"]
                .as_array()
                .filter(|series| series.len() >= count)
                .cloned()
                .ok_or(text)
        })
        .await
    }
}
