//! The work behind each command, composed from the layers below.

pub mod bisect;
pub mod check;
pub mod comparison;
pub mod context;
pub mod coverage;
pub mod culprit_search;
pub mod doctor;
pub mod known;
pub mod matrix;
pub mod measure;
pub mod request;
pub mod session;
pub mod test;
