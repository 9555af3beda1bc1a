//! Renders saved runs and measurements in each output format.

pub mod annotations;
mod coverage;
pub mod figures;
mod format;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod merge;
pub mod patch_table;
pub mod text;
