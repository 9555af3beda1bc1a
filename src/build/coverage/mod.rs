//! A temporary copy of a build that records which changed lines run. No verdict is based on it.

mod gcov;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::{Build, Builder, workspace};
use crate::model::coverage::FileCoverage;
use crate::model::path_kind::is_c_source;
use crate::model::target::Profile;
use crate::model::version::Version;
use crate::suite::Target;
use crate::sys::process::Task;
use crate::sys::temp_directory::TempDirectory;

const MARKER_DIRECTORY: &str = "executed-lines";

/// The numbers of the changed lines of each Python and C file.
pub type LinesByFile = BTreeMap<PathBuf, Vec<usize>>;

pub struct CoverageBuild {
    pub target: Target,
    /// The marker file of each executable changed line of Python.
    markers: BTreeMap<(PathBuf, usize), PathBuf>,
    c_lines: LinesByFile,
    /// The path of gcov and its notes file for each instrumented object, if C has changed.
    gcov: Option<(PathBuf, Vec<PathBuf>)>,
    /// Whether each executable changed line of C had run at the last `update_c_lines`.
    executed_c_lines: BTreeMap<(PathBuf, usize), bool>,
    _directory: TempDirectory,
}

impl Builder<'_> {
    /// Fails if more than `max_unit_count` C files would have to be compiled.
    pub fn create_coverage_build(
        &self,
        build: &Build,
        version: Version,
        changed_lines: LinesByFile,
        max_unit_count: usize,
    ) -> Result<CoverageBuild> {
        ensure!(self.config.profile != Profile::Optimized, "it needs a debug or release build");
        let (c_lines, python_lines): (LinesByFile, LinesByFile) =
            changed_lines.into_iter().partition(|(path, _)| is_c_source(path));
        let mut units = BTreeSet::from_iter(c_lines.keys().cloned());
        let mut gcov_path = None;
        if !units.is_empty() {
            let found_path = gcov::find_gcov(&self.config, &build.create_environment());
            gcov_path = Some(found_path.context("lines of C need GCC and its gcov")?);
            units.extend(workspace::find_includers(&build.root, c_lines.keys()));
            units.retain(|unit| unit.extension().is_some_and(|extension| extension == "c"));
        }
        let unit_count = units.len();
        ensure!(
            unit_count <= max_unit_count,
            "it would compile {unit_count} files again; `cpatch test --coverage` has no such limit"
        );

        let temp_directory = self.store.create_temp_directory()?;
        let mut directory = self.copy_build(build, temp_directory.path())?;
        let root = directory.root.clone();
        let markers = instrument_python_files(build, &root, &python_lines)?;
        for unit in &units {
            workspace::set_mtime(&root.join(unit), SystemTime::now())?;
        }
        // Instrumented objects contain the path of this copy, so ccache could never reuse them.
        directory.compiler_environment =
            directory.environment.clone().allow_read([&self.probe_header]);
        let compiler = gcov::install_compiler_wrapper(&root)?;
        let variables = if units.is_empty() { &[][..] } else { &[&*compiler] };
        self.compile_directory(&directory, &build.record.inputs, variables)?;
        // make itself runs the interpreter.
        for path in gcov::list_files_with_extension(&root, "gcda") {
            fs::remove_file(root.join(path))?;
        }
        for marker in markers.values() {
            _ = fs::remove_file(marker);
        }

        let mut coverage_build = CoverageBuild {
            target: self.create_target(
                "coverage",
                &root,
                root.join(&build.record.python),
                version,
                self.config.profile.as_str(),
                &build.record.external_import_paths,
            ),
            markers,
            c_lines,
            gcov: gcov_path.map(|path| (path, gcov::list_files_with_extension(&root, "gcno"))),
            executed_c_lines: BTreeMap::new(),
            _directory: temp_directory,
        };
        coverage_build.update_c_lines()?;
        Ok(coverage_build)
    }
}

/// Rewrites the files of `lines` under `root`. Returns the marker file of each executable line.
fn instrument_python_files(
    build: &Build,
    root: &Path,
    lines: &LinesByFile,
) -> Result<BTreeMap<(PathBuf, usize), PathBuf>> {
    let marker_directory = root.join(MARKER_DIRECTORY);
    fs::create_dir(&marker_directory)?;
    let environment = build.create_environment().allow_write(root);
    let mut markers = BTreeMap::new();
    for (index, (path, line_numbers)) in lines.iter().enumerate() {
        let output = Task::new(&build.python, &environment)
            .args(["-I", "-S", "-c", include_str!("instrument_python.py")])
            .args([root.join(path), marker_directory.join(format!("{index}-"))])
            .args(line_numbers.iter().map(usize::to_string))
            .run_unlogged(|_| {})?;
        let marker_numbers = output.output.lines().last().unwrap_or_default();
        let marker_numbers: BTreeMap<usize, usize> = serde_json::from_str(marker_numbers)
            .ok()
            .with_context(|| format!("cannot instrument {}: {marker_numbers}", path.display()))?;
        markers.extend(marker_numbers.into_iter().map(|(line, marker_number)| {
            ((path.clone(), line), marker_directory.join(format!("{index}-{marker_number}")))
        }));
    }
    Ok(markers)
}

impl CoverageBuild {
    /// A process saves its counts of C lines when it exits.
    pub fn update_c_lines(&mut self) -> Result<()> {
        let Some((gcov, notes_files)) = self.gcov.as_ref().filter(|(_, files)| !files.is_empty())
        else {
            return Ok(());
        };
        let Target { root, environment, .. } = &self.target;
        let executed_lines = gcov::read_executed_lines(gcov, root, environment, notes_files)?;
        for (path, line_numbers) in &self.c_lines {
            let content = fs::read(root.join(path))?;
            let text = String::from_utf8_lossy(&content);
            let lines = Vec::from_iter(text.lines());
            for &number in line_numbers {
                let has_run = gcov::list_statement_lines(&lines, number)
                    .find_map(|number| executed_lines.get(&(path.clone(), number)));
                self.executed_c_lines.extend(has_run.map(|&flag| ((path.clone(), number), flag)));
            }
        }
        Ok(())
    }

    pub fn collect_coverage(&self) -> Vec<FileCoverage> {
        let python_lines = self.markers.iter().map(|(line, marker)| (line, marker.exists()));
        let c_lines = self.executed_c_lines.iter().map(|(line, has_run)| (line, *has_run));
        FileCoverage::from_lines(
            python_lines
                .chain(c_lines)
                .map(|((path, line), has_run)| (path.to_string_lossy().into(), *line, has_run)),
        )
    }
}
