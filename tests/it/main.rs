//! Tests of the real binary, over real sockets, against real server processes.

mod access;
mod callers;
mod catalog;
mod cli;
mod config;
mod connect;
mod content;
mod editing;
mod eras;
mod http;
mod hub;
mod import;
mod processes;
mod properties;
mod questions;
mod recovery;
mod results;
mod review;
mod routing;
mod search;
mod stats;
mod studio;
mod support;
mod sync;
mod tokens;
