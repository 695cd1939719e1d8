//! Child processes that end with their test.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, kill_process_group, prlimit};
use tempfile::TempDir;

use crate::{until, until_ok};

/// Returns the path of a program that cargo has built for the tests.
fn built(program: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join(program)
}

/// Returns a command that runs one of the client's examples.
pub fn example(name: &str) -> Command {
    Command::new(built(&format!("example-{name}")))
}

/// Returns a command that runs the program under test, with none of the user's settings.
pub fn waypost() -> Command {
    without_settings(built("waypost-under-test"))
}

pub(crate) fn without_settings(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("WAYPOST_")) {
        command.env_remove(name);
    }
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts that the process exited with 0, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Asserts that the process exited with 1 and printed each of `causes`, and returns its standard error.
    #[track_caller]
    pub fn failed(self, causes: &[&str]) -> String {
        assert!(
            self.code == Some(1) && causes.iter().all(|cause| self.stderr.contains(cause)),
            "{causes:?}: {self:?}"
        );
        self.stderr
    }
}

/// A program in a process group of its own, which is killed when this is dropped.
pub struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let spawned = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(file("out"))
            .stderr(file("err"))
            .spawn();
        Self {
            child: spawned.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())),
            output,
        }
    }

    /// Runs the command to its end, with empty input.
    pub async fn run(command: &mut Command) -> Finished {
        Self::start(command).with_input("").finish().await
    }

    /// Writes `text` to the process's input, and closes the input.
    pub fn with_input(mut self, text: &str) -> Self {
        std::io::Write::write_all(&mut self.child.stdin.take().unwrap(), text.as_bytes()).unwrap();
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join("out")).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join("err")).unwrap()).into()
    }

    /// Waits until `text` is in the process's standard output or standard error.
    pub async fn prints(&self, text: &str) {
        until(&format!("it prints {text:?}"), async || {
            self.stdout().contains(text) || self.stderr().contains(text)
        })
        .await;
    }

    /// Returns whether the process has ended, without reaping it.
    pub fn has_ended(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/status", self.child.id())).is_ok_and(|status| status.contains("State:\tZ"))
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory("VmHWM:")
    }

    /// Makes the present size the peak, and returns it.
    pub fn reset_peak(&self) -> u64 {
        fs::write(format!("/proc/{}/clear_refs", self.child.id()), "5").unwrap();
        self.resident_bytes()
    }

    pub fn threads(&self) -> u64 {
        self.status_field("Threads:")
    }

    /// Lets the process map only `bytes` more than it has, as `ulimit -v` would.
    pub fn limit_address_space(&self, bytes: u64) {
        let limit = Some(self.memory("VmSize:") + bytes);
        prlimit(
            Some(Pid::from_child(&self.child)),
            Resource::As,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )
        .unwrap();
    }

    fn memory(&self, field: &str) -> u64 {
        self.status_field(field) << 10
    }

    fn status_field(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let number = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        number.unwrap()
    }

    pub async fn finish(mut self) -> Finished {
        let status: ExitStatus = until_ok("the process ends", async || {
            self.child.try_wait().unwrap().ok_or("it runs")
        })
        .await;
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}{}", self.child.id(), self.stdout(), self.stderr());
        }
    }
}
