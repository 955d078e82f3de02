//! `mcphub connect` and `disconnect`: bind a client or a subagent to a profile, with a token of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::{CreateToken, GetStatus, ListTokens, RevokeToken};
use crate::client_config::subagent::SubagentFile;
use crate::client_config::sync::SyncTarget;
use crate::client_config::{
    ClientConfigFormat, ClientFile, GATEWAY_ENTRY_NAME, ProfileBinding, ServerEntry, SyncJournal, SyncPlan,
    is_trackable_by_git,
};
use crate::config::{ClientType, Config};
use crate::store::tokens::TokenSettings;
use crate::{clock, text};

const TOKEN_LIFETIME_DAYS: u64 = 90;

#[derive(clap::Args)]
pub struct ConnectTargetArgs {
    /// An agent of the config, or a type of client such as codex or claude-code
    client: String,
    /// A Claude Code subagent, instead of the client itself
    #[arg(long, value_name = "NAME")]
    subagent: Option<String>,
    /// The subagent's directory, such as .claude/agents [default: ~/.claude/agents]
    #[arg(long = "dir", value_name = "DIR", requires = "subagent")]
    subagent_directory: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ConnectArgs {
    #[command(flatten)]
    target: ConnectTargetArgs,
    /// The profile that restricts the client
    #[arg(long, value_name = "NAME")]
    profile: String,
    /// Write the token even where Git would track it
    #[arg(long)]
    allow_git: bool,
}

/// The file that holds the gateway entry.
enum ConnectTarget {
    Client(Box<ClientFile>),
    Subagent(SubagentFile),
}

impl ConnectTarget {
    fn open_target(args: &ConnectTargetArgs, client: &SyncTarget, config: &Config) -> anyhow::Result<Self> {
        let Some(subagent) = &args.subagent else {
            return Ok(Self::Client(client.open_file(config)?.into()));
        };
        ensure!(client.client_type == ClientType::Claude, "only Claude Code has subagents");
        Ok(Self::Subagent(SubagentFile::open_file(subagent, args.subagent_directory.as_deref())?))
    }

    fn get_path(&self) -> &Path {
        match self {
            Self::Client(file) => &file.path,
            Self::Subagent(file) => &file.path,
        }
    }

