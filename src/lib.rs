//! cpatch patches, builds and tests CPython. docs/architecture.md describes the layers.

pub mod build;
pub mod cli;
pub mod config;
pub mod jobs;
pub mod model;
pub mod patch;
pub mod report;
pub mod results;
pub mod source;
pub mod store;
pub mod suite;
pub mod sys;
pub mod triage;
