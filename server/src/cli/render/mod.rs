//! `waypost render`

mod acks;
mod install;
mod printer;
mod sources;
mod templates;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep, timeout_at};

use self::{acks::Acks, install::Installer, sources::Sources, templates::Templates};
use super::{Connect, flags, output, signals::Stop};

/// After a check or a reload has failed, which may be no fault of the file's.
const RETRY: Duration = Duration::from_secs(3);
/// Changes that never pause hold up a render for this many times the debounce.
const MOST_DEBOUNCES: u32 = 10;

#[derive(clap::Args)]
#[command(
    after_help = "Templates are minijinja, with section(NAME), sections(PREFIX), service(NAME), services() and cluster(NAME)."
)]
pub(super) struct Render {
    /// A template, and the file to keep current from it
    #[arg(value_name = "TEMPLATE:DEST", required = true, value_parser = pair)]
    pairs: Vec<(PathBuf, PathBuf)>,
    /// Must pass before a file is replaced. The new file is at $WAYPOST_FILE
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Runs once files have been replaced, and again until it succeeds
    #[arg(long, value_name = "COMMAND")]
    reload: Option<String>,
    /// How long either command may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    command_timeout: Duration,
    /// Acknowledge or refuse the sections that the templates read, as this subscriber
    #[arg(long, value_name = "ID", value_parser = flags::segment)]
    ack: Option<String>,
    /// Render once, and exit
    #[arg(long)]
    once: bool,
    /// Render a service that has no endpoints
    #[arg(long)]
    allow_empty: bool,
    /// How long changes must pause before a render
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = flags::duration)]
    debounce: Duration,
}

fn pair(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let parts = text.split_once(':').filter(|(template, dest)| !template.is_empty() && !dest.is_empty());
    parts
        .map(|(template, dest)| (template.into(), dest.into()))
        .ok_or("use TEMPLATE:DEST, such as nginx.conf.j2:nginx.conf")
}

struct Renderer {
    templates: Templates,
    sources: Sources,
    installer: Installer,
    acks: Option<Acks>,
}

impl Renderer {
    /// Returns the files that it replaced.
    async fn render(&mut self) -> anyhow::Result<Vec<PathBuf>> {
        let rendered = self.sources.render(&self.templates).await?;
        // Another member's copy may be older than what the files were made from.
        if let Some(why) = self.sources.staleness().filter(|_| self.installer.has_all_files()) {
            bail!("out of touch with a quorum: {why}");
        }
        let result = match rendered.texts {
            Ok(texts) => self.installer.install(&texts).await,
            Err(error) => Err(error),
        };
        if let Some(acks) = &mut self.acks {
            acks.send(rendered.reads, result.as_ref().err().map(|error| format!("{error:#}"))).await;
        }
        result
    }

    async fn settle(&mut self, debounce: Duration) {
        let latest = Instant::now() + debounce * MOST_DEBOUNCES;
        while Instant::now() < latest
            && timeout_at(latest.min(Instant::now() + debounce), self.sources.changed()).await.is_ok()
        {}
    }

    async fn keep_rendering(&mut self, debounce: Duration) {
        let mut last_error = None;
        loop {
            let error = match self.render().await {
                Ok(files) if files.is_empty() && last_error.is_some() => {
                    output::complain("the files are current again");
                    None
                }
                Ok(files) => {
                    files.iter().for_each(|file| output::complain(&format!("wrote {}", file.display())));
                    None
                }
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                output::complain(error);
            }
            last_error = error;
            tokio::select! {
                () = self.sources.changed() => self.settle(debounce).await,
                () = sleep(RETRY), if last_error.is_some() => {}
            }
        }
    }
}

impl Render {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = if self.once { connect.client() } else { connect.patient_client() }?;
        let (templates, dests): (Vec<_>, Vec<_>) = self.pairs.into_iter().unzip();
        let mut renderer = Renderer {
            templates: Templates::load(&templates, self.allow_empty)?,
            installer: Installer::new(&dests, self.check, self.reload, self.command_timeout)?,
            acks: self.ack.map(|subscriber| Acks::new(&client, subscriber)),
            sources: Sources::new(client),
        };
        let mut stop = Stop::listen()?;
        if self.once {
            let files = tokio::select! {
                files = renderer.render() => files?,
                () = stop.asked() => return None.context("stopped before it was done"),
            };
            let lines = files.iter().map(|file| format!("wrote {}", file.display()));
            return match connect.json {
                true => output::json(&serde_json::json!({"changed": !files.is_empty()})),
                false => lines.into_iter().try_for_each(output::line),
            };
        }
        tokio::select! {
            () = renderer.keep_rendering(self.debounce) => {}
            () = stop.asked() => {}
        }
        if let Some(acks) = renderer.acks {
            acks.withdraw().await;
        }
        Ok(())
    }
}
