//! Turns test outcomes into verdicts. This layer runs no tests.

mod candidate;
mod conclusion;
pub mod import;
pub mod known;
pub mod record;
pub mod verdict;

pub use self::candidate::CandidateFinding;
pub use self::conclusion::create_conclusion;
