//! Replaces a server's secrets with `***` in logs and error messages.

use std::path::Path;
use std::sync::Arc;

use super::account::Account;

/// Masking a shorter value would also replace ordinary words.
const MIN_SECRET_LENGTH: usize = 4;
/// A value of this length is masked even if its name does not indicate a secret.
const MIN_MASKED_LENGTH: usize = 8;
/// A URL path segment of this length may be an API key.
const MIN_MASKED_SEGMENT_LENGTH: usize = 16;

const SECRET_NAME_PARTS: [&str; 8] =
    ["key", "token", "secret", "pass", "auth", "credential", "cookie", "dsn"];

#[derive(Default)]
pub struct SecretMask {
    /// Longest first. Otherwise masking a secret that is part of a longer one would expose the rest.
    secrets: Vec<String>,
    /// Masks its own tokens, which change over time.
    pub(super) account: Option<Arc<dyn Account>>,
}

/// Whether the name of a variable, header or option indicates that its value is a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
}

impl SecretMask {
    pub fn mask_text(&self, text: &str) -> String {
        let mut masked = match &self.account {
            Some(account) => account.mask_text(text),
            None => text.into(),
        };
        for secret in &self.secrets {
            if masked.contains(secret) {
                masked = masked.replace(secret, "***");
            }
        }
        masked
    }

    /// Adds each line of `secret` separately, because logs are masked line by line, both as it is
    /// and JSON-escaped.
    pub fn add_secret(&mut self, secret: &str) {
        for line in secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_LENGTH) {
            let json_string = serde_json::Value::from(line).to_string();
            self.insert_sorted(line);
            self.insert_sorted(&json_string[1..json_string.len() - 1]);
        }
    }

    fn insert_sorted(&mut self, secret: &str) {
        if self.secrets.iter().all(|existing| existing != secret) {
            let index = self.secrets.partition_point(|existing| existing.len() > secret.len());
            self.secrets.insert(index, secret.into());
        }
    }

    /// Adds the `value` of the reference `${name}`, unless it is a path.
    pub(super) fn add_reference(&mut self, name: &str, value: &str) {
        if is_secret_name(name) || !is_local_path(value) {
            self.add_secret(value);
        }
    }

    /// Adds the `value` of a variable, header or option, if it may be a secret.
    pub(super) fn add_setting(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            // In `Bearer abc`, the token is also masked without its scheme.
            if let Some((_, token)) = value.split_once(' ') {
                self.add_secret(token);
            }
        } else if value.len() < MIN_MASKED_LENGTH || is_local_path(value) {
            return;
        }
        self.add_secret(value);
        self.add_url(value);
    }

    /// Adds the parts of a command's `arguments` that may be secrets. The first positional argument is
    /// the name of a script or package, which stays readable in errors.
    pub fn add_arguments(&mut self, arguments: &[String]) {
        let program_index = arguments.iter().position(|argument| !argument.starts_with('-'));
        let mut previous_option = "";
        for (index, argument) in arguments.iter().enumerate() {
            self.add_argument(argument, previous_option, Some(index) == program_index);
            let is_option_without_value = argument.starts_with('-') && !argument.contains('=');
            previous_option = if is_option_without_value { argument } else { "" };
        }
    }

    fn add_argument(&mut self, argument: &str, previous_option: &str, is_program: bool) {
        let contains_json = argument.starts_with('{') || argument.contains("={");
        if contains_json {
            self.add_secret(argument);
        } else if argument.contains("://") {
            self.add_url(argument);
        } else if let Some((name, value)) = argument.split_once('=').or(argument.split_once(": ")) {
            self.add_setting(name, value);
        } else if argument.starts_with('-') {
            // `-pS3cret` has an attached value, but `-verbose` and `--force` do not.
            let attached_value = argument.get(2..).unwrap_or_default();
            if !argument.starts_with("--") && !attached_value.chars().all(char::is_lowercase) {
                self.add_secret(attached_value);
            }
        } else if is_secret_name(previous_option) {
            self.add_secret(argument);
        } else if !is_program && !argument.contains([' ', '/']) {
            self.add_setting("", argument);
        }
    }

    /// Adds the password, the long path segments and the query values of `url`.
    pub fn add_url(&mut self, url: &str) {
        let Some((_, after_scheme)) = url.split_once("://") else { return };
        let (address, query) = after_scheme.split_once('?').unwrap_or((after_scheme, ""));
        if let Some((user_info, _)) = address.rsplit_once('@') {
            self.add_secret(user_info.split_once(':').map_or(user_info, |(_, password)| password));
        }
        for segment in address.split('/').skip(1) {
            if segment.len() >= MIN_MASKED_SEGMENT_LENGTH {
                self.add_secret(segment);
            }
        }
        for parameter in query.split('&') {
            let value = parameter.split_once('=').map_or(parameter, |(_, value)| value);
            self.add_secret(value);
            self.add_secret(&percent_encoding::percent_decode_str(value).decode_utf8_lossy());
        }
    }
}

/// Whether `value` is an absolute path that exists, or has an existing ancestor other than `/`.
fn is_local_path(value: &str) -> bool {
    let mut ancestors = Path::new(value).ancestors().take_while(|path| path.parent().is_some());
    value.starts_with('/') && ancestors.any(Path::exists)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_nested_and_json_escaped_secrets() {
        let mut mask = SecretMask::default();
        for secret in ["abcd", "abcd-efgh", "say \"x\"", "abc"] {
            mask.add_secret(secret);
        }
        assert_eq!(mask.mask_text(r#"abcd-efgh abcd say \"x\" abc"#), "*** *** *** abc");
    }

    #[test]
    fn masks_argument_values_but_not_the_package_name() {
        let command_line = "-y some-package --token t0ken -pS3cret -verbose --key=v4lue src/main.js";
        let mut mask = SecretMask::default();
        mask.add_arguments(&command_line.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(
            mask.mask_text(command_line),
            "-y some-package --token *** -p*** -verbose --key=*** src/main.js"
        );
    }

    #[test]
    fn masks_url_credentials_but_not_the_host() {
        let url = "https://ada:hunter2@example.com/0123456789abcdef/mcp?k=a%20value";
        let mut mask = SecretMask::default();
        mask.add_url(url);
        assert_eq!(mask.mask_text(url), "https://ada:***@example.com/***/mcp?k=***");
        assert_eq!(mask.mask_text("a value"), "***");
    }
}
