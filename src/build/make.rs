//! Runs configure and make in one tree, and explains their failures.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::config::Config;
use super::workspace;
use crate::bail_with_code;
use crate::model::event::Stage;
use crate::model::text::get_last_lines;
use crate::patch::recipe::Regeneration;
use crate::sys::process::environment::Environment;
use crate::sys::process::{Task, Termination};
use regex::regex;

/// A patch can make the new interpreter hang, and make runs it.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3 * 3600);
const TYPICAL_CONFIGURE_CHECK_COUNT: u64 = 700;
pub const TYPICAL_COMPILATION_COUNT: u64 = 330;
const MAX_ERROR_LINES: usize = 14;
const BUNDLED_LIBMPDEC: &str = "Modules/_decimal/libmpdec/mpdecimal.c";

/// A shell equivalent of CPython's update_file.py, so that freezing importlib needs no other
/// Python.
const UPDATE_FILE: &str =
    r#"UPDATE_FILE=sh -c 'if cmp -s "$$0" "$$1"; then rm "$$1"; else mv "$$1" "$$0"; fi'"#;

pub struct BuildDirectory<'a> {
    pub root: PathBuf,
    pub log: PathBuf,
    /// ccache hashes this file into every compilation. See [`super::shadowing`].
    pub lookup_digest_file: PathBuf,
    pub config: &'a Config,
    pub cores: usize,
    pub environment: Environment,
    /// `environment`, with the compiler running through ccache if it is enabled.
    pub compiler_environment: Environment,
}

impl BuildDirectory<'_> {
    pub fn configure(&self, run_autoconf: bool) -> Result<()> {
        let stage = Stage::new("configure", TYPICAL_CONFIGURE_CHECK_COUNT);
        if run_autoconf {
            for tool in ["autoconf", "autoheader"] {
                self.run(tool, Task::new(tool, &self.environment).arg("--force"), |_| {})?;
            }
        }
        // By default configure selects a name such as `python3.9`, which may be a shim that fails.
        let environment = self.environment.clone().with_variable("PYTHON_FOR_REGEN", "python3");
        let run_configure = |arguments: &[String]| {
            let configure = Task::new("sh", &environment).arg("./configure").args(arguments);
            self.run("configure", configure, |_| stage.advance(1))
        };
        let mut arguments = self.config.get_arguments();
        let output = run_configure(&arguments)?;
        if let Some(captures) = regex!("WARNING: unrecognized options: (.*)").captures(&output) {
            bail_with_code!(
                BadInput,
                "this revision's configure does not recognize {}",
                &captures[1]
            );
        }
        if self.root.join(BUNDLED_LIBMPDEC).exists() && needs_bundled_libmpdec(&output, &arguments)
        {
            arguments.push("--without-system-libmpdec".to_owned());
            run_configure(&arguments)?;
        }
        Ok(())
    }

    /// Creates the directories in `SRCDIRS`. configure creates them too, but its cached output
    /// omits empty directories.
    pub fn create_object_directories(&self) -> Result<()> {
        let config_status = fs::read_to_string(self.root.join("config.status")).unwrap_or_default();
        let directories = regex!(r#"(?ms)^S\["SRCDIRS"\]="(.*?)"$"#).captures(&config_status);
        let directories =
            directories.map_or(String::new(), |captures| captures[1].replace("\"\\\n\"", ""));
        Ok(directories
            .split_whitespace()
            .try_for_each(|directory| fs::create_dir_all(self.root.join(directory)))?)
    }

    /// Returns the make variable assignment that adds `extra_flags` and cpatch's own flags to every
    /// compilation.
    pub fn format_cflags(&self, extra_flags: &str) -> String {
        let compiler = self.config.get_compiler_name();
        let uses_ccache = self.compiler_environment.find_program(compiler)
            != self.environment.find_program(compiler);
        // With the compiler's dependency file, ccache does not need to run the preprocessor.
        let ccache_flag = if uses_ccache { "-MD" } else { "" };
        // This removes the tree's path from `__FILE__`. The objects are reused in other builds, and
        // test_pyexpat opens the source file that a C frame names.
        let root = self.root.display();
        format!("CFLAGS_NODIST=-fmacro-prefix-map={root}/= {ccache_flag} {extra_flags}")
    }

    /// Runs `regenerations`, whose output depends on the bytecode compiler, then builds `goal`.
    /// Returns make's output.
    pub fn compile(
        &self,
        name: &str,
        regenerations: &[Regeneration],
        goal: &str,
        variables: &[&str],
    ) -> Result<String> {
        let stage = Stage::new(name, TYPICAL_COMPILATION_COUNT);
        let mut output = String::new();
        for step in regenerations {
            let file = self.root.join(&step.file);
            let old_content = fs::read(&file)?;
            let mtime = workspace::read_mtime(&file);
            let update_file_override = (step.target == "regen-importlib").then_some(UPDATE_FILE);
            output += &self.make(
                &stage,
                variables.iter().copied().chain(update_file_override).chain([step.target.as_str()]),
            )?;
            match mtime
                .filter(|_| fs::read(&file).is_ok_and(|new_content| new_content == old_content))
            {
                Some(mtime) => workspace::set_mtime(&file, mtime)?,
                None => self.remove_files(workspace::is_bytecode)?,
            }
        }
        output += &self.make(&stage, variables.iter().copied().chain([goal]))?;
        let is_dependency_file = |path: &Path| {
            path.extension().is_some_and(|extension| extension == "d")
                && self.root.join(path).with_extension("o").exists()
        };
        self.remove_files(is_dependency_file)?;
        Ok(output)
    }

    pub fn make<'w>(
        &self,
        stage: &Stage,
        arguments: impl IntoIterator<Item = &'w str>,
    ) -> Result<String> {
        let make = Task::new("make", &self.compiler_environment)
            .arg(format!("-j{}", self.cores))
            .args(arguments);
        self.run("make", make, |line| {
            if let Some(source) = super::units::parse_compiled_source(line) {
                stage.set_message(source.rsplit('/').next().unwrap_or(source));
                stage.advance(1);
            }
        })
    }

    fn remove_files(&self, should_remove: impl Fn(&Path) -> bool) -> Result<()> {
        let mut files =
            workspace::list_files(&self.root, &self.root).filter(|path| should_remove(path));
        Ok(files.try_for_each(|path| fs::remove_file(self.root.join(path)))?)
    }

    pub fn run(&self, name: &str, task: Task, on_line: impl FnMut(&str)) -> Result<String> {
        let finished = task
            .with_working_directory(&self.root)
            .with_timeout(COMMAND_TIMEOUT)
            .run_logged(&self.log, on_line)?;
        let log = self.log.display();
        match finished.termination {
            Termination::Exited(0) => Ok(finished.output),
            Termination::TimedOut => {
                bail_with_code!(BuildFailed, "{name} timed out after three hours\nfull log: {log}")
            }
            Termination::Exited(_) if finished.output.contains("No space left on device") => {
                bail_with_code!(
                    NoVerdict,
                    "{name} ran out of disk space. Free some, as with `cpatch cache prune`"
                )
            }
            Termination::Exited(_) => bail_with_code!(
                BuildFailed,
                "{name} failed:\n{}\nfull log: {log}",
                extract_errors(&finished.output)
            ),
        }
    }
}

