//! Runs a shell command in a process group of its own, so that all that it starts can be killed.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::timeout,
};

use super::mask::mask_credentials;

/// The most of a command's output that is kept.
const MAX_OUTPUT_BYTES: u64 = 4096;
/// The most of that output that goes into the reason for a failure.
const MAX_REASON_BYTES: usize = 300;

/// Builds a shell command that runs in a process group of its own.
pub(crate) fn sh(command: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).process_group(0).stdin(Stdio::null());
    shell
}

/// Gives `work` a time limit. Its error becomes a short reason that starts with `what`, and that is
/// safe to publish.
pub(crate) async fn with_timeout<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let result = timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(format!("no answer in {}", humantime::format_duration(limit))));
    result.map_err(|why| {
        // Masking comes first, because a URL that is cut before its `@` no longer looks like one with a password.
        let why = mask_credentials(&why);
        format!("{what}: {}", &why[..why.floor_char_boundary(MAX_REASON_BYTES)])
    })
}

/// Kills a process group when it is dropped, so that a check leaves nothing behind.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Reads a pipe to its end, and returns the first [`MAX_OUTPUT_BYTES`].
async fn read_head(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        let _ = (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
        let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    // The limit may have cut a URL in the middle of its password, where masking would not find it.
    if bytes.len() as u64 == MAX_OUTPUT_BYTES
        && let Some(url) = text.rfind("://")
        && !text[url..].contains('\n')
    {
        text.truncate(url);
    }
    text
}

/// Returns the first line that is not blank, trimmed.
pub(crate) fn first_line(text: &str) -> Option<&str> {
    text.lines().map(str::trim).find(|line| !line.is_empty())
}

/// Runs a command, and returns its standard output. If it fails, the error has its status and the
/// first line that it printed, with credentials masked.
pub(crate) async fn output_of(shell: Command) -> Result<String, String> {
    code_and_output_of(shell).await.1
}

/// Does what [`output_of`] does, and also returns the command's exit code if it has one.
pub(crate) async fn code_and_output_of(mut shell: Command) -> (Option<i32>, Result<String, String>) {
    let (mut child, group) = match start(shell.stdout(Stdio::piped()).stderr(Stdio::piped())) {
        Ok(started) => started,
        Err(why) => return (None, Err(why)),
    };
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let ended = async {
        let status = child.wait().await;
        // Any process that the command left running would hold the pipes open.
        drop(group);
        status
    };
    let results = tokio::join!(ended, read_head(stdout), read_head(stderr));
    let code = results.0.as_ref().ok().and_then(|status| status.code());
    let output = match results {
        (Ok(status), stdout, _) if status.success() => Ok(stdout),
        (Ok(status), stdout, stderr) => Err(first_line(&stderr).or(first_line(&stdout)).map_or_else(
            || status.to_string(),
            |line| format!("{status}: {}", mask_credentials(line)),
        )),
        (Err(error), ..) => Err(error.to_string()),
    };
    (code, output)
}

fn start(shell: &mut Command) -> Result<(Child, KillOnDrop), String> {
    let child = shell.spawn().map_err(|error| format!("cannot run sh: {error}"))?;
    let group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id as i32)));
    Ok((child, group))
}

/// Runs a command that may start a server, with its output on standard error. The processes that it leaves running
/// stay, unless this call is cancelled.
pub(crate) async fn run(mut shell: Command) -> Result<(), String> {
    let (mut child, mut group) = start(shell.stdout(std::io::stderr()))?;
    let status = child.wait().await.map_err(|error| error.to_string())?;
    group.0 = None;
    if status.success() {
        Ok(())
    } else {
        Err(status.to_string())
    }
}
