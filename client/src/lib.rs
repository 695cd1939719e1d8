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
//! The rest is for your own servers, in whatever protocol they speak. A [`Pool`] stays connected to
//! a changing set of them, and a [`Router`] takes each key to its shard.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` (on by default) | `https` endpoints |
//! | `outbox` | `Outbox`: sending over a pool while it is disconnected |
//! | `standby` | `Standby`: an active/standby duplicate filter |
//! | `dns` | `pool::Srv`: DNS SRV records as a pool's servers |
//!
//! Everything here needs a Tokio runtime.

mod admin;
mod attempts;
mod backoff;
mod backup;
mod client;
mod election;
mod endpoints;
mod error;
#[doc(hidden)]
pub mod files;
mod leader;
mod lease;
mod mirror;
#[cfg(feature = "outbox")]
pub mod outbox;
mod pending;
pub mod pool;
mod presence;
mod read;
#[doc(hidden)]
pub mod relay;
pub mod router;
mod secret;
mod servers;
mod sse;
#[cfg(feature = "standby")]
pub mod standby;
mod task;
mod time;
#[cfg(feature = "tls")]
mod tls;
mod token_edit;
mod transport;
mod views;
mod watch;
mod write;

#[doc(no_inline)]
pub use bytes::Bytes;
pub use waypost_api as api;
#[doc(no_inline)]
pub use waypost_api::{Address, Code, Cursor, Json, Name, Section};

pub use self::{
    backoff::Backoff,
    backup::{Backup, Restore},
    client::{Client, ClientBuilder},
    election::{Election, Office},
    error::{Cause, Error},
    mirror::{Delivery, Mirror, MirrorBuilder, MirrorState, NewGroup, Sections, Typed, Update, Updates},
    pool::Pool,
    presence::Presence,
    read::Read,
    router::Router,
    token_edit::TokenEdit,
    views::{Live, LiveBuilder},
    watch::{Event, Watch, WatchBuilder},
    write::{Txn, Write},
};

#[doc(hidden)]
pub use self::mirror::Baseline;
#[cfg(feature = "outbox")]
pub use self::outbox::Outbox;
#[cfg(feature = "standby")]
pub use self::standby::Standby;

#[cfg(feature = "tls")]
pub use self::tls::tls_config;

pub(crate) use self::{pending::Pending, time::MAX_DURATION};
