//! `mcphub login` and `mcphub logout`.

mod browser_flow;

use std::fmt;

use anyhow::{Context as _, anyhow, bail, ensure};
use serde_json::json;

use super::caller::CallerArgs;
use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::{GetLoginIssuer, ProbeServer, RemoveLogin, SaveLogin};
use crate::launch::{LaunchRequest, LaunchTarget};
use crate::text;
use browser_flow::run_authorization_flow;

const MAX_ERROR_BYTES: usize = 500;

#[derive(clap::Args)]
pub struct AccountArgs {
    /// A remote server in the config
    server: String,
    /// This profile's own account [default: the one that all other callers share]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
}

impl fmt::Display for AccountArgs {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.profile {
            Some(profile) => write!(formatter, "{} for profile {profile}", self.server),
            None => formatter.write_str(&self.server),
        }
    }
}

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    account: AccountArgs,
    /// The scopes to ask for [default: `oauth.scopes`, or those that the server names]
    #[arg(long = "scope", value_delimiter = ' ', value_name = "SCOPES")]
    scopes: Vec<String>,
    /// Print the address to open, and take the one that the browser ends at; this works over SSH
    #[arg(long)]
    no_browser: bool,
}

pub fn run_login(options: &GlobalOptions, args: LoginArgs) -> anyhow::Result<()> {
    let AccountArgs { server, profile } = &args.account;
    let config = options.load_config()?;
    if let Some(profile) = profile {
        config.get_profile(profile).map_err(anyhow::Error::msg)?;
    }
    let caller = CallerArgs { agent: None, profile: profile.clone() }.build_inspected_caller();
    let launch_request = LaunchRequest::new_standalone(config.into(), server, caller.environment.clone())
        .map_err(anyhow::Error::msg)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let launch = runtime
        .block_on(launch_request.fetch_secrets())
        .map_err(|error| anyhow!("server {server}: {error}"))?;
    let LaunchTarget::Remote(remote) = launch.target else {
        bail!("{server} is a local command, which takes its credentials from `env`");
    };
    let mut settings = remote
        .oauth
        .with_context(|| format!("{server} has its own Authorization; remove it to log in instead"))?;
    settings.apply_profile(profile.as_ref());
    ensure!(!settings.uses_client_credentials(), "{server} uses client credentials, which need no login");
    if !args.scopes.is_empty() {
        settings.oauth.scopes = args.scopes.clone();
    }

    let key = settings.get_login_key(server, profile.clone());
    let previous_issuer = options.send_request(GetLoginIssuer { key: key.clone() })?;
    let flow = run_authorization_flow(&settings, key, previous_issuer.as_deref(), !args.no_browser);
    let login = runtime.block_on(flow).map_err(|error| {
        // The message may quote the authorization server's response.
        let message = text::sanitize_cell(&launch.mask.mask_text(&format!("{error:#}")));
        anyhow!("cannot log in to {server}: {}", text::truncate_bytes(&message, MAX_ERROR_BYTES))
    })?;
    let scopes = login.credentials.granted_scopes.clone();
    options.send_request(SaveLogin { login })?;

    // The probe also saves the server's catalog, so that agents list its tools at once.
    let probe = options.send_request(ProbeServer { caller, server: server.clone() }).ok();
    let tool_count = probe.as_ref().filter(|probe| probe.error.is_none()).map(|probe| probe.tools);
    let json_output = json!({"server": server, "profile": profile, "scopes": scopes, "tools": tool_count});
    options.print_output(&json_output, |_| {
        let tool_summary = tool_count.map(|count| format!(" It has {}.", text::format_count(count, "tool")));
        output::print_notice(format!("Logged in to {}.{}", args.account, tool_summary.unwrap_or_default()));
        if let Some(error) = probe.and_then(|probe| probe.error) {
            output::print_notice(format!("warning: server {server} {error}"));
        }
    })
}

pub fn run_logout(options: &GlobalOptions, account: AccountArgs) -> anyhow::Result<()> {
    let AccountArgs { server, profile } = &account;
    let had_login = options.send_request(RemoveLogin { server: server.clone(), profile: profile.clone() })?;
    ensure!(had_login, "there is no login to {account}");
    options.print_output(&json!({"server": server, "profile": profile}), |_| {
        let fallback_note =
            if profile.is_some() { " Its callers now use the shared login, if there is one." } else { "" };
        output::print_notice(format!("Logged out of {account}.{fallback_note}"));
    })
}
