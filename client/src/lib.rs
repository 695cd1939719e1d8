//! The Rust client for Waypost.
//!
//! A [`Client`] reads and writes sections through whichever member answers. A [`Mirror`] keeps a
//! local copy of some of them current, and [`Live`] does so for a service or a cluster. A
//! [`Presence`] says that this program is alive, and an [`Election`] picks one program of several.
//!
//! ```no_run
//! use waypost_client::Client;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Limits {
//!     requests_per_second: u32,
//! }
//!
//! # async fn run() -> Result<(), waypost_client::Error> {
//! let client = Client::builder(["http://127.0.0.1:7400"]).cache_dir("cache").build()?;
//! client.put("config/limits", &Limits { requests_per_second: 100 }).await?;
//!
//! let limits = client.mirror("config/limits").await?.typed::<Limits>();
//! if let Some(limits) = limits.get() {
//!     println!("{} a second", limits.requests_per_second);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Everything here needs a Tokio runtime.

mod backoff;
mod client;
mod election;
mod endpoints;
mod error;
mod lease;
mod mirror;
mod presence;
mod read;
mod sse;
mod task;
mod transport;
mod views;
mod watch;
mod write;

pub use waypost_api as api;
#[doc(no_inline)]
pub use waypost_api::{Code, Cursor, Json, Name, Section};

pub use self::{
    client::{Client, ClientBuilder},
    election::{Election, Office},
    error::Error,
    mirror::{Follow, Mirror, MirrorBuilder, MirrorState, Typed, Update, Updates, View},
    presence::Presence,
    read::Read,
    views::{Live, LiveBuilder},
    watch::{Event, Watch, WatchBuilder},
    write::{Txn, Write},
};

/// What a request builder becomes when it is awaited.
type Pending<T> = futures_util::future::BoxFuture<'static, Result<T, Error>>;
