//! The manual's commands, example files and links are valid.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use regex::regex;

fn read_pages() -> Vec<(PathBuf, String)> {
    let repository_root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(repository_root.join("docs")).unwrap().map(|file| file.unwrap().path());
    let files = docs
        .filter(|file| file.is_file())
        .chain(["README.md", "CHANGELOG.md"].map(|name| repository_root.join(name)));
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

fn extract_code_blocks(page: &str, language: &str) -> Vec<String> {
    let fenced = regex!(r"(?ms)^```(\w+)\n(.*?)^```").captures_iter(page);
    fenced.filter(|block| &block[1] == language).map(|block| block[2].to_owned()).collect()
}

#[test]
fn every_command_parses() {
    let scripts: String =
        read_pages().iter().flat_map(|(_, page)| extract_code_blocks(page, "sh")).collect();
    let commands = regex!(r"(?m)(?:^|&& |\$\()(cpatch [^>)\n]*)").captures_iter(&scripts);
    let commands: Vec<_> = commands.map(|captures| shlex::split(&captures[1]).unwrap()).collect();
    assert!(commands.len() > 30);
    for arguments in commands {
        let parse_error = cpatch::cli::Cli::try_parse_from(&arguments).err();
        assert_eq!(parse_error.map(|error| error.to_string()), None, "{arguments:?}");
    }
}

#[test]
fn the_example_files_are_accepted() {
    let examples = [
        ("reference.md", "cpatch.toml", "matrix", "3.11.2"),
        ("matrix.md", "matrix.toml", "matrix", "3.13.5-ours-debug-x86_64-2of2"),
        ("triage.md", "known.toml", "triage log --known known.toml", "No unknown failures"),
    ];
    for (page, file, arguments, expected) in examples {
        let directory = tempfile::tempdir().unwrap();
        let (_, page) = read_pages().into_iter().find(|(path, _)| path.ends_with(page)).unwrap();
        fs::write(directory.path().join(file), &extract_code_blocks(&page, "toml")[0]).unwrap();
        let log = "0:00:01 [1/1] test_os\n\n== Tests result: SUCCESS ==\n\n1 test OK.\n\nTotal duration: 1 sec\nTests result: SUCCESS\n";
        fs::write(directory.path().join("log"), log).unwrap();
        let mut cpatch = Command::new(env!("CARGO_BIN_EXE_cpatch"));
        cpatch
            .args(arguments.split(' '))
            .current_dir(&directory)
            .env("CPATCH_HOME", directory.path());
        let output = cpatch.output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{file}: {output:?}");
    }
}

#[test]
fn every_link_and_documented_path_exists() {
    let format_anchor = |heading: &str| {
        regex!(r"[^\w -]").replace_all(heading, "").trim().to_lowercase().replace(' ', "-")
    };
    for (file, page) in read_pages() {
        for link in regex!(r"\]\(([^):#]*)(?:#([^)]*))?\)").captures_iter(&page) {
            let target =
                if link[1].is_empty() { file.clone() } else { file.with_file_name(&link[1]) };
            assert!(target.exists(), "{file:?}: {}", &link[0]);
            let Some(anchor) = link.get(2) else { continue };
            let text = fs::read_to_string(target).unwrap();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            assert!(
                headings.any(|heading| format_anchor(heading) == anchor.as_str()),
                "{file:?}: {}",
                &link[0]
            );
        }
        for path in regex!(r"`((?:src|ci|bench|reports)/[\w./-]*)`").captures_iter(&page) {
            assert!(
                Path::new(env!("CARGO_MANIFEST_DIR")).join(&path[1]).exists(),
                "{file:?}: {}",
                &path[0]
            );
        }
    }
}
