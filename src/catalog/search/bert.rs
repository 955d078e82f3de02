//! A BERT encoder with mean pooling, the architecture of sentence-transformers' small models.
//! candle-transformers has one too, but compiles about a hundred other models with it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear};
use tokenizers::{Tokenizer, TruncationParams};

const MAX_TOKENS: usize = 128;

/// The members of the model's `config.json` that determine its dimensions.
#[derive(serde::Deserialize)]
struct BertConfig {
    model_type: String,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    layer_norm_eps: f64,
}

pub struct BertEncoder {
    tokenizer: Tokenizer,
    word_embeddings: Embedding,
    /// Includes the embedding of token type 0, since the input never has a second segment.
    position_embeddings: Tensor,
    embedding_norm: LayerNorm,
    layers: Vec<EncoderLayer>,
}

struct EncoderLayer {
    head_count: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

/// Texts with the same number of tokens.
#[derive(Default)]
struct TokenBatch {
    text_indexes: Vec<usize>,
    /// The tokens of all texts, concatenated.
    token_ids: Vec<u32>,
}

impl BertEncoder {
    /// Reads `config.json`, `tokenizer.json` and the safetensors file `weights_file` in `directory`.
    pub fn load_model(directory: &Path, weights_file: &str) -> anyhow::Result<Self> {
        let config_json = std::fs::read(directory.join("config.json")).context("config.json")?;
        let config: BertConfig = serde_json::from_slice(&config_json).context("config.json")?;
        ensure!(
            config.model_type == "bert",
            "its `model_type` is {}, but only bert is supported",
            config.model_type
        );
        let mut tokenizer = Tokenizer::from_file(directory.join("tokenizer.json"))
            .map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        let truncation = TruncationParams {
            max_length: MAX_TOKENS.min(config.max_position_embeddings),
            ..Default::default()
        };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(|error| anyhow!(error))?;

        let weight_bytes = std::fs::read(directory.join(weights_file))?;
        let weights = VarBuilder::from_buffered_safetensors(weight_bytes, DType::F32, &Device::Cpu)?;
        let load_embedding = |name: &str, row_count| {
            embedding(row_count, config.hidden_size, weights.pp(format!("embeddings.{name}_embeddings")))
        };
        let token_type_embedding =
            load_embedding("token_type", config.type_vocab_size)?.embeddings().get(0)?;
        let position_embeddings = load_embedding("position", config.max_position_embeddings)?;
        Ok(Self {
            tokenizer,
            word_embeddings: load_embedding("word", config.vocab_size)?,
            position_embeddings: position_embeddings.embeddings().broadcast_add(&token_type_embedding)?,
            embedding_norm: layer_norm(
                config.hidden_size,
                config.layer_norm_eps,
                weights.pp("embeddings.LayerNorm"),
            )?,
            layers: (0..config.num_hidden_layers)
                .map(|index| EncoderLayer::load_layer(&config, &weights.pp(format!("encoder.layer.{index}"))))
                .collect::<Result<_>>()?,
        })
    }

    /// Batches the texts by token count, so that no batch needs padding or an attention mask.
    pub fn embed_texts(&self, texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        let mut batches = BTreeMap::<usize, TokenBatch>::new();
        for (index, text) in texts.iter().enumerate() {
            let encoding = self.tokenizer.encode(*text, true).map_err(|error| anyhow!(error))?;
            let batch = batches.entry(encoding.len()).or_default();
            batch.text_indexes.push(index);
            batch.token_ids.extend(encoding.get_ids());
        }
        let mut vectors = vec![Vec::new(); texts.len()];
        for (token_count, batch) in batches {
            let token_ids =
                Tensor::from_vec(batch.token_ids, (batch.text_indexes.len(), token_count), &Device::Cpu)?;
            for (index, vector) in batch.text_indexes.into_iter().zip(self.forward(&token_ids)?.to_vec2()?) {
                vectors[index] = vector;
            }
        }
        Ok(vectors)
    }
}

/// Maps token IDs of shape (batch, tokens) to unit vectors of shape (batch, hidden size).
impl Module for BertEncoder {
    fn forward(&self, token_ids: &Tensor) -> Result<Tensor> {
        let position_embeddings = self.position_embeddings.narrow(0, 0, token_ids.dim(1)?)?;
        let embeddings = self.word_embeddings.forward(token_ids)?.broadcast_add(&position_embeddings)?;
        let mut hidden_states = self.embedding_norm.forward(&embeddings)?;
        for layer in &self.layers {
            hidden_states = layer.forward(&hidden_states)?;
        }
        let pooled = hidden_states.mean(1)?;
        let l2_norm = pooled.sqr()?.sum_keepdim(D::Minus1)?.sqrt()?;
        pooled.broadcast_div(&(l2_norm + 1e-12)?)
    }
}

impl EncoderLayer {
    fn load_layer(config: &BertConfig, weights: &VarBuilder) -> Result<Self> {
        let BertConfig { hidden_size, intermediate_size, .. } = *config;
        let load_projection = |name| linear(hidden_size, hidden_size, weights.pp(name));
        let load_norm = |name| layer_norm(hidden_size, config.layer_norm_eps, weights.pp(name));
        Ok(Self {
            head_count: config.num_attention_heads,
            query: load_projection("attention.self.query")?,
            key: load_projection("attention.self.key")?,
            value: load_projection("attention.self.value")?,
            attention_output: load_projection("attention.output.dense")?,
            attention_norm: load_norm("attention.output.LayerNorm")?,
            intermediate: linear(hidden_size, intermediate_size, weights.pp("intermediate.dense"))?,
            output: linear(intermediate_size, hidden_size, weights.pp("output.dense"))?,
            output_norm: load_norm("output.LayerNorm")?,
        })
    }

    /// Multi-head scaled dot-product self-attention.
    fn compute_attention(&self, hidden_states: &Tensor) -> Result<Tensor> {
        let (batch_size, token_count, hidden_size) = hidden_states.dims3()?;
        let head_size = hidden_size / self.head_count;
        let project_heads = |projection: &Linear| {
            projection
                .forward(hidden_states)?
                .reshape((batch_size, token_count, self.head_count, head_size))?
                .transpose(1, 2)?
                .contiguous()
        };
        let scores = project_heads(&self.query)?.matmul(&project_heads(&self.key)?.t()?)?;
        let probabilities = candle_nn::ops::softmax_last_dim(&(scores / (head_size as f64).sqrt())?)?;
        let context = probabilities.matmul(&project_heads(&self.value)?)?;
        self.attention_output.forward(&context.transpose(1, 2)?.reshape((
            batch_size,
            token_count,
            hidden_size,
        ))?)
    }
}

impl Module for EncoderLayer {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let hidden_states = self.attention_norm.forward(&(self.compute_attention(input)? + input)?)?;
        let feed_forward = self.output.forward(&self.intermediate.forward(&hidden_states)?.gelu_erf()?)?;
        self.output_norm.forward(&(feed_forward + hidden_states)?)
    }
}
