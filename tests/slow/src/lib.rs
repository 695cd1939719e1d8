//! Makes a process's disk or its DNS slow. It controls the library in `tests/shim`, which needs no root.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    net::IpAddr,
    os::unix::fs::FileExt,
    time::Duration,
};

use tempfile::TempDir;

/// A delay that outlasts any test.
pub const STALL: Duration = Duration::from_secs(3600);

/// How long each kind of call takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    /// A write to a file.
    pub write: Duration,
    /// `fsync` and `fdatasync`.
    pub sync: Duration,
    /// A lookup of a name that ends in `.test`.
    pub lookup: Duration,
}

/// The disk and the DNS of the processes that are started with [`Self::env`].
pub struct Slow {
    folder: TempDir,
    delays: File,
}

impl Slow {
    /// Starts with no delays, and no names.
    pub fn new() -> io::Result<Self> {
        let folder = TempDir::new()?;
        let delays = File::create(folder.path().join("delays"))?;
        let slow = Self { folder, delays };
        slow.set(Delays::default())?;
        Ok(slow)
    }

    /// Returns the variables that put a process under this control. It fails if the library has not been built.
    pub fn env(&self) -> io::Result<Vec<(OsString, OsString)>> {
        let program = std::env::current_exe()?;
        let mut places = program
            .ancestors()
            .skip(1)
            .take(2)
            .map(|folder| folder.join("deps/libwaypost_shim.so"));
        let library = places
            .find(|path| path.exists())
            .ok_or_else(|| io::Error::other("libwaypost_shim.so is missing"))?;
        Ok(vec![
            ("LD_PRELOAD".into(), library.into()),
            ("SHIM_FOLDER".into(), self.folder.path().into()),
        ])
    }

    /// Changes the delays, also for the calls that are waiting now.
    pub fn set(&self, Delays { write, sync, lookup }: Delays) -> io::Result<()> {
        let numbers = [write, sync, lookup].map(|delay| (delay.as_millis() as u64).to_ne_bytes());
        self.delays.write_all_at(numbers.as_flattened(), 0)
    }

    /// Replaces the names that can be looked up. Each must end in `.test`. With none, DNS is down.
    pub fn set_hosts(&self, hosts: impl IntoIterator<Item = (String, IpAddr)>) -> io::Result<()> {
        let text: String = hosts
            .into_iter()
            .map(|(name, address)| format!("{name} {address}\n"))
            .collect();
        let draft = self.folder.path().join("hosts.new");
        fs::write(&draft, text)?;
        fs::rename(draft, self.folder.path().join("hosts"))
    }
}
