//! The command line. Each command has a file that parses its arguments, sends an `admin` request and prints.

mod access;
mod agents;
mod audit;
mod call;
mod caller;
mod connect;
mod demo;
mod doctor;
mod init;
mod list;
mod login;
mod logs;
mod man;
mod mcp;
mod mcp_client;
#[cfg(feature = "semantic")]
mod model;
mod offload;
mod options;
mod output;
mod pin;
mod profile;
mod results;
mod review;
mod search;
mod serve;
mod servers;
mod stats;
mod status;
mod stop;
mod store;
mod studio;
mod sync;
mod token;
mod tools;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Config, Paths};
use crate::text;
use options::{AlreadyReportedError, GlobalOptions};

/// An MCP gateway: each agent sees only its own tools, big results are paged, and use is measured.
#[derive(Parser)]
#[command(
    name = "mcphub",
    version,
    max_term_width = 110,
    after_help = "New here? Run `mcphub demo`, then `mcphub init --from-agents` and `mcphub sync`."
)]
struct Cli {
    /// The config file [default: ~/.config/mcphub/mcphub.yaml]
    #[arg(long, global = true, env = "MCPHUB_CONFIG", value_name = "FILE", help_heading = "Global options")]
    config: Option<OsString>,
    /// The directory for state [default: one per config, under ~/.local/share/mcphub]
    #[arg(long, global = true, env = "MCPHUB_DB", value_name = "DIR", help_heading = "Global options")]
    db: Option<OsString>,
    /// Print data as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Show what mcphub does, in a temporary directory
    Demo,
    /// Write a config to start from, or one with the servers of your installed agents
    Init(init::InitArgs),
    /// Point each agent's own config file at mcphub; a dry run unless --write
    Sync(sync::SyncArgs),
    /// Remove from agents' files the servers that now work through mcphub; a dry run unless --write
    Offload(offload::OffloadArgs),
    /// Bind a client to a profile, with a token of its own
    Connect(connect::ConnectArgs),
    /// Revoke a connected client's token, and remove its entry
    Disconnect(connect::ConnectTargetArgs),
    /// Add a server to the config
    Add(servers::AddArgs),
    /// Remove servers from the config
    Remove(ServerNameArgs),
    /// Log in to a remote server that uses OAuth
    Login(login::LoginArgs),
    /// Forget a login
    Logout(login::AccountArgs),
    /// Turn servers on
    Enable(servers::EnableArgs),
    /// Turn servers off
    Disable(servers::EnableArgs),
    /// List the groups of servers
    Groups,
    /// Turn on a group's servers
    Use {
        group: String,
        /// Turn all others off
        #[arg(long)]
        only: bool,
    },
    /// List tools in lazy mode too; with no arguments, show the pins
    Pin(pin::PinArgs),
    /// Remove pins
    Unpin(pin::PinListArgs),
    /// List the agents, and whether their files are in sync
    Agents,
    /// List the servers and agents in the config
    List,
    /// Check the config, and with --probe every server
    Doctor(doctor::DoctorArgs),
    /// Serve one agent over stdio
    #[command(subcommand)]
    Mcp(mcp::McpCommand),
    /// Run the hub in the foreground, with an HTTP listener
    #[command(visible_alias = "up")]
    Serve(serve::ServeArgs),
    /// Stop the hub and its servers
    Stop,
    /// Show the hub and the state of each server
    Status(status::StatusArgs),
    /// List the tools that an agent sees
    Tools(tools::ToolsArgs),
    /// Rank tools for a query, as search_tools does
    Search(search::SearchArgs),
    /// Call a tool
    Call(call::CallArgs),
    /// Report who calls what, and how it goes
    Stats(stats::StatsArgs),
    /// Watch and manage servers, agents, calls and reviews, in the terminal
    #[command(visible_alias = "tui")]
    Studio,
    /// Manage the tokens of HTTP callers
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Manage profiles, which bound what a caller may do
    #[command(subcommand)]
    Profile(profile::ProfileCommand),
    /// Explain why a call is allowed or refused
    #[command(subcommand)]
    Access(access::AccessCommand),
    /// Show new and changed tools, and approve them
    Review(review::ReviewArgs),
    /// List refusals and administrative changes
    Audit(audit::AuditArgs),
    /// List, show or purge stored results
    #[command(subcommand)]
    Results(results::ResultsCommand),
    /// Back up the store, or move it to another
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Fetch the model for semantic search
    #[cfg(feature = "semantic")]
    #[command(subcommand)]
    Model(model::ModelCommand),
    /// Show the hub's log, or a server's standard error
    Logs(logs::LogsArgs),
    /// Print a JSON Schema of the config, for editors
    Schema,
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
    /// Write the man pages into a directory, such as ~/.local/share/man/man1
    Man {
        #[arg(value_name = "DIR")]
        output_directory: PathBuf,
    },
    #[command(hide = true)]
    Hub(serve::OnDemandArgs),
    #[command(hide = true)]
    ExampleServer,
}

