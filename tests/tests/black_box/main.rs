//! Tests of the product as its users meet it: real processes, over HTTP, the client crate and the
//! command line. They are one program, so that they link once.

mod alerts;
mod apply;
mod backpressure;
mod backups;
mod bounds;
mod cli;
mod client;
mod consul;
mod dashboard;
mod deploy;
mod discovery;
mod disks;
mod divergence;
mod dns;
mod elections;
mod events;
mod examples;
mod following;
mod formats;
mod founding;
mod guards;
mod import;
mod incidents;
mod large;
mod leases;
mod manual;
mod masters;
mod membership;
mod mirror;
mod mqtt;
mod neighbours;
mod openapi;
mod overload;
mod pool;
mod prometheus;
mod proxies;
mod purge;
mod refusals;
mod relays;
mod render;
mod replication;
mod router;
mod schemas;
mod sections;
mod serving;
mod sidecar;
mod slips;
mod slow;
mod stages;
mod standby;
mod summaries;
mod tls;
mod token_edits;
mod tokens;
mod undo;
mod values;
mod views;
mod watchers;
mod write_path;

/// The values of one field in each item of a JSON array.
fn column(array: &serde_json::Value, field: &str) -> serde_json::Value {
    array
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

/// For a test that counts elections: a busy machine can stall a member for the default 300 ms.
const STEADY: &[&str] = &["--election-timeout", "1s"];

/// Writes `count` sections in txns of 5,000. `section` gives the name and the value of each.
async fn fill(http: &waypost_tests::Http, count: usize, note: &str, section: impl Fn(usize) -> (String, String)) {
    for first in (0..count).step_by(5000) {
        let op = |(name, value)| format!(r#"{{"op":"put","name":"{name}","value":{value}}}"#);
        let ops: Vec<String> = (first..count.min(first + 5000)).map(&section).map(op).collect();
        http.post("/v1/txn", format!(r#"{{"note":"{note}","ops":[{}]}}"#, ops.join(",")))
            .await
            .ok();
    }
}

/// Returns a JSON string of `bytes` bytes.
fn padding(bytes: usize) -> String {
    format!(r#""{}""#, "x".repeat(bytes - 2))
}
