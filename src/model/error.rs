//! Exit codes, and the error that carries one.

/// Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Regression = 1,
    BadInput = 2,
    Conflict = 3,
    BuildFailed = 4,
    NoVerdict = 5,
    Interrupted = 130,
}

/// An error with an exit code. `message` states the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ExitError {
    pub exit: Exit,
    pub message: String,
}

impl Exit {
    /// Creates an error with `message` that makes the process exit with this code.
    pub fn to_error(self, message: impl Into<String>) -> anyhow::Error {
        let message = message.into();
        ExitError { exit: self, message }.into()
    }

    /// Returns the exit code for `error`. An unclassified error gives `NoVerdict`, so that it is
    /// not mistaken for a verdict on the patch.
    pub fn from_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<ExitError>() {
            Some(exit_error) => exit_error.exit,
            None if error.is::<crate::model::patch_status::PatchConflict>() => Self::Conflict,
            None => Self::NoVerdict,
        }
    }
}

/// Returns early with an exit code and a formatted message.
#[macro_export]
macro_rules! bail_with_code {
    ($exit:ident, $($message:tt)+) => {
        return Err($crate::model::error::Exit::$exit.to_error(format!($($message)+)))
    };
}
