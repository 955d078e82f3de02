//! Settings whose value is one of a fixed set of keywords.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares an enum whose variants have the same keyword in the config, on the command line and in output.
macro_rules! keyword_enum {
    (
        $(#[$enum_attribute:meta])*
        $name:ident { $($(#[$variant_attribute:meta])* $variant:ident = $keyword:literal),+ $(,)? }
    ) => {
        $(#[$enum_attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Deserialize, JsonSchema, Serialize, clap::ValueEnum)]
        pub enum $name {
            $($(#[$variant_attribute])* #[serde(rename = $keyword)] #[value(name = $keyword)] $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $keyword),+ })
            }
        }
    };
}

keyword_enum! {
    /// Whether `tools/list` has every tool in scope, or only the meta-tools and the pinned tools.
    Expose { All = "all", Lazy = "lazy" }
}

keyword_enum! {
    Transport { Stdio = "stdio", Http = "http", Sse = "sse" }
}

keyword_enum! {
    /// Which callers share one instance of a server.
    Share { None = "none", Agent = "agent", All = "all" }
}

keyword_enum! {
    /// The side effects of a tool, in increasing order of risk.
    Tier { Read = "read", Write = "write", Destructive = "destructive" }
}

keyword_enum! {
    /// How a profile treats a tool that has neither `readOnlyHint` nor `destructiveHint`.
    Unannotated { Deny = "deny", AsWrite = "as_write", AsRead = "as_read" }
}

keyword_enum! {
    /// Which protocol generation mcphub uses with a server.
    #[derive(Default)]
    Protocol { #[default] Auto = "auto", Legacy = "legacy", Modern = "modern" }
}

keyword_enum! {
    /// Whether a server's new or changed definitions are held for review.
    #[derive(Default)]
    Trust { #[default] Review = "review", Auto = "auto" }
}

keyword_enum! {
    /// Whether `sync` gives an agent one entry for the gateway, or an entry for each server.
    #[derive(Default)]
    Mode { #[default] Gateway = "gateway", Direct = "direct" }
}

keyword_enum! {
    #[derive(Default)]
    OAuthGrant { #[default] AuthorizationCode = "authorization_code", ClientCredentials = "client_credentials" }
}

keyword_enum! {
    /// An MCP client whose config file mcphub can read and edit.
    ClientType {
        #[serde(alias = "claude-code")]
        #[value(alias = "claude-code")]
        Claude = "claude",
        ClaudeDesktop = "claude-desktop",
        Codex = "codex",
        Copilot = "copilot",
        Crush = "crush",
        Cursor = "cursor",
        Forge = "forge",
        Gemini = "gemini",
        Hermes = "hermes",
        Kilo = "kilo",
        Kimi = "kimi",
        LocalAgent = "local-agent",
        Opencode = "opencode",
        Qwen = "qwen",
        Vscode = "vscode",
        Windsurf = "windsurf",
        Zed = "zed",
    }
}
