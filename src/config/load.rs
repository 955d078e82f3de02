//! Reads, parses and validates the config file.

use std::io::ErrorKind;
use std::path::Path;

use super::deserialize::deserialize_node;
use super::error::ConfigError;
use super::file_format::FileFormat;
use super::schema::Config;
use super::units::ByteSize;
use super::validate::validate_config;
use crate::text;

const MAX_CONFIG_BYTES: u64 = 16 << 20;

impl Config {
    pub fn load_file(path: &Path) -> Result<Self, ConfigError> {
        Self::parse_source(&read_config_file(path)?, path)
    }

    /// The extension of `path` selects the format, and its directory is the base of relative paths.
    pub fn parse_source(source: &str, path: &Path) -> Result<Self, ConfigError> {
        let source = text::strip_byte_order_mark(source);
        let locate_error = |error| ConfigError::from_offset_errors(path, source, [error]);
        let root = FileFormat::from_path(path).parse_source(source).map_err(locate_error)?;
        let mut config: Self = deserialize_node(&root).map_err(locate_error)?;
        config.dir = path.parent().unwrap_or(Path::new("/")).into();

        let errors = validate_config(&config, &root);
        if !errors.is_empty() {
            return Err(ConfigError::from_offset_errors(path, source, errors));
        }
        Ok(config)
    }
}

pub fn read_config_file(path: &Path) -> Result<String, ConfigError> {
    if std::fs::metadata(path).is_ok_and(|metadata| metadata.len() > MAX_CONFIG_BYTES) {
        return Err(ConfigError::TooLarge { path: path.into(), limit: ByteSize(MAX_CONFIG_BYTES) });
    }
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => ConfigError::Missing(path.into()),
        ErrorKind::InvalidData => ConfigError::NotUtf8(path.into()),
        _ => ConfigError::Unreadable { path: path.into(), error: error.into() },
    })
}
