//! `cpatch.toml`, matrix files and the embedded defaults, and the reading of users' files.

pub mod built_in;
pub mod document;
pub mod matrix;
pub mod pins;
pub mod project;
