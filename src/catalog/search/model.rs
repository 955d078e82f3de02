//! A sentence-embedding model in a directory, loaded on first use.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

#[cfg(feature = "semantic")]
use super::bert::BertEncoder;
use crate::digest::Digest;

pub const WEIGHTS_FILE: &str = "model.safetensors";

#[derive(Debug, Clone, thiserror::Error)]
#[error("the model in {directory} cannot be used: {cause:#}")]
pub struct ModelError {
    directory: PathBuf,
    cause: Arc<anyhow::Error>,
}

pub struct EmbeddingModel {
    /// Changes with the weights file. Vectors of models with different IDs are not comparable.
    pub id: Digest,
    directory: PathBuf,
    encoder: OnceLock<Result<BertEncoder, ModelError>>,
}

impl EmbeddingModel {
    /// Returns `None` if `directory` has no `WEIGHTS_FILE`.
    pub fn from_directory(directory: &Path) -> Option<Self> {
        let metadata = directory.join(WEIGHTS_FILE).metadata().ok()?;
        let modified_at = metadata.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let id = Digest::from_parts([
            directory.as_os_str().as_encoded_bytes(),
            &metadata.len().to_be_bytes(),
            &modified_at.as_nanos().to_be_bytes(),
        ]);
        Some(Self { id, directory: directory.into(), encoder: OnceLock::new() })
    }

    /// A unit vector for each of `texts`. A model that fails to load is not loaded again.
    pub fn embed_texts(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let build_error = |cause| ModelError { directory: self.directory.clone(), cause: Arc::new(cause) };
        let encoder = self.encoder.get_or_init(|| {
            BertEncoder::load_model(&self.directory, WEIGHTS_FILE)
                .map_err(build_error)
                .inspect_err(|error| tracing::error!("search stays lexical: {error}"))
        });
        encoder.as_ref().map_err(ModelError::clone)?.embed_texts(texts).map_err(build_error)
    }
}

#[cfg(not(feature = "semantic"))]
enum BertEncoder {}

#[cfg(not(feature = "semantic"))]
impl BertEncoder {
    fn load_model(_directory: &Path, _weights_file: &str) -> anyhow::Result<Self> {
        anyhow::bail!("this mcphub was built without the `semantic` feature")
    }

    fn embed_texts(&self, _texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        match *self {}
    }
}
