//! A real Consul, and its command line.

use std::{net::SocketAddr, process::Command};

use serde_json::json;

use crate::{Folder, Http, Process, free_address, until};

/// Returns the path of the `consul` program.
pub fn consul_program() -> String {
    std::env::var("CONSUL").expect("./dev test sets CONSUL")
}

/// Returns the `consul` command, set to talk to `address`.
pub fn consul_command(address: SocketAddr) -> Command {
    let mut command = Command::new(consul_program());
    command.env("CONSUL_HTTP_ADDR", address.to_string());
    command.env("CHECKPOINT_DISABLE", "1");
    command
}

/// Returns a program from the folder in which `./dev test` has installed Patroni, py-consul and node's `consul`.
pub fn consul_client(path: &str) -> String {
    format!(
        "{}/{path}",
        std::env::var("CONSUL_CLIENTS").expect("./dev test sets CONSUL_CLIENTS")
    )
}

/// One Consul server, which keeps its data in memory.
pub struct Consul {
    pub address: SocketAddr,
    pub http: Http,
    _process: Process,
    _dir: Folder,
}

impl Consul {
    /// Starts it, and waits until it has registered itself.
    pub async fn start() -> Self {
        let address = free_address();
        let (ip, port) = (address.ip(), address.port());
        let ports =
            json!({"http": port, "server": port + 1, "serf_lan": port + 2, "serf_wan": -1, "dns": -1, "grpc": -1});
        // By default Consul holds a check's new output back for minutes, which is too long for a test to wait.
        let settings = json!({
            "node_name": "host", "bind_addr": ip, "client_addr": ip, "ports": ports,
            "disable_update_check": true, "check_update_interval": "0s",
        });
        let dir = Folder::with(&[("consul.json", &settings.to_string())]);
        let arguments = ["agent", "-dev", "-config-file", &dir.path("consul.json")];
        let process = Process::start(consul_command(address).args(arguments));
        let http = Http::new(address);
        until("Consul serves", async || {
            let reply = http.try_send("GET", "/v1/catalog/services", "").await;
            reply.is_ok_and(|reply| reply.status == 200 && reply.text.contains("consul"))
        })
        .await;
        Self {
            address,
            http,
            _process: process,
            _dir: dir,
        }
    }
}
