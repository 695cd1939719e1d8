//! The command line: flags and printing, with one file for each command. The logic of the larger ones is in `tools`.

mod agent;
mod apply;
mod backup;
mod clusters;
mod commit;
mod completions;
mod connect;
mod database;
mod delete;
mod demo;
mod diff;
mod drain;
mod elect;
mod events;
mod exit;
mod export;
mod flags;
mod get;
mod history;
mod import;
mod input;
mod leases;
mod list;
mod log;
mod logging;
mod lookback;
mod members;
mod output;
mod patch;
mod purge;
mod put;
mod recover;
mod register;
mod relay;
mod render;
mod revert;
mod rollback;
mod rollout;
mod route;
mod serve;
mod server_flags;
mod services;
mod show;
mod stages;
mod status;
mod switchover;
mod token;
mod token_usage;
mod topology;
mod tree;
mod trouble;
mod upstream_flags;
mod usage;
mod validate;
mod watch;
mod write;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};

use self::connect::Connect;
use crate::tools::{init, shell::mask_credentials};

/// Tells routers and clients where things are and how they are configured, the moment that changes.
#[derive(Parser)]
#[command(name = "waypost", bin_name = "waypost", version)]
struct Arguments {
    #[command(flatten)]
    connect: Connect,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a member
    Serve(Box<serve::Serve>),
    /// Serve reads and watches from a mirror, to keep them off the members
    Relay(Box<relay::Relay>),
    /// Run a host's agent: a relay that also registers and checks the host's services, and speaks Consul's API
    Agent(Box<agent::Agent>),
    /// Run three members on this machine, with example data
    Demo(demo::Demo),
    /// Print a section's value
    Get(get::Get),
    /// Write a section
    Put(put::Put),
    /// Change part of a section
    Patch(patch::Patch),
    /// Delete a section, or all under a prefix
    Delete(delete::Delete),
    /// List sections
    List(list::List),
    /// Print sections, and then their changes as they happen
    Watch(watch::Watch),
    /// List a section's versions
    History(history::History),
    /// List recent commits
    Log(log::Log),
    /// List what has happened to endpoints, masters, tokens and members
    Events(events::Events),
    /// Remove a section's old values, such as a secret that was written by mistake
    Purge(purge::Purge),
    /// Compare two versions of a section, or files with their sections
    Diff(diff::Diff),
    /// Give a section the value of an earlier version
    Rollback(rollback::Rollback),
    /// Undo a whole commit
    Revert(revert::Revert),
    /// Write a tree of files as one commit, or roll it out in stages
    Apply(apply::Apply),
    /// Check a tree of files against its own schemas, with no server
    Validate(validate::Validate),
    /// Save sections as a tree of files
    Export(export::Export),
    /// Take in an export of etcd or Consul, or a Tarantool cluster file
    Import(import::Import),
    /// Keep files current from templates, and reload the program that reads them
    Render(render::Render),
    /// Keep a program registered, with its health or its role
    Register(Box<register::Register>),
    /// Run a command only while elected
    Elect(Box<elect::Elect>),
    #[command(hide = true)]
    ElectGuard,
    /// List the services and clusters that are in trouble, worst first
    Trouble(trouble::Trouble),
    /// Count each service's endpoints, or list those of one
    Services(services::Services),
    /// Count each cluster's replicasets and alerts
    Clusters(clusters::Clusters),
    /// Show a cluster's masters, instances and alerts
    Topology(topology::Topology),
    /// Hand a replicaset from its live master to a replica, and lose no write
    Switchover(switchover::Switchover),
    /// Replace a master that is gone
    Failover(switchover::Failover),
    /// Show a key's bucket, replicaset and master
    Route(route::Route),
    /// Show who has applied a section, or end its staged rollout
    Rollout(rollout::Rollout),
    /// Take an endpoint out of use
    Drain(drain::Drain),
    /// Put a drained endpoint back
    Undrain(drain::Endpoint),
    /// Show the members, how far each has got, and how quick it is
    Status(status::Status),
    /// List the members, remove one, or move the lead
    Members(members::Members),
    /// List the leases, or end all those of a token
    Leases(leases::Leases),
    /// Show what each token holds, and who is being refused
    Usage(token_usage::ShowUsage),
    /// Make, list, edit, rotate and revoke tokens
    Token(token::Token),
    /// Save the sections, history, fences, tokens and events to a file
    Backup(backup::Backup),
    /// Load a backup into the group
    Restore(backup::Restore),
    /// Make a survivor that has no quorum the only voter of a new group
    Recover(recover::Recover),
    /// Print a completion script for a shell
    Completions(completions::Completions),
}

