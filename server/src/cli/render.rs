//! `waypost render`

use std::{path::PathBuf, time::Duration};

use anyhow::bail;
use rustix::process::Signal;
use waypost_api::Epoch;

use super::{connect::Connect, flags, output};
use crate::tools::{
    render::{Access, Commands, Owner, RenderOptions, Renderer},
    signals::{Signals, Stop},
};

#[derive(clap::Args)]
#[command(
    after_help = "Templates are minijinja, with section(NAME), sections(PREFIX), service(NAME), services(), cluster(NAME) and env(NAME). SIGHUP reads them again."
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
    /// Acknowledge or refuse what the templates read, and take part in staged rollouts, as this subscriber
    #[arg(long, value_name = "ID", value_parser = flags::segment)]
    ack: Option<String>,
    /// Give the files this mode, such as 0640 [default: as the file has it; for a new one 0640, or 0600 with a secret]
    #[arg(long, value_name = "OCTAL", value_parser = mode)]
    mode: Option<u32>,
    /// Give the files this owner, or group, by name or by number
    #[arg(long, value_name = "USER[:GROUP]")]
    owner: Option<Owner>,
    /// Save what the files were made from here, and start from that if the group is out of reach
    #[arg(long, env = "WAYPOST_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Render once, and exit
    #[arg(long)]
    once: bool,
    /// Render a service that has no endpoints
    #[arg(long)]
    allow_empty: bool,
    /// Render from the newly founded group with this epoch, although it lacks data that the files were made from
    #[arg(long, env = "WAYPOST_ACCEPT_EPOCH", value_name = "EPOCH", value_parser = flags::epoch)]
    accept_epoch: Option<Epoch>,
    /// How long changes must pause before a render
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = flags::duration)]
    debounce: Duration,
}

fn pair(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let looks_like_a_template = |path: &str| {
        [".j2", ".jinja", ".jinja2", ".tmpl", ".tpl"]
            .iter()
            .any(|end| path.ends_with(end))
    };
    match text.split_once(':') {
        Some((template, dest)) if looks_like_a_template(dest) && !looks_like_a_template(template) => {
            Err("that would overwrite a template; put the template first, as in nginx.conf.j2:nginx.conf")
        }
        Some((template, dest)) if !template.is_empty() && !dest.is_empty() => Ok((template.into(), dest.into())),
        _ => Err("use TEMPLATE:DEST, such as nginx.conf.j2:nginx.conf"),
    }
}

fn mode(text: &str) -> Result<u32, &'static str> {
    match u32::from_str_radix(text, 8) {
        // The renderer reads each file to see whether it is current.
        Ok(mode @ 0o400..=0o777) => Ok(mode),
        _ => Err("use an octal mode that lets the owner read, such as 0640"),
    }
}

impl Render {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = if self.once {
            connect.client()
        } else {
            connect.retrying_client()
        }?;
        let hangups = Signals::listen(&[Signal::HUP])?;
        let options = RenderOptions {
            files: self.pairs,
            commands: Commands {
                check: self.check,
                reload: self.reload,
                timeout: self.command_timeout,
            },
            access: Access {
                mode: self.mode,
                owner: self.owner.unwrap_or_default(),
            },
            cache_dir: self.cache_dir,
            keeps_running: !self.once,
            subscriber: self.ack,
            allow_empty: self.allow_empty,
            accepted_epoch: self.accept_epoch,
        };
        let mut renderer = Renderer::new(client, options, output::notify)?;
        let mut stop = Stop::listen()?;
        if self.once {
            let outcome = tokio::select! {
                outcome = renderer.render() => outcome?,
                () = stop.asked() => bail!("stopped before it was done"),
            };
            if connect.json {
                return output::json(
                    &serde_json::json!({"changed": !outcome.files.is_empty(), "from_cache": outcome.is_from_cache}),
                );
            }
            return outcome
                .files
                .iter()
                .try_for_each(|file| output::line(format_args!("wrote {}", file.display())));
        }
        tokio::select! {
            () = renderer.keep_rendering(self.debounce, hangups) => {}
            () = stop.asked() => {}
        }
        renderer.stop().await;
        Ok(())
    }
}
