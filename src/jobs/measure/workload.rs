//! Loads workloads: built-in files, users' files, plain scripts, and pyperformance's benchmarks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use include_dir::{Dir, include_dir};
use indexmap::IndexMap;
use serde::Deserialize;

use super::packages;
use crate::bail_with_code;
use crate::config::document::{Document, one_or_many};
use crate::model::version::VersionRange;
use regex::regex;

static BUILTIN_WORKLOADS: Dir = include_dir!("$CARGO_MANIFEST_DIR/ci/workloads");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Instrument {
    /// The whole process's running time
    Time,
    /// RSS, PSS and peak, at the first and the second start
    Memory,
    /// What tracemalloc counts
    Allocation,
    /// The collector's objects, collections and pauses
    Gc,
    /// The -X importtime tree
    Imports,
    /// The heap's peak and curve, through valgrind
    Massif,
    /// An instruction count, through valgrind's callgrind
    Instructions,
    /// dis and co_consts
    Bytecode,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Workload {
    #[serde(skip)]
    pub name: String,
    pub summary: String,
    pub published: Option<String>,
    /// Whether it is measured when the user names no workload.
    pub default: bool,
    /// The versions that can run it.
    pub python: Option<VersionRange>,
    #[serde(deserialize_with = "one_or_many")]
    pub requirements: Vec<String>,
    pub code: Option<String>,
    /// Relative to the workload's file, or to the root directory of `sdist`.
    pub script: Option<PathBuf>,
    pub sdist: Option<String>,
    pub args: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub measure: Vec<Instrument>,
    /// Statements to time, by name. They run in the global namespace of `code`.
    pub statements: IndexMap<String, String>,
    /// Expressions that give a number of bytes after `code` has run, by name.
    pub bytes: IndexMap<String, String>,
    /// Modules and packages whose bytecode size is measured. `stdlib` is the standard library
    /// without its tests.
    #[serde(deserialize_with = "one_or_many")]
    pub pyc: Vec<String>,
    pub binary: bool,
    pub pyperformance: Option<String>,
    /// Whether it is a script without a workload file. massif then runs by default only if the
    /// script is fast.
    #[serde(skip)]
    pub is_plain_script: bool,
}

/// The inline metadata of PEP 723.
#[derive(Deserialize)]
struct ScriptMetadata {
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Workload {
    pub fn load_builtin() -> Result<Vec<Self>> {
        let parse = |file: &include_dir::File| {
            let name = format!("ci/workloads/{}", file.path().display());
            Self::parse(file.path(), &Document::new(name, file.contents_utf8().unwrap_or_default()))
        };
        BUILTIN_WORKLOADS.files().map(parse).collect()
    }

    pub fn load(argument: &str) -> Result<Self> {
        let path = Path::new(argument);
        let mut builtin_workloads = Self::load_builtin()?;
        let create_named = |name: &str| Self { name: name.to_owned(), ..Self::default() };
        if let Some(index) = builtin_workloads.iter().position(|workload| workload.name == argument)
        {
            Ok(builtin_workloads.swap_remove(index))
        } else if let Some(name) = argument.strip_prefix("pyperformance:") {
            Ok(Self { pyperformance: Some(name.to_owned()), ..create_named(argument) })
        } else if let Some(name) = argument.strip_prefix("pyc:") {
            Ok(Self { pyc: vec![name.to_owned()], ..create_named(argument) })
        } else if !path.is_file() {
            let names =
                Vec::from_iter(builtin_workloads.iter().map(|workload| workload.name.as_str()));
            bail_with_code!(
                BadInput,
                "workload `{argument}` is not a file, `pyperformance:NAME`, `pyc:PACKAGE` or one of {}",
                names.join(", ")
            )
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            Self::parse(&std::path::absolute(path)?, &Document::read(path)?)
        } else {
            Self::from_script(path)
        }
    }

    fn parse(path: &Path, document: &Document) -> Result<Self> {
        let mut workload = Self { name: get_file_stem(path), ..document.parse_toml()? };
        let Self { code, script, sdist, measure, statements, bytes, pyc, .. } = &workload;
        let needs_program = !measure.is_empty() || !bytes.is_empty();
        let has_program = workload.has_program();
        let measures_nothing =
            !needs_program && statements.is_empty() && pyc.is_empty() && !workload.binary;
        let validations = [
            (code.is_some() && script.is_some(), "it has both `code` and `script`"),
            (needs_program && !has_program, "`measure` and `bytes` need `code` or `script`"),
            (sdist.is_some() && script.is_none(), "`sdist` needs `script`"),
            (
                script.is_some() && !statements.is_empty(),
                "`statements` requires `code`, not `script`",
            ),
            (
                measures_nothing && workload.pyperformance.is_none(),
                "it measures nothing; give `measure`, `statements` or `pyc`",
            ),
        ];
        if let Some((_, message)) = validations.iter().find(|(is_invalid, _)| *is_invalid) {
            bail_with_code!(BadInput, "{}: {message}", document.name);
        }
        packages::require_pins(workload.requirements.iter().chain(sdist), &document.name)?;
        if let (Some(script), None) = (&mut workload.script, &workload.sdist) {
            *script = path.with_file_name("").join(&*script);
            if !script.is_file() {
                bail_with_code!(
                    BadInput,
                    "{}: there is no script {}",
                    document.name,
                    script.display()
                );
            }
        }
        Ok(workload)
    }

    fn from_script(path: &Path) -> Result<Self> {
        use Instrument::{Allocation, Gc, Massif, Memory, Time};
        // Python, not cpatch, decides what the script's encoding is.
        let name = path.display().to_string();
        let text = Document::new(&name, &String::from_utf8_lossy(&std::fs::read(path)?)).text;
        let block = regex!(r"(?m)^# /// script[ \t]*\n((?:#.*\n)*?)# ///[ \t]*$").captures(&text);
        let block = block.as_ref().map_or("", |captures| captures.extract::<1>().1[0]);
        let metadata: ScriptMetadata =
            Document::new(&name, &regex!("(?m)^# ?").replace_all(block, "")).parse_toml()?;
        packages::require_pins(&metadata.dependencies, &name)?;
        Ok(Self {
            name: get_file_stem(path),
            script: Some(std::path::absolute(path)?),
            requirements: metadata.dependencies,
            measure: vec![Time, Memory, Allocation, Gc, Massif],
            is_plain_script: true,
            ..Self::default()
        })
    }

    pub fn has_program(&self) -> bool {
        self.code.is_some() || self.script.is_some()
    }
}

fn get_file_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