#[derive(clap::Args)]
struct ServerNameArgs {
    #[arg(required = true, value_name = "SERVER")]
    names: Vec<String>,
}

pub fn main() -> ExitCode {
    match dispatch_command(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !error.is::<AlreadyReportedError>() {
                eprintln!("error: {}", text::escape_control_characters(&format!("{error:#}")));
            }
            ExitCode::FAILURE
        }
    }
}

fn dispatch_command(cli: Cli) -> anyhow::Result<()> {
    // An empty value, as from `MCPHUB_CONFIG=`, counts as unset.
    let to_path = |value: Option<OsString>| value.filter(|value| !value.is_empty()).map(PathBuf::from);
    let config_path = to_path(cli.config);
    let state_directory = to_path(cli.db);
    // Resolving the paths fails without a home directory, which some commands do not need.
    let resolve_options = || {
        anyhow::Ok(GlobalOptions {
            paths: Paths::resolve_paths(config_path.as_deref(), state_directory.as_deref())?,
            json: cli.json,
            is_quiet: false,
        })
    };
    match cli.command {
        CliCommand::Demo => demo::run_demo(),
        CliCommand::ExampleServer => demo::server::run_example_server(),
        CliCommand::Init(args) => init::run_init(resolve_options()?, args, config_path.is_some()),
        CliCommand::Sync(args) => sync::run_sync(&resolve_options()?, args),
        CliCommand::Offload(args) => offload::run_offload(&resolve_options()?, args),
        CliCommand::Connect(args) => connect::run_connect(&resolve_options()?, args),
        CliCommand::Disconnect(client) => connect::run_disconnect(&resolve_options()?, client),
        CliCommand::Add(args) => servers::run_add(&resolve_options()?, args),
        CliCommand::Remove(ServerNameArgs { names }) => servers::run_remove(&resolve_options()?, names),
        CliCommand::Enable(args) => servers::set_servers_enabled(&resolve_options()?, args, true),
        CliCommand::Disable(args) => servers::set_servers_enabled(&resolve_options()?, args, false),
        CliCommand::Login(args) => login::run_login(&resolve_options()?, args),
        CliCommand::Logout(account) => login::run_logout(&resolve_options()?, account),
        CliCommand::Groups => servers::run_groups(&resolve_options()?),
        CliCommand::Use { group, only } => servers::run_use(&resolve_options()?, group, only),
        CliCommand::Pin(args) => pin::run_pin(&resolve_options()?, args),
        CliCommand::Unpin(pins) => pin::run_unpin(&resolve_options()?, pins),
        CliCommand::Agents => agents::run_agents(&resolve_options()?),
        CliCommand::Schema => {
            output::print_json(&serde_json::to_string_pretty(&schemars::schema_for!(Config))?);
            Ok(())
        }
        CliCommand::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcphub", &mut script);
            output::print_raw(&String::from_utf8(script)?);
            Ok(())
        }
        CliCommand::Man { output_directory } => man::run_man(Cli::command(), &output_directory),
        CliCommand::List => list::run_list(&resolve_options()?),
        CliCommand::Doctor(args) => doctor::run_doctor(&resolve_options()?, args),
        CliCommand::Mcp(command) => mcp::run_mcp(&resolve_options()?, command),
        CliCommand::Serve(args) => serve::run_serve(resolve_options()?, args),
        CliCommand::Hub(args) => serve::run_on_demand(resolve_options()?, args),
        CliCommand::Stop => stop::run_stop(&resolve_options()?),
        CliCommand::Status(args) => status::run_status(&resolve_options()?, args),
        CliCommand::Tools(args) => tools::run_tools(&resolve_options()?, args),
        CliCommand::Search(args) => search::run_search(&resolve_options()?, args),
        CliCommand::Call(args) => call::run_call(&resolve_options()?, args),
        CliCommand::Stats(args) => stats::run_stats(&resolve_options()?, args),
        CliCommand::Studio => studio::run_studio(resolve_options()?),
        CliCommand::Token(command) => token::run_token(&resolve_options()?, command),
        CliCommand::Profile(command) => profile::run_profile(&resolve_options()?, command),
        CliCommand::Access(command) => access::run_access(&resolve_options()?, command),
        CliCommand::Review(args) => review::run_review(&resolve_options()?, args),
        CliCommand::Audit(args) => audit::run_audit(&resolve_options()?, args),
        CliCommand::Store(command) => store::run_store(&resolve_options()?, command),
        CliCommand::Results(command) => results::run_results(&resolve_options()?, command),
        #[cfg(feature = "semantic")]
        CliCommand::Model(command) => model::run_model(&resolve_options()?, command),
        CliCommand::Logs(args) => logs::run_logs(&resolve_options()?, args),
    }
}
