//! `mcphub profile`: creates, edits, shows and deletes the config's profiles.

mod args;
mod edit;
mod show;

pub use args::ProfileCommand;

use super::options::GlobalOptions;

pub fn run_profile(options: &GlobalOptions, command: ProfileCommand) -> anyhow::Result<()> {
    match command {
        ProfileCommand::Create { name, settings } => edit::create_profile(options, &name, settings),
        ProfileCommand::Update { name, settings, adjustments } => {
            edit::update_profile(options, &name, settings, adjustments)
        }
        ProfileCommand::Classify { name, tool, tier } => edit::classify_tool(options, &name, &tool, tier),
        ProfileCommand::Delete { name } => edit::delete_profile(options, &name),
        ProfileCommand::List => show::list_profiles(options),
        ProfileCommand::Show { name, effective } => show::show_profile(options, &name, effective),
    }
}
