//! Parses references such as `${VAR}` in a setting. `launch/` resolves them.

#[derive(Debug, PartialEq)]
pub enum TemplateToken<'a> {
    Text(&'a str),
    /// `${NAME}` or `${NAME:-default}`.
    Variable {
        name: &'a str,
        default: Option<&'a str>,
    },
    /// `${file:PATH}`.
    File(&'a str),
    /// `${secret:NAME}`.
    Secret(&'a str),
}

/// A template may contain a secret, so no message quotes more than the name in a reference.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a `${{` has no closing `}}`; write `$${{` for a literal `${{`")]
    Unclosed,
    #[error("references cannot be nested; in a path, write `~` for the home directory")]
    Nested,
    #[error(
        "`${{{name}}}` is not a reference; write ${{VAR}}, ${{VAR:-default}}, ${{file:PATH}} or \
         ${{secret:NAME}}, or `$${{` for a literal `${{`"
    )]
    InvalidReference { name: String },
}

/// The template that expands to exactly `text`.
pub fn escape_literal(text: &str) -> String {
    text.replace("${", "$${")
}

pub fn validate_template(template: &str) -> Result<(), TemplateError> {
    parse_template(template).map(drop)
}

/// Splits `template` into literal text and references. `$${` is the escape for a literal `${`.
pub fn parse_template(template: &str) -> Result<Vec<TemplateToken<'_>>, TemplateError> {
    let mut tokens = Vec::new();
    let mut unparsed = template;
    while let Some((literal, after_opening)) = unparsed.split_once("${") {
        tokens.push(TemplateToken::Text(literal));
        if literal.ends_with('$') {
            tokens.push(TemplateToken::Text("{"));
            unparsed = after_opening;
        } else {
            let (reference, after_closing) = after_opening.split_once('}').ok_or(TemplateError::Unclosed)?;
            tokens.push(parse_reference(reference)?);
            unparsed = after_closing;
        }
    }
    tokens.push(TemplateToken::Text(unparsed));
    Ok(tokens)
}

/// `reference` is the text between `${` and `}`.
fn parse_reference(reference: &str) -> Result<TemplateToken<'_>, TemplateError> {
    if reference.contains("${") {
        return Err(TemplateError::Nested);
    }
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if is_variable_name(name) {
        return Ok(TemplateToken::Variable { name, default });
    }
    match reference.split_once(':') {
        Some(("file", path)) if !path.is_empty() => Ok(TemplateToken::File(path)),
        Some(("secret", name)) if !name.is_empty() => Ok(TemplateToken::Secret(name)),
        _ => Err(TemplateError::InvalidReference { name: name.into() }),
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|character: char| !character.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

#[cfg(test)]
mod tests {
    use super::TemplateToken::{File, Secret, Text, Variable};
    use super::*;

    #[test]
    fn parses_every_kind_of_reference() {
        let expected = [
            Text("a"),
            Variable { name: "B", default: None },
            Text(""),
            Variable { name: "C", default: Some("x:y") },
            Text(" "),
            File("~/key"),
            Text(""),
            Secret("token"),
            Text("z"),
        ];
        assert_eq!(parse_template("a${B}${C:-x:y} ${file:~/key}${secret:token}z").unwrap(), expected);
    }

    #[test]
    fn doubled_dollar_escapes_a_reference() {
        assert_eq!(parse_template("$${A}").unwrap(), [Text("$"), Text("{"), Text("A}")]);
    }

    #[test]
    fn errors_omit_defaults_and_literal_text() {
        assert_eq!(validate_template("hunter2${A"), Err(TemplateError::Unclosed));
        assert_eq!(validate_template("${A:-${B}}"), Err(TemplateError::Nested));
        for (template, name) in [("${1A:-hunter2}", "1A"), ("${}", ""), ("${file:}", "file:")] {
            assert_eq!(
                validate_template(template),
                Err(TemplateError::InvalidReference { name: name.into() })
            );
        }
    }
}
