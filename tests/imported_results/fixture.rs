//! Runs `cpatch triage`, and formats logs as regrtest does.

use std::process::Command;

use serde_json::Value;

/// Runs `cpatch triage` on files with these contents, and returns its JSON output.
pub fn run_triage(files: &[&str], baseline: Option<&str>) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cpatch"));
    command.args(["triage", "--json"]).current_dir(&directory).env("CPATCH_HOME", directory.path());
    for (index, content) in files.iter().enumerate() {
        std::fs::write(directory.path().join(index.to_string()), content).unwrap();
        command.arg(index.to_string());
    }
    if let Some(content) = baseline {
        std::fs::write(directory.path().join("baseline"), content).unwrap();
        command.args(["--baseline", "baseline"]);
    }
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

#[track_caller]
pub fn assert_exit_code(files: &[&str], baseline: Option<&str>, expected: i32) {
    let run = run_triage(files, baseline);
    assert_eq!(run["exit_code"], expected, "{files:?}\n{run:#}");
}

/// Each of `expected` is a verdict and a case, or a module if the finding has no case.
#[track_caller]
pub fn assert_findings(log: &str, baseline: &str, expected_code: i32, expected: &[&str]) {
    let run = run_triage(&[log], Some(baseline));
    let describe_finding = |finding: &Value| {
        let name = finding["case"].as_str().or(finding["module"].as_str()).unwrap();
        format!("{} {name}", finding["verdict"].as_str().unwrap())
    };
    let findings = Vec::from_iter(run["findings"].as_array().unwrap().iter().map(describe_finding));
    assert_eq!(findings, expected, "{log}\n{run:#}");
    assert_eq!(run["exit_code"], expected_code, "{log}\n{run:#}");
}

pub fn format_case(name: &str, status: &str) -> String {
    format!("test_{name} (a.T.test_{name}) ... {status}\n")
}

pub fn format_report(description: &str, error: &str) -> String {
    format!(
        "\n{}\nFAIL: {description}\n{}\nTraceback (most recent call last):\n  \
         File \"a.py\", line 1, in test\n{error}\n",
        "=".repeat(70),
        "-".repeat(70)
    )
}

/// Formats the status of `module`, its verbose `output` and unittest's footer.
pub fn format_module(module: &str, output: &str, case_count: usize, verdict: &str) -> String {
    let status = if verdict.starts_with("OK") { "passed" } else { "failed" };
    let rule = "-".repeat(70);
    format!("{module} {status}\n{output}\n{rule}\nRan {case_count} tests in 0.1s\n\n{verdict}\n")
}

/// Formats a parallel run of `modules`, which are results of [`format_module`].
pub fn format_run(modules: &[&str]) -> String {
    let count = modules.len();
    let mut log = format!("0:00:00 load avg: 1.00 Run {count} tests in parallel\n");
    for (module, index) in modules.iter().zip(1..) {
        log += &format!("0:00:01 load avg: 1.00 [{index}/{count}] {module}");
    }
    let has_failure =
        modules.iter().any(|module| module.lines().next().unwrap().ends_with("failed"));
    let result = if has_failure { "FAILURE" } else { "SUCCESS" };
    log + &format!("\n== Tests result: {result} ==\n\nTotal duration: 1 sec\nResult: {result}\n")
}
