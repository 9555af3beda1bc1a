//! Recovers the compiler commands of a finished build with dry runs.
//!
//! The build log is not enough: it omits the objects that were copied from another build.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::resolve_path;
use crate::build::Build;
use crate::sys::process::Task;
use regex::regex;

const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(300);

/// Shell commands without `-c` and `-o SUMMARY_FILE`, by translation unit. A unit may be compiled twice.
pub type Commands = BTreeMap<PathBuf, BTreeSet<String>>;

/// Returns the commands that compile `units`. The result may contain other units too, and omits
/// those for which no command was found.
pub fn find_compile_commands(build: &Build, units: &BTreeSet<PathBuf>) -> Result<Commands> {
    let environment = build.create_environment();
    let run_dry = |task: Task| {
        let finished = task
            .with_working_directory(&build.root)
            .with_timeout(DRY_RUN_TIMEOUT)
            .run_unlogged(|_| {})?;
        anyhow::Ok(parse_commands(&finished.output, &build.root))
    };
    // make remakes an outdated Makefile even in a dry run, unless it is an `--old-file`.
    let create_make_task = || {
        Task::new("make", &environment)
            .args(["--dry-run", "--keep-going", "--old-file=Makefile"])
            .args(units.iter().map(|unit| format!("--what-if={}", unit.display())))
    };
    let list_missing = |commands: &Commands| {
        Vec::from_iter(units.iter().filter(|unit| !commands.contains_key(*unit)))
    };

    let mut commands = run_dry(create_make_task().arg("build_all"))?;
    // Up to 3.11, setup.py compiles most extension modules.
    if !list_missing(&commands).is_empty() && build.root.join("setup.py").exists() {
        let script = include_str!("setup_commands.py");
        let task = Task::new(&build.python, &environment).args(["-B", "-E", "-c", script]);
        commands.extend(run_dry(task)?);
    }
    // Programs that only the `regen-*` targets build.
    let missing = list_missing(&commands);
    if !missing.is_empty() {
        let objects = missing.iter().map(|unit| unit.with_extension("o"));
        commands.extend(run_dry(create_make_task().args(objects))?);
    }
    Ok(commands)
}

fn parse_commands(output: &str, root: &Path) -> Commands {
    let mut commands = Commands::new();
    for line in output.replace("\\\n", " ").lines() {
        let source = line.split_whitespace().find(|word| word.ends_with(".c"));
        let Some(source) = source.filter(|_| regex!(r"\s-c\s").is_match(line)) else { continue };
        let command = regex!(r"\s(-c|-o\s+\S+)\b").replace_all(line, "");
        commands.entry(resolve_path(root, source)).or_default().insert(command.trim().to_owned());
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compile_commands_lose_their_output_file() {
        let output = "gcc -c -DA='\"a\"' \\\n-o Python/a.o ./Python/a.c\n\
                      gcc -DB -c /tree/Modules/b.c -o b.o\n\
                      gcc -o python a.o b.o\n";
        let commands = parse_commands(output, Path::new("/tree"));
        assert_eq!(commands.len(), 2);
        assert_eq!(
            commands[Path::new("Python/a.c")].first().unwrap(),
            "gcc -DA='\"a\"'  ./Python/a.c"
        );
        assert_eq!(
            commands[Path::new("Modules/b.c")].first().unwrap(),
            "gcc -DB /tree/Modules/b.c"
        );
    }
}
