//! `waypost token`

use std::time::Duration;

use anyhow::Context;
use waypost_api::{Prefix, TokenLimits, TokenSecret};

use super::{
    connect::Connect,
    flags::{self, Usage},
    output,
};

#[derive(clap::Args)]
pub(super) struct Token {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token, and print its secret, which cannot be read again
    Create {
        /// Its name, which history shows as the author
        name: String,
        /// Let it read a prefix
        #[arg(long, value_name = "PREFIX", value_parser = grant)]
        read: Vec<Prefix>,
        /// Let it write and read a prefix
        #[arg(long, value_name = "PREFIX", value_parser = grant)]
        write: Vec<Prefix>,
        /// Let it read every section
        #[arg(long)]
        read_all: bool,
        /// Let it write and read every section
        #[arg(long)]
        write_all: bool,
        /// Let it do everything, which includes tokens, members and backups
        #[arg(long)]
        admin: bool,
        /// Keep it out of backups, so that it does not stop a restore from bringing back the backup's tokens
        #[arg(long)]
        no_backup: bool,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Change a token's limits. Its secret and its leases stay
    Edit {
        /// The token
        name: String,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// List the tokens, their grants and their limits
    List,
    /// Give a token a new secret, and print that. Its leases stay
    Rotate {
        /// The token
        name: String,
        /// How long the old secret goes on working
        #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "0")]
        grace: Duration,
    },
    /// Revoke a token, and end its streams
    Revoke {
        /// The token
        name: String,
    },
}

/// A limit as a flag gives it. `None` is the usual share.
#[derive(Clone, Copy)]
struct Limit(Option<u64>);

#[derive(clap::Args)]
struct LimitFlags {
    /// The most of the quota in the sections that it wrote last, or "share" for the usual share
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| limit(text, flags::size))]
    quota_bytes: Option<Limit>,
    /// The most leases, or "share"
    #[arg(long, value_name = "N", value_parser = |text: &str| limit(text, count))]
    leases: Option<Limit>,
    /// The most connections to each server, or "share"
    #[arg(long, value_name = "N", value_parser = |text: &str| limit(text, count))]
    connections: Option<Limit>,
}

impl LimitFlags {
    fn is_empty(&self) -> bool {
        [self.quota_bytes, self.leases, self.connections]
            .iter()
            .all(Option::is_none)
    }

    fn applied_to(&self, mut limits: TokenLimits) -> TokenLimits {
        limits.quota_bytes = self.quota_bytes.map_or(limits.quota_bytes, |new| new.0);
        limits.leases = self.leases.map_or(limits.leases, |new| new.0);
        limits.connections = self.connections.map_or(limits.connections, |new| new.0);
        limits
    }
}

fn limit(text: &str, parse: fn(&str) -> Result<u64, String>) -> Result<Limit, String> {
    if text == "share" {
        Ok(Limit(None))
    } else {
        parse(text).map(|limit| Limit(Some(limit)))
    }
}

fn count(text: &str) -> Result<u64, String> {
    text.parse().map_err(|_| "use a whole number, or share".into())
}

fn describe_limits(limits: TokenLimits) -> String {
    let all = [
        ("quota_bytes", limits.quota_bytes),
        ("leases", limits.leases),
        ("connections", limits.connections),
    ];
    let set = all
        .into_iter()
        .filter_map(|(name, limit)| Some(format!("{name}={}", limit?)));
    set.collect::<Vec<_>>().join(" ")
}

/// Parses a grant. It refuses the forms that an unset shell variable leaves, since those grant more
/// than the user meant.
fn grant(text: &str) -> Result<Prefix, String> {
    if text.is_empty() {
        return Err("the prefix is empty; to grant everything, pass --read-all or --write-all".into());
    }
    flags::whole_prefix(text)
}

impl Token {
    pub(super) fn only_reads(&self) -> bool {
        matches!(self.command, Command::List)
    }

    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let show = |issued: TokenSecret| connect.print(&issued, &issued.secret);
        match self.command {
            Command::Create {
                name,
                read,
                write,
                read_all,
                write_all,
                admin,
                no_backup,
                limits,
            } => {
                let mut token = waypost_api::Token::new(name);
                token.read = if read_all { vec![Prefix::default()] } else { read };
                token.write = if write_all { vec![Prefix::default()] } else { write };
                token.admin = admin;
                token.no_backup = no_backup;
                token.limits = limits.applied_to(token.limits);
                show(client.create_token(&token).await?)
            }
            Command::Edit { limits, .. } if limits.is_empty() => {
                Err(Usage("there is nothing to change; pass --quota-bytes, --leases or --connections".into()).into())
            }
            Command::Edit { name, limits } => {
                let token = client
                    .tokens()
                    .await?
                    .tokens
                    .into_iter()
                    .find(|token| token.name == name);
                let token = token.with_context(|| format!("there is no token {name:?}; check the name"))?;
                let written = client.set_token_limits(&name, limits.applied_to(token.limits)).await?;
                connect.print(&written, format_args!("{name} has its new limits"))
            }
            Command::Rotate { name, grace } => show(client.rotate_token(&name, grace).await?),
            Command::Revoke { name } => {
                connect.print(&client.revoke_token(&name).await?, format_args!("{name} is revoked"))
            }
            Command::List if connect.json => output::json(&client.tokens().await?),
            Command::List => {
                let list = |grants: &[Prefix]| {
                    grants
                        .iter()
                        .map(|grant| format!("{:?}", grant.as_str()))
                        .collect::<Vec<_>>()
                        .join(" ")
                };
                let rows = client.tokens().await?.tokens.into_iter();
                output::table(
                    ["TOKEN", "ADMIN", "READ", "WRITE", "LIMITS"],
                    rows.map(|token| {
                        [
                            token.name,
                            output::yes_or_no(token.admin),
                            list(&token.read),
                            list(&token.write),
                            describe_limits(token.limits),
                        ]
                    }),
                )
            }
        }
    }
}
