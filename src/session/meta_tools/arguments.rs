//! Reads the arguments of a meta-tool as models really send them: null or "" for none, and numbers and booleans in quotes.

use serde::de::DeserializeOwned;

use super::error::MetaToolError;
use crate::protocol::{Json, Object};

pub struct Arguments(pub Object);

impl Arguments {
    pub fn from_params(params: &Object) -> Self {
        Self(params.get_object("arguments").unwrap_or_default())
    }

    pub fn get_json(&self, name: &str) -> Option<Json> {
        self.0.get_member(name).filter(|value| !value.is_null() && value.as_escaped_str() != Some(b""))
    }

    pub fn get_string(&self, name: &'static str) -> Result<Option<String>, MetaToolError> {
        self.get_typed(name, "a string")
    }

    pub fn get_required_string(&self, name: &'static str) -> Result<String, MetaToolError> {
        self.get_string(name)?.ok_or(MetaToolError::MissingArgument(name))
    }

    pub fn get_bool(&self, name: &'static str) -> Result<Option<bool>, MetaToolError> {
        self.get_typed(name, "true or false")
    }

    /// Also accepts a whole number that is written with a fraction, such as `5.0`.
    pub fn get_count(&self, name: &'static str) -> Result<Option<usize>, MetaToolError> {
        let expected = "a whole number, 0 or more";
        match self.get_typed::<f64>(name, expected)? {
            Some(number) if number < 0.0 || number.fract() != 0.0 => {
                Err(MetaToolError::InvalidArgument { name, expected })
            }
            number => Ok(number.map(|number| number as usize)),
        }
    }

    fn get_typed<T: DeserializeOwned>(
        &self,
        name: &'static str,
        expected: &'static str,
    ) -> Result<Option<T>, MetaToolError> {
        let Some(value) = self.get_json(name) else { return Ok(None) };
        let parse_quoted = || serde_json::from_str(&value.as_str()?).ok();
        value
            .deserialize_as()
            .ok()
            .or_else(parse_quoted)
            .map(Some)
            .ok_or(MetaToolError::InvalidArgument { name, expected })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn accepts_quoted_and_empty_values() {
        let arguments = Arguments(Object::from_value(
            &json!({"quoted": "5", "empty": "", "negative": -1, "flag": "true"}),
        ));
        assert_eq!(arguments.get_count("quoted").unwrap(), Some(5));
        assert_eq!(arguments.get_count("empty").unwrap(), None);
        assert_eq!(arguments.get_bool("flag").unwrap(), Some(true));
        assert_eq!(
            arguments.get_count("negative").unwrap_err().to_string(),
            "`negative` must be a whole number, 0 or more"
        );
    }
}
