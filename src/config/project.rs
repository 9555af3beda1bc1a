//! `cpatch.toml`: the defaults of the repository that cpatch is run in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::built_in::{DEFAULT_PATCHES, list_recipe_names};
use super::document::{Document, one_or_many};
use crate::model::measurement::budget::Budget;
use crate::model::target::Profile;

pub const FILE: &str = "cpatch.toml";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    /// The first is the default for `--rev`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub revisions: Vec<String>,
    pub repo: Option<String>,
    pub patches: Option<Vec<String>>,
    #[serde(default)]
    pub fuzz: usize,
    #[serde(default, deserialize_with = "one_or_many")]
    pub known: Vec<PathBuf>,
    pub profile: Option<Profile>,
    #[serde(default)]
    pub configure_args: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub budgets: Vec<Budget>,
    /// The file that this was read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl Project {
    /// Loads the nearest `cpatch.toml` at or above the current directory, and makes its paths absolute.
    pub fn find() -> Result<Self> {
        let current_directory = std::env::current_dir()?;
        let Some(directory) =
            current_directory.ancestors().find(|directory| directory.join(FILE).is_file())
        else {
            return Ok(Self::default());
        };
        let mut project: Self = Document::read(&directory.join(FILE))?.parse_toml()?;
        project.file = Some(directory.join(FILE));
        for patch in project.patches.iter_mut().flatten() {
            *patch = resolve_patch_path(directory, patch);
        }
        for name in project.revisions.iter_mut().chain(&mut project.repo) {
            *name = resolve_source_path(directory, name);
        }
        for list in &mut project.known {
            *list = directory.join(&*list);
        }
        Ok(project)
    }

    /// The patches to apply if the command names none.
    pub fn list_default_patches(&self) -> Vec<String> {
        self.patches.clone().unwrap_or_else(|| DEFAULT_PATCHES.map(str::to_owned).into())
    }
}

/// Joins `patch` to `directory`, unless it is the name of a built-in recipe.
pub fn resolve_patch_path(directory: &Path, patch: &str) -> String {
    if list_recipe_names().iter().any(|name| name == patch) {
        patch.to_owned()
    } else {
        directory.join(patch).to_string_lossy().into_owned()
    }
}

/// Joins the revision or repository `name` to `directory` if it is the path of an archive, a
/// checkout or a repository. Returns any other `name` unchanged.
pub fn resolve_source_path(directory: &Path, name: &str) -> String {
    let path = directory.join(name);
    let is_path = !crate::config::pins::is_pin(name)
        && (path.is_file()
            || ["Include", ".git", "HEAD"].iter().any(|marker| path.join(marker).exists()));
    if is_path {
        path.components().collect::<PathBuf>().to_string_lossy().into_owned()
    } else {
        name.to_owned()
    }
}