/// Whether configure disabled `_decimal`, although no argument requires the system's libmpdec. Up
/// to 3.14 it falls back to the bundled copy automatically; 3.15 needs an option.
fn needs_bundled_libmpdec(configure_output: &str, arguments: &[String]) -> bool {
    regex!(r"no system libmpdec\w* found; falling back to pure-Python").is_match(configure_output)
        && !arguments.iter().any(|argument| regex!("system[-_]libmpdec").is_match(argument))
}

/// Returns the first compiler or linker errors in `output`, or its last lines if there are none.
pub fn extract_errors(output: &str) -> String {
    let is_command = |line: &&str| line.len() > 200 && line.contains(" -");
    let lines: Vec<_> =
        output.lines().filter(|line| !is_command(line) && !line.starts_with("checking ")).collect();
    let error_pattern = regex!(r"(?i)\berror:|undefined reference|undefined symbol");
    match lines.iter().position(|line| error_pattern.is_match(line)) {
        Some(error_index) => {
            let start = error_index
                - usize::from(error_index > 0 && lines[error_index - 1].contains("In function"));
            let is_diagnostic = |line: &&&str| {
                !line.is_empty() && !line.starts_with("make") && !line.starts_with("building '")
            };
            lines[start..]
                .iter()
                .take(MAX_ERROR_LINES)
                .take_while(is_diagnostic)
                .copied()
                .collect::<Vec<_>>()
                .join("\n")
        }
        None => get_last_lines(&lines.join("\n"), MAX_ERROR_LINES),
    }
}

/// Returns the modules that failed to compile or import. make still exits with status 0 then.
pub fn parse_broken_modules(output: &str) -> Vec<String> {
    let list_pattern = regex!(
        r"(?m)^(?:Failed to build these modules|.*because they could not be imported):\n((?:.+\n)+)"
    );
    let lists = list_pattern.captures_iter(output).map(|captures| captures[1].to_owned());
    lists
        .flat_map(|names| names.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundled_libmpdec_is_requested_only_if_configure_disables_decimal() {
        let warning = "configure: WARNING: no system libmpdec found; falling back to";
        let pure_python_warning = format!("{warning} pure-Python version for the decimal module");
        assert!(needs_bundled_libmpdec(&pure_python_warning, &[]));
        assert!(!needs_bundled_libmpdec(&pure_python_warning, &["--with-system-libmpdec".into()]));
        assert!(!needs_bundled_libmpdec(&format!("{warning} bundled libmpdec"), &[]));
    }
}
