//! Loads the patches of a stack, which are recipes and diffs, and applies them to a source tree.

mod anchor;
pub mod diff;
mod generate;
mod patched_tree;
pub mod recipe;
pub mod stack;

use std::path::Path;

use anyhow::Result;

use self::diff::InvalidPatch;
pub use self::patched_tree::PatchedTree;
use self::recipe::{MANIFEST_FILE_NAME, Recipe};
use crate::bail_with_code;
use crate::config::built_in::list_recipe_names;
use crate::model::credentials::strip_credentials;
use crate::sys::user_file::resolve_parent;

pub enum Patch {
    Recipe(Box<Recipe>),
    Diff(Box<diff::Patch>),
}

impl Patch {
    /// Loads one `--patch` argument. A series, a directory or a mailbox yields several patches.
    fn load_argument(argument: &str) -> Result<Vec<Result<Self, InvalidPatch>>> {
        let path = Path::new(argument);
        let built_in_names = list_recipe_names();
        let recipe = if built_in_names.iter().any(|name| name == argument) {
            Recipe::load_built_in(argument)?
        } else if path.join(MANIFEST_FILE_NAME).is_file() {
            Recipe::from_directory(path)?
        } else if path.is_file() && path.ends_with(MANIFEST_FILE_NAME) {
            Recipe::from_directory(&std::path::absolute(path)?.with_file_name(""))?
        } else if path.exists() {
            let patches = diff::load_each_patch(path)?.into_iter();
            return Ok(patches.map(|patch| patch.map(Box::new).map(Self::Diff)).collect());
        } else if argument.contains("://") {
            let url = strip_credentials(argument);
            bail_with_code!(
                BadInput,
                "--patch {url} is not a file; download the patch and give its path"
            );
        } else {
            bail_with_code!(
                BadInput,
                "patch `{argument}` is not a file, a directory, or a built-in recipe ({})",
                built_in_names.join(", ")
            );
        };
        Ok(vec![Ok(Self::Recipe(Box::new(recipe)))])
    }

    /// Loads a stack, and continues after an invalid file. Its hunks may ignore `max_fuzz` lines of
    /// context at each end.
    pub fn load_each(arguments: &[String], max_fuzz: usize) -> Vec<Result<Self, InvalidPatch>> {
        let mut results = Vec::new();
        for argument in arguments {
            results.extend(Self::load_argument(argument).unwrap_or_else(|error| {
                vec![Err(InvalidPatch { name: strip_credentials(argument).to_string(), error })]
            }));
        }
        for result in &mut results {
            if let Ok(Self::Diff(diff)) = result {
                diff.max_fuzz = max_fuzz;
            }
        }
        results
    }

    /// Like [`Self::load_each`], but fails if any file is invalid.
    pub fn load_all(arguments: &[String], max_fuzz: usize) -> Result<Vec<Self>> {
        let results = Self::load_each(arguments, max_fuzz).into_iter();
        results.map(|result| result.map_err(|invalid| invalid.error)).collect()
    }

    /// Makes a `--patch` argument absolute. A series that is a symbolic link stays that link,
    /// because its entries are relative to the link's directory.
    pub fn resolve_argument(argument: String) -> String {
        let path = Path::new(&argument);
        if list_recipe_names().contains(&argument) {
            return argument;
        }
        let is_series = path.is_file() && diff::is_series(path);
        let resolved = if is_series { resolve_parent(path) } else { path.canonicalize() };
        resolved.map_or(argument, |resolved| resolved.to_string_lossy().into_owned())
    }

    pub fn as_diff(&self) -> Option<&diff::Patch> {
        match self {
            Self::Diff(diff) => Some(diff),
            Self::Recipe(_) => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Recipe(recipe) => &recipe.name,
            Self::Diff(diff) => &diff.name,
        }
    }
}
