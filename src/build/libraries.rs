//! CPython's optional modules, and the system packages that they require.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use crate::config::document::Document;

#[derive(Deserialize)]
pub struct Library {
    /// A revision has the module if it has this file.
    pub source: PathBuf,
    pub headers: Vec<String>,
    /// The library's name, where `apt` does not give it.
    name: Option<String>,
    /// Empty if Debian 12 or Ubuntu 24.04 has no such package.
    #[serde(default)]
    pub apt: String,
    pub dnf: String,
    /// Which revisions need the library, and how to get it where `apt` is empty.
    pub note: Option<String>,
    /// Whether the library is installed in the sysroot of emulated builds.
    #[serde(default)]
    pub emulated: bool,
}

impl Library {
    pub fn get_name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.apt.trim_end_matches("-dev"))
    }

    /// Returns what to install, as the object of "it needs".
    pub fn format_install_advice(&self) -> String {
        match &self.note {
            Some(note) => format!("{}. {note}", self.get_name()),
            None => format!("{} (apt) or {} (dnf)", self.apt, self.dnf),
        }
    }
}

/// Returns the libraries, by the name of the module that requires each.
pub fn load_libraries() -> Result<BTreeMap<String, Library>> {
    Document::new("ci/libraries.toml", include_str!("../../ci/libraries.toml")).parse_toml()
}

pub fn list_headers() -> Result<Vec<(String, Vec<String>)>> {
    Ok(load_libraries()?.into_iter().map(|(module, library)| (module, library.headers)).collect())
}
