//! A matrix file: revisions, patch sets, profiles and architectures, and the cells of their product.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use regex::regex;
use serde::{Deserialize, Serialize, Serializer};
use toml::Spanned;

use super::document::{Document, one_or_many};
use super::project;
use super::project::{Project, resolve_patch_path, resolve_source_path};
use crate::bail_with_code;
use crate::model::shard::Shard;
use crate::model::target::{Arch, Profile};

const DEFAULT_FILES: [&str; 2] = ["ci/matrix.toml", "matrix.toml"];
/// GitHub Actions allows at most this many jobs in one matrix.
const CELL_LIMIT: usize = 256;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Matrix {
    #[serde(deserialize_with = "one_or_many")]
    revisions: Vec<String>,
    patch_sets: IndexMap<String, Vec<String>>,
    #[serde(deserialize_with = "one_or_many")]
    profiles: Vec<Profile>,
    #[serde(deserialize_with = "one_or_many")]
    architectures: Vec<Arch>,
    shards: Option<usize>,
    exclude: Vec<Spanned<Exclusion>>,
    #[serde(deserialize_with = "one_or_many")]
    known: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    tests: Vec<String>,
    /// Replaces `tests` on a machine that has to emulate the cell.
    #[serde(deserialize_with = "one_or_many")]
    emulated_tests: Vec<String>,
    /// The absolute directory that the paths in the matrix are relative to.
    #[serde(skip)]
    directory: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exclusion {
    revision: Option<String>,
    patch_set: Option<String>,
    profile: Option<Profile>,
    arch: Option<Arch>,
}

/// One job, serialized as an `include` entry of a GitHub Actions matrix.
#[derive(Serialize)]
pub struct Cell {
    /// Safe as the name of a directory or an artifact.
    pub id: String,
    pub revision: String,
    pub patch_set: String,
    pub profile: Profile,
    pub arch: Arch,
    #[serde(serialize_with = "serialize_shard")]
    pub shard: Shard,
    pub runner: &'static str,
}

fn serialize_shard<S: Serializer>(shard: &Shard, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(shard)
}

/// What a cell builds and tests, with absolute paths.
pub struct CellInputs {
    pub revision: String,
    pub patches: Vec<String>,
    pub known_lists: Vec<PathBuf>,
    pub modules: Vec<String>,
}

impl Exclusion {
    fn matches_cell(&self, cell: &Cell) -> bool {
        self.revision.as_ref().is_none_or(|revision| *revision == cell.revision)
            && self.patch_set.as_ref().is_none_or(|name| *name == cell.patch_set)
            && self.profile.is_none_or(|profile| profile == cell.profile)
            && self.arch.is_none_or(|arch| arch == cell.arch)
    }
}

impl Cell {
    pub fn format_row_label(&self) -> String {
        let revision = self.revision.trim_end_matches('/');
        let revision =
            revision.rsplit('/').next().filter(|_| revision.starts_with('/')).unwrap_or(revision);
        format!("{revision} + {}, {}", self.patch_set, self.profile.as_str())
    }
}

impl Matrix {
    /// Loads the first that exists of: `file`, a default file in the current directory, the
    /// revisions of cpatch.toml, and the built-in matrix.
    /// Keys that a file omits default to the values in cpatch.toml.
    pub fn load(file: Option<&Path>, project: &Project) -> Result<Self> {
        let file = file.or_else(|| DEFAULT_FILES.iter().map(Path::new).find(|file| file.exists()));
        let document = match file {
            Some(file) => Document::read(file)?,
            None if project.revisions.is_empty() => {
                Document::new("ci/matrix.toml", include_str!("../../ci/matrix.toml"))
            }
            None => Document::new(project::FILE, ""),
        };
        let mut matrix: Self = document.parse_toml()?;
        fill_if_empty(&mut matrix.revisions, &project.revisions);
        fill_if_empty(&mut matrix.profiles, &[project.profile.unwrap_or(Profile::Release)]);
        fill_if_empty(&mut matrix.architectures, &[Arch::X86_64, Arch::Aarch64]);
        if matrix.patch_sets.is_empty() {
            matrix.patch_sets.insert("patches".to_owned(), project.list_default_patches());
        }
        if matrix.revisions.is_empty() {
            bail_with_code!(BadInput, "{} lists no `revisions`", document.name);
        }
        let all_cells = matrix.expand_cells(&matrix.revisions)?;
        let is_unused = |exclusion: &&Spanned<Exclusion>| {
            !all_cells.iter().any(|cell| exclusion.get_ref().matches_cell(cell))
        };
        if let Some(exclusion) = matrix.exclude.iter().find(is_unused) {
            return Err(document
                .create_error_at(exclusion.span(), "this excludes no cell; is a name misspelt?"));
        }
        matrix.directory =
            std::path::absolute(file.unwrap_or(Path::new(project::FILE)))?.with_file_name("");
        Ok(matrix)
    }

    /// Lists the cells that are not excluded. A non-empty `revisions` replaces the file's.
    pub fn list_cells(&self, revisions: &[String]) -> Result<Vec<Cell>> {
        let mut cells =
            self.expand_cells(if revisions.is_empty() { &self.revisions } else { revisions })?;
        cells.retain(|cell| {
            !self.exclude.iter().any(|exclusion| exclusion.get_ref().matches_cell(cell))
        });
        if cells.is_empty() || cells.len() > CELL_LIMIT {
            bail_with_code!(
                BadInput,
                "the matrix has {} cells; it needs 1 to {CELL_LIMIT}",
                cells.len()
            );
        }
        let mut ids = BTreeSet::new();
        if let Some(duplicate) = cells.iter().find(|cell| !ids.insert(&cell.id)) {
            bail_with_code!(BadInput, "the matrix has two cells named {}", duplicate.id);
        }
        Ok(cells)
    }

    fn expand_cells(&self, revisions: &[String]) -> Result<Vec<Cell>> {
        let count = self.shards.unwrap_or(1);
        let sizes =
            [revisions.len(), self.patch_sets.len(), self.profiles.len(), self.architectures.len()];
        if count == 0 || sizes.into_iter().fold(count, usize::saturating_mul) > 100 * CELL_LIMIT {
            bail_with_code!(
                BadInput,
                "the matrix needs at least one shard, and at most {CELL_LIMIT} cells"
            );
        }
        let mut cells = Vec::new();
        for (revision, patch_set) in
            iterate_pairs(revisions, &Vec::from_iter(self.patch_sets.keys()))
        {
            for (&profile, &arch) in iterate_pairs(&self.profiles, &self.architectures) {
                cells.extend((1..=count).map(|index| {
                    let shard_suffix =
                        if count > 1 { format!("-{index}of{count}") } else { String::new() };
                    let id = format!(
                        "{revision}-{patch_set}-{}-{}{shard_suffix}",
                        profile.as_str(),
                        arch.as_str()
                    );
                    Cell {
                        id: regex!(r"^[^0-9A-Za-z]+|[^0-9A-Za-z._-]+").replace_all(&id, "_").into(),
                        revision: revision.clone(),
                        patch_set: (*patch_set).clone(),
                        profile,
                        arch,
                        shard: Shard { index, count },
                        runner: if arch == Arch::Aarch64 {
                            "ubuntu-24.04-arm"
                        } else {
                            "ubuntu-24.04"
                        },
                    }
                }));
            }
        }
        Ok(cells)
    }

    /// Lists the files that the matrix may have been read from, and those that it names.
    pub fn list_input_files(&self) -> Vec<PathBuf> {
        let patches = self.patch_sets.values().flatten().map(|patch| self.directory.join(patch));
        patches.chain(self.list_known_lists()).chain(DEFAULT_FILES.map(PathBuf::from)).collect()
    }

    fn list_known_lists(&self) -> Vec<PathBuf> {
        self.known.iter().map(|list| self.directory.join(list)).collect()
    }

    pub fn resolve_cell_inputs(&self, cell: &Cell) -> CellInputs {
        let patches = self.patch_sets[&cell.patch_set].iter();
        let uses_emulated_tests = cell.arch != Arch::NATIVE && !self.emulated_tests.is_empty();
        CellInputs {
            revision: resolve_source_path(&self.directory, &cell.revision),
            patches: patches.map(|patch| resolve_patch_path(&self.directory, patch)).collect(),
            known_lists: self.list_known_lists(),
            modules: if uses_emulated_tests { &self.emulated_tests } else { &self.tests }.clone(),
        }
    }
}

fn fill_if_empty<T: Clone>(list: &mut Vec<T>, default: &[T]) {
    if list.is_empty() {
        list.extend_from_slice(default);
    }
}

fn iterate_pairs<'a, A, B>(
    first: &'a [A],
    second: &'a [B],
) -> impl Iterator<Item = (&'a A, &'a B)> {
    first.iter().flat_map(move |left| second.iter().map(move |right| (left, right)))
}
