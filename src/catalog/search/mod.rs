//! Ranks tools for a query: lexically with BM25F and, if an embedding model is installed, also semantically.

#[cfg(feature = "semantic")]
mod bert;
mod bm25;
mod document;
#[cfg(feature = "semantic")]
pub mod download;
mod index;
mod model;
mod semantic;
mod tokenizer;

pub use index::{Ranking, Resolution, SearchHit, SearchIndex};
pub use semantic::Embedder;
