//! Files that the first release wrote must still load completely. These tests build nothing.
//!
//! That release's binary wrote the fixtures in `released/format-1`; only their absolute paths were
//! replaced. `stack.run.json` is its serialization of a constructed run that sets the optional
//! fields. Do not regenerate the fixtures with a later version. Only one is named `run.json` and
//! none `measurement.json`, because other tests let `cpatch report` search that directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use walkdir::WalkDir;

const FIXTURE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/format-1");
const EDIT_CHECKOUT: &str = "home/edits/6900a486/cpython";
const REFRESH_CHECKOUT: &str = "home/refresh/cpython";

/// A temporary working directory, with `CPATCH_HOME` in `home`.
struct Workspace {
    root: PathBuf,
    _directory: TempDir,
}

impl Workspace {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { root: directory.path().canonicalize().unwrap(), _directory: directory }
    }

    /// A workspace with the source trees `old` and `new`, the stack `patches/series`, and:
    /// - an edit of `old`, with an unsaved change to `Lib/z.py`;
    /// - a refresh onto `new` that skipped `w.diff`, resolved `x.diff` and stopped at `y.diff`.
    fn with_work_in_progress() -> Self {
        let workspace = Self::new();
        let source_directory = Path::new(FIXTURE_DIRECTORY).join("in-progress");
        for entry in WalkDir::new(&source_directory) {
            let path = entry.unwrap().into_path();
            if path.is_dir() {
                continue;
            }
            let mut content = fs::read(&path).unwrap();
            if path.extension().is_some_and(|extension| extension == "json") {
                let prefix = format!("\"{}/", workspace.root.display());
                content = String::from_utf8(content).unwrap().replace("\"/work/", &prefix).into();
            }
            // Git cannot track a directory that is named `.git`.
            let name = path.strip_prefix(&source_directory).unwrap().to_str().unwrap();
            workspace.write_file(&name.replace("dot-git", ".git"), content);
        }
        workspace
    }

    fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    /// Runs cpatch with `--json`, asserts its exit code, and returns the parsed output.
    #[track_caller]
    fn run_cpatch(&self, arguments: &str, expected_code: i32) -> Value {
        let output = Command::new(env!("CARGO_BIN_EXE_cpatch"))
            .args(arguments.split(' '))
            .arg("--json")
            .current_dir(&self.root)
            .env("CPATCH_HOME", self.root.join("home"))
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(expected_code), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

fn read_fixture(name: &str) -> String {
    fs::read_to_string(Path::new(FIXTURE_DIRECTORY).join(name)).unwrap()
}

fn parse_fixture(name: &str) -> Value {
    serde_json::from_str(&read_fixture(name)).unwrap()
}

/// Asserts that `actual` has every key and value of `expected`. Objects may have additional keys.
/// `location` names the value in the failure message.
fn assert_contains(actual: &Value, expected: &Value, location: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected_value) in expected {
                let location = format!("{location}.{key}");
                let actual_value =
                    actual.get(key).unwrap_or_else(|| panic!("{location} is missing"));
                assert_contains(actual_value, expected_value, &location);
            }
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_eq!(actual.len(), expected.len(), "the length of {location}");
            for (index, expected_value) in expected.iter().enumerate() {
                assert_contains(&actual[index], expected_value, &format!("{location}[{index}]"));
            }
        }
        // serde_json's default parser may be off in the last bits of a float.
        (Value::Number(actual), Value::Number(expected)) if expected.is_f64() => {
            let actual = actual.as_f64().unwrap();
            let expected = expected.as_f64().unwrap();
            let tolerance = 4.0 * f64::EPSILON * expected.abs();
            assert!((actual - expected).abs() <= tolerance, "{location}: {actual} != {expected}");
        }
        _ => assert_eq!(actual, expected, "{location}"),
    }
}

#[test]
fn a_run_keeps_every_key_and_value() {
    for (name, expected_code) in
        [("run.json", 1), ("stack.run.json", 1), ("check.run.json", 1), ("triage.run.json", 0)]
    {
        let workspace = Workspace::new();
        workspace.write_file("saved/run.json", read_fixture(name));
        workspace.write_file("saved/modules.jsonl", "");
        let report = workspace.run_cpatch("report saved", expected_code);
        let mut expected = parse_fixture(name);
        // `folder` follows a run directory that was moved.
        expected["folder"] = json!("saved");
        assert_contains(&report["cells"], &json!([expected]), name);
    }
}

#[test]
fn a_measurement_keeps_every_key_and_value() {
    let name = "startup.measurement.json";
    let workspace = Workspace::new();
    workspace.write_file("saved/measurement.json", read_fixture(name));
    let report = workspace.run_cpatch("report saved", 0);
    assert_contains(&report["measurements"], &json!([parse_fixture(name)]), name);
}

#[test]
fn a_recorded_known_list_matches_the_same_failures() {
    let workspace = Workspace::new();
    for name in ["known.toml", "results.xml"] {
        workspace.write_file(name, read_fixture(name));
    }
    workspace.run_cpatch("triage results.xml", 1);
    let run = workspace.run_cpatch("triage results.xml --known known.toml --strict", 0);
    assert_contains(&run["findings"], &parse_fixture("triage.run.json")["findings"], "findings");

    // The entries' signatures are loaded too: a different error in the same case is not known.
    workspace.write_file("results.xml", read_fixture("results.xml").replace("OSError", "KeyError"));
    workspace.run_cpatch("triage results.xml --known known.toml", 1);
}

#[test]
fn an_edit_in_progress_is_listed_and_saved() {
    let workspace = Workspace::with_work_in_progress();
    let expected = json!({ "edits": [{
        "checkout": workspace.root.join(EDIT_CHECKOUT),
        "rev": workspace.root.join("old"),
        "patches": [workspace.root.join("patches/series")],
        "unsaved": true,
    }] });
    assert_contains(&workspace.run_cpatch("patch edit --list", 0), &expected, "output");

    workspace.run_cpatch("patch save patches/z.diff", 0);
    let expected_diff = read_fixture("in-progress/patches/z.diff").replace("+z\n", "+edited\n");
    assert_eq!(workspace.read_file("patches/z.diff"), expected_diff);
    assert_eq!(workspace.run_cpatch("patch edit --list", 0)["edits"][0]["unsaved"], false);
}

#[test]
fn a_refresh_in_progress_continues_with_its_earlier_decisions() {
    let workspace = Workspace::with_work_in_progress();
    // `Lib/y.py` still has its conflict markers.
    workspace.run_cpatch("patch refresh --continue", 3);

    workspace.write_file(&format!("{REFRESH_CHECKOUT}/Lib/y.py"), "a\nB y\nc\n");
    let progress = workspace.run_cpatch("patch refresh --continue", 0);
    let expected = json!([
        { "name": "w.diff", "result": "left-out" },
        { "name": "x.diff", "result": "resolved" },
        { "name": "z.diff", "result": "unchanged" },
        { "name": "y.diff", "result": "resolved" },
    ]);
    assert_contains(&progress["patches"], &expected, "patches");
    assert_eq!(workspace.read_file("patches/series"), "x.diff\nz.diff\ny.diff\n");
    assert!(workspace.read_file("patches/x.diff").contains("-B\n+B x\n"));
    assert!(workspace.read_file("patches/y.diff").contains("-B\n+B y\n"));
    assert!(!workspace.root.join(REFRESH_CHECKOUT).exists());
}
