//! Processes, confinement, tracing and files.

pub mod files;
pub mod platform;
pub mod process;
pub mod temp_directory;
pub mod user_file;
