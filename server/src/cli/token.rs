//! `waypost token`

use std::time::{Duration, SystemTime};

use waypost_api::{Prefix, TokenLimits, TokenSecret};
use waypost_client::{Client, TokenEdit};

use super::{
    connect::Connect,
    flags::{self, Usage},
    output,
};
use crate::limits::{MAX_TOKEN_LIFE, TOKEN_EXPIRY_WARNING};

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
        #[command(flatten)]
        grants: GrantFlags,
        /// Make it stop working after this long, such as 90d
        #[arg(long, value_name = "DURATION", value_parser = life)]
        expires_in: Option<Life>,
        /// Keep it out of backups, so that it does not stop a restore from bringing back the backup's tokens
        #[arg(long)]
        no_backup: bool,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Change a token's grants, limits or expiry. Its secret and its leases stay
    Edit(Edit),
    /// List the tokens, their grants, their limits and their expiry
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

#[derive(clap::Args)]
#[command(after_help = "--read replaces all that the token may read, and --write all that it may write.")]
struct Edit {
    /// The token
    name: String,
    #[command(flatten)]
    grants: GrantFlags,
    /// Take away all that --read has granted
    #[arg(long, conflicts_with_all = ["read", "read_all"])]
    no_read: bool,
    /// Take away all that --write has granted
    #[arg(long, conflicts_with_all = ["write", "write_all"])]
    no_write: bool,
    /// Make it no longer an admin
    #[arg(long, conflicts_with = "admin")]
    no_admin: bool,
    /// Make it stop working this long from now, or "never"
    #[arg(long, value_name = "DURATION", value_parser = life)]
    expires_in: Option<Life>,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Edit {
    fn request(self, client: &Client) -> Result<TokenEdit, Usage> {
        let Self { grants, limits, .. } = &self;
        let (read, write) = grants.prefixes();
        let mut edit = client.edit_token(&self.name);
        if self.no_read || !read.is_empty() {
            edit = edit.read(read);
        }
        if self.no_write || !write.is_empty() {
            edit = edit.write(write);
        }
        if self.no_admin || grants.admin {
            edit = edit.admin(grants.admin);
        }
        if let Some(Life(life)) = self.expires_in {
            edit = edit.expires_in(life);
        }
        if let Some(Limit(limit)) = limits.quota_bytes {
            edit = edit.quota_bytes(limit);
        }
        if let Some(Limit(limit)) = limits.leases {
            edit = edit.leases(limit);
        }
        if let Some(Limit(limit)) = limits.connections {
            edit = edit.connections(limit);
        }
        if edit.is_empty() {
            return Err(Usage(
                "there is nothing to change; pass a grant, a limit or --expires-in".into(),
            ));
        }
        Ok(edit)
    }
}

#[derive(clap::Args)]
struct GrantFlags {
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
}

impl GrantFlags {
    /// Returns the prefixes to read, and those to write.
    fn prefixes(&self) -> (Vec<Prefix>, Vec<Prefix>) {
        let or_all = |listed: &[Prefix], is_all| if is_all { vec![Prefix::default()] } else { listed.into() };
        (or_all(&self.read, self.read_all), or_all(&self.write, self.write_all))
    }
}

/// How long a token has left. `None` is for ever.
#[derive(Clone, Copy)]
struct Life(Option<Duration>);

fn life(text: &str) -> Result<Life, String> {
    if text == "never" {
        return Ok(Life(None));
    }
    match crate::duration::parse(text)? {
        life if life.is_zero() || life > MAX_TOKEN_LIFE => Err("use up to 100 years, such as 90d, or never".into()),
        life => Ok(Life(Some(life))),
    }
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
                grants,
                expires_in,
                no_backup,
                limits,
            } => {
                let mut token = waypost_api::Token::new(name);
                (token.read, token.write) = grants.prefixes();
                token.admin = grants.admin;
                token.no_backup = no_backup;
                token.limits.quota_bytes = limits.quota_bytes.and_then(|limit| limit.0);
                token.limits.leases = limits.leases.and_then(|limit| limit.0);
                token.limits.connections = limits.connections.and_then(|limit| limit.0);
                token.expires_at = expires_in.and_then(|life| Some(SystemTime::now() + life.0?));
                show(client.create_token(&token).await?)
            }
            Command::Edit(edit) => {
                let name = edit.name.clone();
                connect.print(&edit.request(&client)?.await?, format_args!("{name} is changed"))
            }
            Command::Rotate { name, grace } => show(client.rotate_token(&name, grace).await?),
            Command::Revoke { name } => {
                connect.print(&client.revoke_token(&name).await?, format_args!("{name} is revoked"))
            }
            Command::List if connect.json => output::json(&client.tokens().await?),
            Command::List => print_tokens(&client.tokens().await?.tokens),
        }
    }
}

/// Prints the tokens, and warns of each that has expired or soon will.
fn print_tokens(tokens: &[waypost_api::Token]) -> anyhow::Result<()> {
    let list = |grants: &[Prefix]| {
        grants
            .iter()
            .map(|grant| format!("{:?}", grant.as_str()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let row = |token: &waypost_api::Token| {
        [
            token.name.clone(),
            output::yes_or_no(token.admin),
            list(&token.read),
            list(&token.write),
            describe_limits(token.limits),
            token.expires_at.map(output::time).unwrap_or_default(),
        ]
    };
    output::table(
        ["TOKEN", "ADMIN", "READ", "WRITE", "LIMITS", "EXPIRES"],
        tokens.iter().map(row),
    )?;
    for token in tokens {
        let Some(time) = token.expires_at else { continue };
        match time.duration_since(SystemTime::now()) {
            Err(_) => output::notify(&format!("{} has expired", token.name)),
            Ok(left) if left < TOKEN_EXPIRY_WARNING => {
                output::notify(&format!("{} expires at {}", token.name, output::time(time)))
            }
            Ok(_) => {}
        }
    }
    Ok(())
}
