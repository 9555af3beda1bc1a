//! The architectures and build profiles that a run can have.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[value(name = "x86_64", alias = "x86-64", alias = "amd64")]
    #[serde(alias = "x86-64", alias = "amd64")]
    X86_64,
    #[value(alias = "arm64")]
    #[serde(alias = "arm64")]
    Aarch64,
}

impl Arch {
    pub const NATIVE: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub fn as_str(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// --enable-optimizations: trained and built again with the profile
    Optimized,
    /// A plain build
    Release,
    /// --with-pydebug
    Debug,
}

impl Profile {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Optimized => "optimized",
            Self::Release => "release",
            Self::Debug => "debug",
        }
    }
}
