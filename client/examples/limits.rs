//! The example in the README: one section, kept current as a type of your own.

use waypost_client::{Client, Error};

#[derive(serde::Deserialize)]
struct Limits {
    burst: u32,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let members = std::env::var("WAYPOST_ENDPOINTS").unwrap_or("http://127.0.0.1:7400".into());
    let client = Client::builder(members.split(',')).cache_dir("cache").build()?;
    let mut limits = client.mirror("config/limits").await?.typed::<Limits>();
    loop {
        // This never blocks, and outlasts an outage.
        if let Some(limits) = limits.get() {
            println!("burst: {}", limits.burst);
        }
        limits.changed().await;
    }
}
