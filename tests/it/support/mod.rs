//! Helpers that every integration test imports with `use crate::support::*`.

mod assertions;
mod client;
mod database;
mod environment;
mod fixture;
#[path = "../../fixture/h1.rs"]
pub mod h1;
mod http;
mod memory;
mod process;
mod stdio;
mod store;
mod terminal;

pub use assertions::*;
pub use client::*;
pub use database::TestDatabase;
pub use environment::TestEnvironment;
pub use fixture::*;
pub use http::*;
pub use memory::{MIB, MemoryBaseline};
pub use process::*;
pub use serde_json::{Value, json};
pub use stdio::StdioClient;
pub use store::*;
pub use terminal::Terminal;
