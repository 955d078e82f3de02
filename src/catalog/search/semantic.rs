//! Embeds tools on a background thread, and compares their vectors with a query's.
//!
//! The vectors are stored by a digest of the model and the embedded text, so each text is embedded only once.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::document::{SearchDocument, WeightedText};
use super::model::EmbeddingModel;
use crate::catalog::store::CatalogStore;
use crate::catalog::tool::Tool;
use crate::config::Config;
use crate::digest::Digest;
use crate::store::{self, Store, Table, tables};

/// How many tools are embedded before their vectors are stored.
const BATCH_SIZE: usize = 128;

type VectorTable = Table<Vec<f32>>;

struct EmbeddingJob {
    model: Arc<EmbeddingModel>,
    config: Arc<Config>,
}

pub struct Embedder {
    /// The directory into which `mcphub model pull` downloads. `search.model` overrides it.
    default_model_directory: Option<PathBuf>,
    model: Mutex<Option<Arc<EmbeddingModel>>>,
    table: VectorTable,
    /// `None` until the first job starts the worker thread.
    job_sender: Mutex<Option<mpsc::Sender<EmbeddingJob>>>,
    catalogs: Arc<CatalogStore>,
}

impl Embedder {
    pub fn load_model(
        store: &Store,
        catalogs: Arc<CatalogStore>,
        default_model_directory: Option<PathBuf>,
    ) -> Self {
        Self {
            default_model_directory,
            model: Mutex::default(),
            table: store.open_table(tables::EMBEDDINGS),
            job_sender: Mutex::default(),
            catalogs,
        }
    }

    /// Whether a model is installed, even if the tools have not been embedded yet.
    pub fn has_model(&self, config: &Config) -> bool {
        self.get_model(config).is_some()
    }

    /// If a model is installed, embeds in the background each cached tool that has no vector.
    pub fn schedule_embedding(&self, config: &Arc<Config>) {
        let Some(model) = self.get_model(config) else { return };
        let job = EmbeddingJob { model, config: config.clone() };
        // The send fails only if the worker has panicked, in which case search stays lexical.
        let _ = self.job_sender.lock().get_or_insert_with(|| self.spawn_worker()).send(job);
    }

    fn spawn_worker(&self) -> mpsc::Sender<EmbeddingJob> {
        let (job_sender, job_receiver) = mpsc::channel();
        let (table, catalogs) = (self.table.clone(), self.catalogs.clone());
        std::thread::spawn(move || {
            for job in &job_receiver {
                let latest_job = job_receiver.try_iter().last().unwrap_or(job);
                if let Err(error) = embed_missing_tools(&table, &latest_job, &catalogs) {
                    tracing::debug!("cannot embed the tools: {error:#}");
                }
            }
        });
        job_sender
    }

    /// Checks the file system on each call, so that a model is used as soon as it has been downloaded.
    fn get_model(&self, config: &Config) -> Option<Arc<EmbeddingModel>> {
        let directory =
            config.get_search_model_directory().or_else(|| self.default_model_directory.clone())?;
        let installed_model = EmbeddingModel::from_directory(&directory)?;
        let mut cached_model = self.model.lock();
        cached_model.take_if(|model| model.id != installed_model.id);
        Some(cached_model.get_or_insert_with(|| installed_model.into()).clone())
    }
}

/// The texts that are embedded for one tool, and the key of the resulting vector.
struct EmbeddingInput {
    key: Digest,
    passages: [WeightedText; 2],
}

impl EmbeddingInput {
    fn new(model: &EmbeddingModel, config: &Config, tool: &Tool) -> Self {
        let passages = SearchDocument::from_tool(config, tool).build_passages();
        let key =
            Digest::from_parts([model.id.as_ref(), passages[0].text.as_bytes(), passages[1].text.as_bytes()]);
        Self { key, passages }
    }
}

/// Embeds each tool that has no vector, and removes the vectors that belong to no tool.
fn embed_missing_tools(
    table: &VectorTable,
    job: &EmbeddingJob,
    catalogs: &CatalogStore,
) -> anyhow::Result<()> {
    let mut unused_keys: HashSet<_> = table.scan_keys(store::ALL_KEYS).collect::<store::Result<_>>()?;
    let mut seen_keys = HashSet::default();
    let mut missing_inputs = Vec::new();
    for catalog in job.config.servers.keys().flat_map(|server| catalogs.list_catalogs(server)) {
        for tool in &catalog.tools {
            let input = EmbeddingInput::new(&job.model, &job.config, tool);
            let is_stored = unused_keys.remove(input.key.as_ref());
            if seen_keys.insert(input.key) && !is_stored {
                missing_inputs.push(input);
            }
        }
    }
    for batch in missing_inputs.chunks(BATCH_SIZE) {
        let passages = batch.iter().flat_map(|input| &input.passages);
        let embeddings =
            job.model.embed_texts(&Vec::from_iter(passages.map(|passage| passage.text.as_str())))?;
        for (input, [first_embedding, second_embedding]) in batch.iter().zip(embeddings.as_chunks().0) {
            let [first_weight, second_weight] = input.passages.each_ref().map(|passage| passage.weight);
            let components = first_embedding.iter().zip(second_embedding);
            let vector =
                components.map(|(first, second)| first_weight * first + second_weight * second).collect();
            table.put_record(input.key, &vector)?;
        }
    }
    for key in &unused_keys {
        table.remove_record(key)?;
    }
    Ok(())
}

/// Caches the vectors of one scope's tools.
#[derive(Default)]
pub struct ToolVectors(Mutex<Option<LoadedVectors>>);

struct LoadedVectors {
    model_id: Digest,
    /// One row for each tool, in row-major order.
    matrix: Arc<Vec<f32>>,
}

impl ToolVectors {
    /// The cosine similarity of each of `tools` to `query`. Returns `None` until a model is installed and every
    /// tool has been embedded.
    pub fn compute_similarities(
        &self,
        embedder: &Embedder,
        config: &Arc<Config>,
        tools: &[Arc<Tool>],
        query: &str,
    ) -> Option<Vec<f32>> {
        let model = embedder.get_model(config)?;
        let Some(matrix) = self.load_vectors(embedder, &model, config, tools) else {
            embedder.schedule_embedding(config);
            return None;
        };
        let query_vector = model.embed_texts(&[query]).ok()?.pop()?;
        let compute_dot_product = |tool_vector: &[f32]| {
            tool_vector.iter().zip(&query_vector).map(|(left, right)| left * right).sum::<f32>()
        };
        Some(matrix.chunks(query_vector.len()).map(compute_dot_product).collect())
    }

    /// Returns `None` if the vector of any tool is missing from the store.
    fn load_vectors(
        &self,
        embedder: &Embedder,
        model: &EmbeddingModel,
        config: &Config,
        tools: &[Arc<Tool>],
    ) -> Option<Arc<Vec<f32>>> {
        let mut cache = self.0.lock();
        if let Some(loaded) = &*cache
            && loaded.model_id == model.id
        {
            return Some(loaded.matrix.clone());
        }
        // The last tool is embedded last, so in reverse order an incomplete set is detected by the first read.
        let read_vector = |tool: &Arc<Tool>| {
            embedder.table.get_record(EmbeddingInput::new(model, config, tool).key).ok()?
        };
        let reversed_vectors: Vec<_> = tools.iter().rev().map(read_vector).collect::<Option<_>>()?;
        let matrix = Arc::new(Vec::from_iter(reversed_vectors.into_iter().rev().flatten()));
        *cache = Some(LoadedVectors { model_id: model.id, matrix: matrix.clone() });
        Some(matrix)
    }
}
