//! Loads recipes: directories with a manifest and snippets of C. See docs/recipes.md.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::bail_with_code;
use crate::config::document::{Document, Pattern};
use crate::model::version::VersionRange;

pub const MANIFEST_FILE_NAME: &str = "recipe.toml";

pub struct Recipe {
    pub name: String,
    pub manifest: Manifest,
    /// The text that each of `manifest.edits` inserts, in the same order.
    pub edit_texts: Vec<String>,
    /// A Python script that fails unless the patch is in effect.
    pub probe: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub summary: String,
    pub revisions: Option<VersionRange>,
    probe: String,
    #[serde(default)]
    pub upstream: Vec<UpstreamMarker>,
    #[serde(default)]
    pub values: BTreeMap<String, Vec<Spanned<ValueChoice>>>,
    #[serde(rename = "edit")]
    pub edits: Vec<Spanned<Edit>>,
    #[serde(default)]
    pub regenerate: Vec<Regeneration>,
}

/// A pattern that matches in `file` on revisions that already contain the change.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamMarker {
    pub file: PathBuf,
    pub pattern: Pattern,
}

/// A candidate for a template value. It applies if `pattern` is absent or matches in `file`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValueChoice {
    pub value: String,
    pub file: Option<PathBuf>,
    pub pattern: Option<Pattern>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub file: PathBuf,
    pub function: Option<String>,
    pub pattern: Option<Pattern>,
    #[serde(default, rename = "put")]
    pub position: EditPosition,
    text: Option<String>,
    source: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EditPosition {
    #[default]
    #[serde(rename = "instead")]
    Replace,
    Before,
    After,
}

/// A make target that rewrites `file`. It is run on revisions that have the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Regeneration {
    pub target: String,
    pub file: PathBuf,
}

impl Recipe {
    pub fn load_built_in(name: &str) -> Result<Self> {
        Self::load(name, |file| {
            let path = format!("{name}/{file}");
            match crate::config::built_in::RECIPES
                .get_file(&path)
                .and_then(|file| file.contents_utf8())
            {
                Some(text) => Ok(Document::new(format!("patches/{path}"), text)),
                None => bail_with_code!(BadInput, "there is no built-in patches/{path}"),
            }
        })
    }

    pub fn from_directory(directory: &Path) -> Result<Self> {
        let resolved_directory = directory.canonicalize()?;
        let name = resolved_directory.file_name().unwrap_or_default().to_string_lossy();
        Self::load(&name, |file| Document::read(&directory.join(file)))
    }

    fn load(name: &str, read_document: impl Fn(&str) -> Result<Document>) -> Result<Self> {
        let document = read_document(MANIFEST_FILE_NAME)?;
        let manifest: Manifest = document.parse_toml()?;
        let read_edit_text =
            |spanned: &Spanned<Edit>| match spanned.get_ref() {
                Edit { function: None, pattern: None, .. } => Err(document.create_error_at(
                    spanned.span(),
                    "an edit needs a `function`, a `pattern` or both",
                )),
                Edit { text: Some(text), source: None, .. } => Ok(text.clone()),
                Edit { text: None, source: Some(file), .. } => Ok(read_document(file)?.text),
                _ => Err(document
                    .create_error_at(spanned.span(), "an edit needs either `text` or `source`")),
            };
        let edit_texts = manifest.edits.iter().map(read_edit_text).collect::<Result<_>>()?;
        let mut choices = manifest.values.values().flatten();
        if let Some(incomplete) = choices
            .find(|choice| choice.get_ref().file.is_some() != choice.get_ref().pattern.is_some())
        {
            return Err(document.create_error_at(
                incomplete.span(),
                "`file` and `pattern` must be given together",
            ));
        }
        if let Some(invalid) = manifest.regenerate.iter().find(|step| step.target.starts_with('-'))
        {
            bail_with_code!(
                BadInput,
                "{}: `{}` is not a make target",
                document.name,
                invalid.target
            );
        }
        let probe = read_document(&manifest.probe)?.text;
        Ok(Self { name: name.to_owned(), manifest, edit_texts, probe })
    }
}
