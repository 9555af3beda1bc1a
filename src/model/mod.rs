//! Data types and pure functions that all layers share, including the saved formats.

pub mod case_selection;
pub mod check;
pub mod coverage;
pub mod credentials;
pub mod environment_change;
pub mod error;
pub mod event;
pub mod failure;
pub mod finding;
pub mod measurement;
pub mod outcome;
pub mod patch_status;
pub mod path_kind;
pub mod probe;
pub mod run;
pub mod saved;
pub mod shard;
pub mod signature;
pub mod target;
pub mod test_id;
pub mod text;
pub mod version;