impl Command {
    fn only_reads(&self) -> bool {
        match self {
            Self::Members(command) => command.only_reads(),
            Self::Token(command) => command.only_reads(),
            Self::Rollout(command) => command.only_reads(),
            Self::Leases(command) => command.only_reads(),
            Self::Get(_) | Self::List(_) | Self::Watch(_) | Self::History(_) | Self::Log(_) | Self::Diff(_) => true,
            Self::Export(_) | Self::Backup(_) | Self::Topology(_) | Self::Route(_) => true,
            Self::Status(_) | Self::Events(_) | Self::Services(_) | Self::Clusters(_) => true,
            Self::Trouble(_) | Self::Usage(_) => true,
            _ => false,
        }
    }
}

/// Runs the `waypost` command on this process's arguments.
pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        Err(error) => {
            output::notify(&mask_credentials(&usage::one_line(&error)));
            return ExitCode::from(exit::USAGE);
        }
    };
    let only_reads = arguments.command.only_reads();
    match run(arguments) {
        Ok(code) => code,
        // The reader of a pipe has all that it wanted.
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            exit::code(&error, only_reads)
        }
    }
}

fn run(Arguments { connect, command }: Arguments) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(serve) => match serve.run(&connect)? {},
        Command::Relay(relay) => match relay.run(&connect)? {},
        // An agent runs users' commands, so as PID 1 it starts again under an init.
        Command::Agent(agent) if !init::is_pid_1() => match agent.run(&connect)? {},
        _ => {}
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(_) | Command::Relay(_) => unreachable!("they have their own runtimes"),
            Command::Agent(_) => return init::run().await,
            Command::Register(_) | Command::Render(_) | Command::Elect(_) if init::is_pid_1() => {
                return init::run().await;
            }
            Command::Demo(command) => command.run().await,
            Command::Get(command) => command.run(&connect).await,
            Command::Put(command) => command.run(&connect).await,
            Command::Patch(command) => command.run(&connect).await,
            Command::Delete(command) => command.run(&connect).await,
            Command::List(command) => command.run(&connect).await,
            Command::Watch(command) => command.run(&connect).await,
            Command::History(command) => command.run(&connect).await,
            Command::Log(command) => command.run(&connect).await,
            Command::Events(command) => command.run(&connect).await,
            Command::Purge(command) => command.run(&connect).await,
            Command::Trouble(command) => command.run(&connect).await,
            Command::Services(command) => command.run(&connect).await,
            Command::Clusters(command) => command.run(&connect).await,
            Command::Usage(command) => command.run(&connect).await,
            Command::Rollback(command) => command.run(&connect).await,
            Command::Revert(command) => command.run(&connect).await,
            Command::Apply(command) => command.run(&connect).await,
            Command::Validate(command) => command.run(&connect),
            Command::Export(command) => command.run(&connect).await,
            Command::Import(command) => command.run(&connect).await,
            Command::Render(command) => command.run(&connect).await,
            Command::Diff(command) => return command.run(&connect).await,
            Command::Register(command) => command.run(&connect).await,
            Command::Elect(command) => return command.run(&connect).await,
            Command::ElectGuard => elect::run_guard().await,
            Command::Topology(command) => command.run(&connect).await,
            Command::Switchover(command) => command.run(&connect).await,
            Command::Failover(command) => command.run(&connect).await,
            Command::Route(command) => command.run(&connect).await,
            Command::Rollout(command) => command.run(&connect).await,
            Command::Drain(command) => command.run(&connect).await,
            Command::Undrain(endpoint) => endpoint.undrain(&connect).await,
            Command::Status(command) => command.run(&connect).await,
            Command::Members(command) => command.run(&connect).await,
            Command::Token(command) => command.run(&connect).await,
            Command::Leases(command) => command.run(&connect).await,
            Command::Backup(command) => command.run(&connect).await,
            Command::Restore(command) => command.run(&connect).await,
            Command::Recover(command) => command.run(&connect).await,
            Command::Completions(command) => command.run(Arguments::command()),
        }
        .map(|()| ExitCode::SUCCESS)
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