    /// Writes the gateway entry, or removes it if `entry` is `None`. Returns the names of the client's other entries.
    fn write_gateway_entry(
        self,
        entry: Option<Value>,
        journal: &mut SyncJournal,
    ) -> anyhow::Result<Vec<String>> {
        let file = match self {
            Self::Client(file) => *file,
            Self::Subagent(file) => {
                journal.replace_file(&file.path, file.text.as_deref(), &file.render_with_gateway(entry)?)?;
                return Ok(Vec::new());
            }
        };
        let desired_entries = BTreeMap::from_iter(entry.map(|entry| (GATEWAY_ENTRY_NAME.into(), entry)));
        let plan = SyncPlan::from_desired_entries(file, desired_entries, journal);
        ensure!(
            plan.conflicts.is_empty(),
            "{} has an entry `{GATEWAY_ENTRY_NAME}` of your own; remove it first",
            plan.file.path.display()
        );
        // A rollback would restore a token that has been revoked.
        let is_undoable = false;
        plan.apply_changes(journal, is_undoable)?;
        let is_other_entry = |name: &String| {
            name != GATEWAY_ENTRY_NAME && plan.changes.iter().all(|change| change.name != *name)
        };
        Ok(plan.file.list_entries().into_keys().filter(is_other_entry).collect())
    }
}

pub fn run_connect(options: &GlobalOptions, args: ConnectArgs) -> anyhow::Result<()> {
    let config = options.load_config()?;
    let profile = &args.profile;
    config.get_profile(profile)?;
    let client = SyncTarget::from_name(&config, &args.target.client)?;
    let mut journal = SyncJournal::open_journal(&options.paths)?;
    let target = ConnectTarget::open_target(&args.target, &client, &config)?;
    let path = target.get_path().to_owned();
    let format = ClientConfigFormat::for_client(client.client_type);

    let mut notes = Vec::new();
    let (entry, token_name) = match options.send_request(GetStatus)?.hub.and_then(|hub| hub.get_url()) {
        Some(url) if format.supports_bearer_token() => {
            ensure!(
                args.allow_git || !is_trackable_by_git(&path),
                "Git would track {}, and with it the token; ignore that file, or pass --allow-git",
                path.display()
            );
            let settings = build_token_settings(options, &args, &client)?;
            let token_name = settings.name.clone();
            let secret = options.send_request(CreateToken { settings })?.token;
            notes.push(format!(
                "its token lasts {TOKEN_LIFETIME_DAYS} days; run this command again for a new one"
            ));
            let headers = [("Authorization".into(), format!("Bearer {secret}"))].into();
            let entry = ServerEntry { url: Some(url), headers, ..ServerEntry::default() };
            (entry.to_client_value(&format)?, Some(token_name))
        }
        listener_url => {
            let reason = match listener_url {
                Some(_) => "this client cannot send a token",
                None => "no HTTP listener is running (`mcphub serve` starts one)",
            };
            notes.push(format!("{reason}, so it has a stdio entry with --profile {profile}"));
            (client.build_stdio_entry(&config, &options.paths, Some(profile), &mut notes)?, None)
        }
    };
    let other_entries = target.write_gateway_entry(Some(entry), &mut journal).inspect_err(|_| {
        // The write error is the one to report.
        let _ = revoke_token(options, token_name.clone());
    })?;
    let binding = ProfileBinding { profile: profile.clone(), token_name: token_name.clone() };
    let previous_binding = journal.bindings.insert(path.clone(), binding);
    journal.save_journal()?;
    revoke_token(options, previous_binding.and_then(|binding| binding.token_name))?;

    if !other_entries.is_empty() {
        let names = text::join_with_commas(&other_entries);
        notes.push(format!("these entries remain, and the profile does not restrict them: {names}"));
    }
    let report = json!({
        "path": path,
        "profile": profile,
        "token_name": token_name,
        "wider_entries": other_entries,
        "notes": notes,
    });
    options.print_output(&report, |_| {
        output::print_line(format!("{} is bound to profile {profile}.", path.display()));
        for note in &notes {
            output::print_notice(format!("note: {note}"));
        }
    })
}

pub fn run_disconnect(options: &GlobalOptions, args: ConnectTargetArgs) -> anyhow::Result<()> {
    let config = options.load_config()?;
    let client = SyncTarget::from_name(&config, &args.client)?;
    let mut journal = SyncJournal::open_journal(&options.paths)?;
    let (path, target) = match ConnectTarget::open_target(&args, &client, &config) {
        Ok(target) => (target.get_path().to_owned(), Ok(target)),
        // The token is revoked even if the client's file cannot be parsed.
        Err(error) if args.subagent.is_none() => {
            (ClientFile::resolve_path(client.client_type, client.agent, &config.dir)?, Err(error))
        }
        Err(error) => return Err(error),
    };
    let Some(binding) = journal.bindings.remove(&path) else { bail!("{} is not connected", path.display()) };
    revoke_token(options, binding.token_name)?;
    target
        .and_then(|target| target.write_gateway_entry(None, &mut journal))
        .context("any token is revoked, but the entry could not be removed")?;
    journal.save_journal()?;
    options.print_output(&json!({"disconnected": path}), |_| {
        output::print_notice(format!("{} has no gateway entry now, and no token.", path.display()));
    })
}

/// Names the token after the subagent or client. If that name is taken it appends a number, because the previous
/// token stays valid until the new one has been written.
fn build_token_settings(
    options: &GlobalOptions,
    args: &ConnectArgs,
    client: &SyncTarget,
) -> anyhow::Result<TokenSettings> {
    let base_name = args.target.subagent.as_ref().unwrap_or(&client.name);
    let used_names = list_token_names(options)?;
    let numbered_names = (2..).map(|number| format!("{base_name}-{number}"));
    let mut candidates = std::iter::once(base_name.clone()).chain(numbered_names);
    Ok(TokenSettings {
        name: candidates.find(|name| !used_names.contains(name)).expect("the candidates are unbounded"),
        agent: client.get_scoped_agent(),
        profile: Some(args.profile.clone()),
        lifetime: Some(TOKEN_LIFETIME_DAYS * clock::DAY),
        rate_limit: None,
        max_concurrent: None,
    })
}

/// Does nothing if `name` is `None`, or if the token has already been revoked.
fn revoke_token(options: &GlobalOptions, name: Option<String>) -> anyhow::Result<()> {
    if let Some(name) = name
        && list_token_names(options)?.contains(&name)
    {
        options.send_request(RevokeToken { name })?;
    }
    Ok(())
}

fn list_token_names(options: &GlobalOptions) -> anyhow::Result<Vec<String>> {
    Ok(options.send_request(ListTokens)?.into_iter().map(|token| token.terms.name).collect())
}
