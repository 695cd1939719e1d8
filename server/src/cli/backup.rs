//! `waypost backup` and `waypost restore`

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncWrite},
};
use tokio_util::io::{InspectReader, InspectWriter};
use waypost_api::Cursor;

use super::{Connect, flags::Usage, signals::Stop};
use crate::backup::Reader;

#[derive(clap::Args)]
pub(super) struct Backup {
    /// Where to write it, or - for standard output. A file is replaced only by a whole backup
    file: PathBuf,
    /// Take it from one member's copy, which needs no quorum
    #[arg(long)]
    local: bool,
}

#[derive(clap::Args)]
pub(super) struct Restore {
    /// The backup, or - for standard input
    file: PathBuf,
    /// Replace the sections that the group holds
    #[arg(long)]
    force: bool,
}

/// It shows only on a terminal, and goes when it is dropped.
fn progress_bar(bytes: Option<u64>) -> anyhow::Result<ProgressBar> {
    let template = if bytes.is_some() {
        "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}"
    } else {
        "{spinner} {bytes} {bytes_per_sec}"
    };
    Ok(ProgressBar::new(bytes.unwrap_or(0)).with_style(ProgressStyle::with_template(template)?))
}

impl Backup {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let file = &self.file;
        if file == Path::new("-") {
            if std::io::stdout().is_terminal() {
                return Err(Usage("a backup is not text; give a file, or redirect the output".into()).into());
            }
            return self.download(connect, tokio::io::stdout()).await.map(drop);
        }
        if file.exists() && !file.is_file() {
            return Err(
                Usage(format!("{file:?} is not a plain file; give a file's name, or - for standard output")).into()
            );
        }
        let (cannot, dir) = (
            || format!("cannot write {file:?}"),
            file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new(".")),
        );
        // Only its owner can read it, and it goes unless it is kept.
        let (mut stop, draft) = (
            Stop::listen()?,
            tempfile::Builder::new().prefix(".waypost-backup-").tempfile_in(dir).with_context(cannot)?,
        );
        let (cursor, bytes) = tokio::select! {
            done = self.download(connect, File::from_std(draft.reopen().with_context(cannot)?)) => done?,
            () = stop.asked() => anyhow::bail!("stopped; {file:?} is as it was"),
        };
        draft.as_file().sync_all().with_context(cannot)?;
        draft.persist(file).with_context(cannot)?;
        let _ = std::fs::File::open(dir).and_then(|dir| dir.sync_all());
        connect.print(
            &json!({"cursor": cursor, "bytes": bytes}),
            format_args!("wrote {}: {bytes} bytes, at {cursor}", file.display()),
        )
    }

    /// Checks the backup as it passes, and returns its cursor and its size.
    async fn download(&self, connect: &Connect, out: impl AsyncWrite + Send + Unpin) -> anyhow::Result<(Cursor, u64)> {
        let client = connect.client()?;
        // History comes on top of the sections, so the bar's end may move.
        let bar = progress_bar(Some(client.status().await?.used_bytes))?;
        let (mut reader, mut checked) = (Reader::default(), Ok(()));
        let out = InspectWriter::new(out, |bytes: &[u8]| {
            bar.inc(bytes.len() as u64);
            bar.set_length(bar.position().max(bar.length().unwrap_or(0)));
            if checked.is_ok() {
                checked = reader.feed(bytes).map(drop);
            }
        });
        let backup = client.backup(out);
        if self.local { backup.local() } else { backup }.await?;
        Ok((checked.and_then(|()| reader.finish())?.0, bar.position()))
    }
}

impl Restore {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let (input, bytes): (Box<dyn AsyncRead + Send + Unpin>, _) = if self.file == Path::new("-") {
            (Box::new(tokio::io::stdin()), None)
        } else {
            let file = File::open(&self.file).await.with_context(|| format!("cannot read {:?}", self.file))?;
            let bytes = file.metadata().await.ok().filter(std::fs::Metadata::is_file).map(|metadata| metadata.len());
            (Box::new(file), bytes)
        };
        let bar = progress_bar(bytes)?;
        let input = InspectReader::new(input, move |bytes: &[u8]| bar.inc(bytes.len() as u64));
        let client = connect.client()?;
        let restore = client.restore(input);
        let written = if self.force { restore.force() } else { restore }.await?;
        connect.print(&written, format_args!("restored; the group is now at {}", written.cursor))
    }
}
