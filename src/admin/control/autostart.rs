//! Starts a hub on demand.
//!
//! The client runs the launcher, `mcphub hub --detach`, which starts `mcphub hub` in a new session and exits. The hub
//! is then outside the client's process group and process tree, and survives signals that are sent to them.

use std::io;
use std::process::{Command, Stdio};

use anyhow::bail;

use super::connection::is_hub_listening;
use crate::config::Paths;
use crate::http_client::NetworkSettings;
use crate::launch::LaunchEnvironment;
use crate::os;
use crate::store::StoreLocation;

/// Starts a hub and waits until it listens. Of several concurrent clients, only the first starts one.
pub(super) fn start_hub(paths: &Paths, store_location: &StoreLocation) -> anyhow::Result<()> {
    let start_lock = os::open_private_for_append(&paths.get_run_directory().join("start.lock"))?;
    start_lock.lock()?;
    if is_hub_listening(paths) {
        return Ok(());
    }
    // The hub serves every client, so it inherits neither this client's secrets nor its proxy settings.
    let variables = LaunchEnvironment::from_current_process(None).get_inherited_variables(false);
    let launcher = build_hub_command(paths)?
        .arg("--detach")
        .env_clear()
        .envs(variables.into_iter().filter(|(name, _)| !NetworkSettings::is_proxy_variable(name)))
        .envs(store_location.get_url().map(|url| (StoreLocation::ENV_VARIABLE, url)))
        .stderr(Stdio::piped())
        .spawn()?;
    // The hub inherits the launcher's stderr pipe. It closes the pipe when it listens, or writes its error and exits.
    let stderr = launcher.wait_with_output()?.stderr;
    match String::from_utf8_lossy(&stderr).trim() {
        "" => Ok(()),
        message => bail!("the hub did not start: {}", message.trim_start_matches("error: ")),
    }
}

/// The body of the launcher process.
pub fn spawn_detached_hub(paths: &Paths) -> anyhow::Result<()> {
    os::start_new_session()?;
    build_hub_command(paths)?.spawn()?;
    Ok(())
}

fn build_hub_command(paths: &Paths) -> io::Result<Command> {
    let mut command = Command::new(os::get_current_executable()?);
    command.arg("hub").arg("--config").arg(&paths.config).arg("--db").arg(&paths.state);
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null());
    Ok(command)
}
