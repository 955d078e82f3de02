//! `mcphub token`.

use serde_json::{Value, json};

use super::caller::CallerArgs;
use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::{CreateToken, ListTokens, RevokeToken, RotateToken, TokenLifetime};
use crate::clock;
use crate::config::{ConfigDuration, Rate};
use crate::store::tokens::{IssuedToken, OIDC_NAME_PREFIX, TokenInfo, TokenSettings};

const MAX_NAME_LENGTH: usize = 64;

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token. It is shown once, and only its hash is stored
    Create {
        /// What reports and the audit log call it
        #[arg(long, value_parser = parse_token_name)]
        name: String,
        #[command(flatten)]
        caller: CallerArgs,
        /// How long it lasts, such as 12h or 30d, or never
        #[arg(long, default_value = "90d", value_parser = parse_lifetime, value_name = "PERIOD")]
        expires: TokenLifetime,
        /// The most calls in a period, such as 60/m
        #[arg(long, value_name = "RATE")]
        rate_limit: Option<Rate>,
        /// The most calls at once
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        max_concurrent: Option<u32>,
    },
    /// List the tokens
    List,
    /// End a token at once, with its open streams
    Revoke { name: String },
    /// Give a token a new secret and a fresh lifetime; the old secret stops working
    Rotate {
        name: String,
        /// A new lifetime [default: as before]
        #[arg(long, value_parser = parse_lifetime, value_name = "PERIOD")]
        expires: Option<TokenLifetime>,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenNameError {
    #[error("names that start with `{OIDC_NAME_PREFIX}` are for callers who sign in")]
    ReservedPrefix,
    #[error(
        "a name has 1 to {MAX_NAME_LENGTH} characters, no control characters, and no space at either end"
    )]
    InvalidFormat,
}

pub fn parse_token_name(name: &str) -> Result<String, TokenNameError> {
    if name.starts_with(OIDC_NAME_PREFIX) {
        return Err(TokenNameError::ReservedPrefix);
    }
    let has_valid_length = (1..=MAX_NAME_LENGTH).contains(&name.chars().count());
    if !has_valid_length || name.trim() != name || name.contains(char::is_control) {
        return Err(TokenNameError::InvalidFormat);
    }
    Ok(name.into())
}

/// Rounds up to whole seconds.
fn parse_lifetime(argument: &str) -> Result<TokenLifetime, <ConfigDuration as std::str::FromStr>::Err> {
    if argument.eq_ignore_ascii_case("never") {
        return Ok(TokenLifetime::Unlimited);
    }
    let duration = argument.parse::<ConfigDuration>()?.0;
    Ok(TokenLifetime::Limited(duration.as_secs_f64().ceil() as u64))
}

pub fn run_token(options: &GlobalOptions, command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create { name, caller, expires, rate_limit, max_concurrent } => {
            let settings = TokenSettings {
                name,
                agent: caller.agent,
                profile: caller.profile,
                lifetime: expires.to_seconds(),
                rate_limit: rate_limit.map(|rate| rate.to_string()),
                max_concurrent,
            };
            print_issued_token(options, options.send_request(CreateToken { settings })?)
        }
        TokenCommand::Rotate { name, expires } => {
            print_issued_token(options, options.send_request(RotateToken { name, lifetime: expires })?)
        }
        TokenCommand::Revoke { name } => {
            options.send_request(RevokeToken { name: name.clone() })?;
            options.print_output(&json!({"revoked": name}), |_| {
                output::print_notice(format!("Token {name} is revoked."))
            })
        }
        TokenCommand::List => list_tokens(options),
    }
}

fn list_tokens(options: &GlobalOptions) -> anyhow::Result<()> {
    let tokens = options.send_request(ListTokens)?;
    let format_row = |token: &TokenInfo| {
        [
            token.terms.name.clone(),
            clock::format_rfc3339(token.issued),
            format_expiry(token),
            token.terms.to_string(),
        ]
    };
    options.print_output(&json!({"tokens": Vec::from_iter(tokens.iter().map(build_token_json))}), |_| {
        if tokens.is_empty() {
            output::print_notice("There are no tokens; make one with `mcphub token create --name NAME`.");
        } else {
            output::print_table(["TOKEN", "ISSUED", "EXPIRES", "FOR"], tokens.iter().map(format_row));
        }
    })
}

fn print_issued_token(options: &GlobalOptions, issued_token: IssuedToken) -> anyhow::Result<()> {
    let IssuedToken { token: secret, info } = issued_token;
    let mut json_output = build_token_json(&info);
    json_output["token"] = secret.as_str().into();
    options.print_output(&json_output, |_| {
        let settings = &info.terms;
        output::print_line(&secret);
        output::print_notice(format!(
            "Token {} is for {settings}, and expires {}.",
            settings.name,
            format_expiry(&info)
        ));
        output::print_notice("It will not be shown again. Send it as `Authorization: Bearer TOKEN`.");
    })
}

fn build_token_json(token: &TokenInfo) -> Value {
    let settings = &token.terms;
    json!({
        "name": settings.name,
        "agent": settings.agent,
        "profile": settings.profile,
        "rate_limit": settings.rate_limit,
        "max_concurrent": settings.max_concurrent,
        "issued": clock::format_rfc3339(token.issued),
        "expires": token.get_expiry_time().map(clock::format_rfc3339),
        "expired": token.is_expired(),
    })
}

fn format_expiry(token: &TokenInfo) -> String {
    match token.get_expiry_time().map(clock::format_rfc3339) {
        None => "never".into(),
        Some(time) if token.is_expired() => format!("{time} (expired)"),
        Some(time) => time,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validates_token_names() {
        assert_eq!(parse_token_name("ci runner"), Ok("ci runner".into()));
        assert!(parse_token_name(&"é".repeat(MAX_NAME_LENGTH)).is_ok());
        assert_eq!(parse_token_name("oidc:ada"), Err(TokenNameError::ReservedPrefix));
        for name in ["", " ci", "ci ", "c\u{1b}i", &"x".repeat(MAX_NAME_LENGTH + 1)] {
            assert_eq!(parse_token_name(name), Err(TokenNameError::InvalidFormat), "{name:?}");
        }
    }

    #[test]
    fn lifetime_is_rounded_up_or_unlimited() {
        assert_eq!(parse_lifetime("Never").ok(), Some(TokenLifetime::Unlimited));
        assert_eq!(parse_lifetime("1500ms").ok(), Some(TokenLifetime::Limited(2)));
        assert!(parse_lifetime("soon").is_err());
    }
}
