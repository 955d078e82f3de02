//! The subcommands and flags of `mcphub profile`.

use std::str::FromStr;

use crate::cli::token;
use crate::config::{ByteSize, Expose, Rate, ResponseBudget, Tier, ToolPattern, Unannotated};

#[derive(clap::Subcommand)]
pub enum ProfileCommand {
    /// Add a profile to the config
    Create {
        #[arg(value_parser = token::parse_token_name)]
        name: String,
        #[command(flatten)]
        settings: ProfileSettings,
    },
    /// Change the given settings of a profile
    Update {
        name: String,
        #[command(flatten)]
        settings: ProfileSettings,
        #[command(flatten)]
        adjustments: ProfileAdjustments,
    },
    /// List the profiles
    List,
    /// Show a profile
    Show {
        name: String,
        /// List each tool with its tier, verdict and reason
        #[arg(long)]
        effective: bool,
    },
    /// Assign a tier to a tool, overriding its annotations
    Classify {
        name: String,
        /// server:tool, with * for any text, or server__tool
        tool: String,
        tier: Tier,
    },
    /// Remove a profile; tokens bound to it lose all access
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct ProfileSettings {
    /// The only servers that the profile allows; "" is none [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub servers: Option<Vec<String>>,
    /// The highest tier that the profile allows
    #[arg(long, value_name = "TIER")]
    pub max_tier: Option<Tier>,
    /// How to treat a tool without annotations [default: deny if --max-tier is read or write]
    #[arg(long, value_name = "RULE")]
    pub unannotated: Option<Unannotated>,
    /// Add server:tool patterns to allow, even above --max-tier
    #[arg(long, value_delimiter = ',', value_name = "PATTERN")]
    pub allow: Vec<String>,
    /// Add server:tool patterns to deny
    #[arg(long, value_delimiter = ',', value_name = "PATTERN")]
    pub deny: Vec<String>,
    /// List every tool, or only the meta-tools and the pins
    #[arg(long, value_name = "MODE")]
    pub expose: Option<Expose>,
    /// The servers and tools that are listed in lazy mode
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub pin: Option<Vec<String>>,
    /// Store and page results larger than this; 0 is unlimited
    #[arg(long, value_name = "SIZE", value_parser = validate_as::<ResponseBudget>)]
    pub response_budget: Option<String>,
    /// The maximum total size of the listed definitions
    #[arg(long, value_name = "SIZE", value_parser = validate_as::<ByteSize>)]
    pub tool_schema_budget: Option<String>,
    /// The maximum call rate of each caller, such as 60/m
    #[arg(long, value_name = "RATE")]
    pub rate_limit: Option<Rate>,
    /// The maximum number of concurrent calls of each caller
    #[arg(long, value_name = "N")]
    pub max_concurrent: Option<u32>,
}

#[derive(clap::Args, Default)]
pub struct ProfileAdjustments {
    /// Add servers to those that the profile allows
    #[arg(long, value_delimiter = ',', value_name = "A,B", conflicts_with = "servers")]
    pub add_servers: Vec<String>,
    /// Remove patterns from the allow list
    #[arg(long, value_delimiter = ',', value_name = "PATTERN")]
    pub remove_allow: Vec<ToolPattern>,
    /// Remove patterns from the deny list
    #[arg(long, value_delimiter = ',', value_name = "PATTERN")]
    pub remove_deny: Vec<ToolPattern>,
}

/// Checks that `text` is a valid `T`, and returns it unchanged. Formatting a parsed size would round it.
fn validate_as<T: FromStr>(text: &str) -> Result<String, T::Err> {
    text.parse::<T>()?;
    Ok(text.into())
}
