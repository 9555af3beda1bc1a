//! The renderings of saved runs.

use serde_json::{Value, json};

use crate::support::{OLD_RELEASE, TestEnvironment, get_script_path, get_tools_python};

/// A run that the first released format saved.
const RELEASED_RUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/format-1");
const ALL_FORMATS: &str = "--html r.html --junit r.xml --markdown r.md --github";
const INJECTION_TEXT: &str =
    "<script>alert(1)</script> | `` @all ##[error]x ]]> 100%0A \\x1b[2J\\x00\\uffff";

fn inspect_in_browser(environment: &TestEnvironment, filter_text: &str) -> Value {
    let page_state = environment.run_shell(&format!(
        "{} '{}' r.html '{filter_text}'",
        get_tools_python(),
        get_script_path("browse.py").display()
    ));
    let page_state: Value = serde_json::from_str(&page_state).unwrap();
    assert_eq!(
        [&page_state["trouble"], &page_state["requests"], &page_state["scripts"]],
        [&json!([]), &json!(1), &json!(1)]
    );
    page_state
}

/// Returns the case count, failure count and first failure message, as parsed by junitparser.
fn summarize_junit(environment: &TestEnvironment) -> String {
    let read = "import junitparser as j; cases = [c for s in j.JUnitXml.fromfile('r.xml') for c in s]; \
                bad = [c.result[0].message for c in cases if c.is_failure]; print(len(cases), len(bad), bad[0])";
    environment.run_shell(&format!("{} -c \"{read}\"", get_tools_python()))
}

#[test]
fn a_run_in_the_released_format_loads_completely() {
    let environment = TestEnvironment::with_empty_store();
    let output = environment
        .run_cpatch(&format!("report '{RELEASED_RUN}' {ALL_FORMATS}"))
        .assert_exit_code(1);
    output
        .assert_output_contains("REGRESSION: test.test_colorsys.ColorsysTest.test_yiq_values")
        .assert_output_contains("::error file=Lib/colorsys.py,line=41,title=regression%3A ");
    assert_eq!(
        summarize_junit(&environment),
        "2 1 regression: ZeroDivisionError: division by zero"
    );
    environment.run_shell(&format!("sed 's/\"format\": 1/\"format\": 99/' '{RELEASED_RUN}/run.json' > newer.json; echo '[]' > list.json"));
    environment
        .run_cpatch("report newer.json")
        .assert_exit_code(2)
        .assert_output_contains("newer cpatch");
    environment
        .run_cpatch("report list.json")
        .assert_exit_code(2)
        .assert_output_contains("not a saved run");
}

#[test]
fn a_run_that_fails_before_testing_supersedes_the_previous_passing_run() {
    let environment = TestEnvironment::new();
    let arguments = format!("test --rev {OLD_RELEASE} --profile debug test_keyword");
    environment.run_cpatch(&format!("{arguments} --no-patches")).assert_exit_code(0);
    environment.run_cpatch("report").assert_exit_code(0);
    environment.write_recipe("clash", &[("Lib/keyword.py", "no such text", "")]);
    environment.run_cpatch(&format!("{arguments} --patch clash")).assert_exit_code(3);
    environment
        .run_cpatch("report")
        .assert_exit_code(3)
        .assert_output_contains("clash does not apply");
}

#[test]
fn test_output_is_escaped_in_every_format_and_in_chromium() {
    let environment = TestEnvironment::new();
    let fault = format!(
        "def rgb_to_yiq(*rgb): raise ValueError('{INJECTION_TEXT}\\n::error::forged')\n\
         def rgb_to_hsv(*rgb): raise __import__('unittest').SkipTest('\\n  ::error::forged')\n"
    );
    environment.write_recipe("fault", &[("Lib/colorsys.py", r"\z", &fault)]);
    let test_output = environment
        .run_cpatch(&format!(
            "test --rev {OLD_RELEASE} --profile debug --patch fault test_colorsys"
        ))
        .assert_exit_code(1);
    let report_output =
        environment.run_cpatch(&format!("report {ALL_FORMATS}")).assert_exit_code(1);
    for output in
        [test_output.stdout, test_output.stderr, report_output.stdout, report_output.stderr]
    {
        assert!(!output.contains("##[") && !output.contains('\x1b'), "{output}");
        assert!(
            !output.lines().any(|line| line.trim_start().starts_with("::error::forged")),
            "{output}"
        );
    }
    let row = environment
        .read_file("r.md")
        .lines()
        .find(|line| line.contains("<script>"))
        .unwrap()
        .to_owned();
    assert!(row.contains("| ``` ValueError: <script>") && row.matches(" | ").count() == 2, "{row}");
    assert!(environment.read_file("r.xml").contains("&lt;script&gt;"));
    assert_eq!(&summarize_junit(&environment)[..16], "6 4 regression: ");
    let page_state = inspect_in_browser(&environment, "valueerror: <script>");
    assert_eq!(
        (&page_state["groups"], page_state["filtered"].as_array().unwrap().len()),
        (&json!(2), 1)
    );
}

#[test]
fn fifty_thousand_groups_fit_size_limits_and_are_searchable_in_chromium() {
    let environment = TestEnvironment::with_empty_store();
    let mut run: Value =
        serde_json::from_slice(&std::fs::read(format!("{RELEASED_RUN}/run.json")).unwrap())
            .unwrap();
    let finding = |number: usize| {
        let mut finding = run["findings"][0].clone();
        finding["group"] = number.into();
        finding["case"] = format!("test_number_{number}").into();
        finding
    };
    run["findings"] = (0..50_000).map(finding).collect();
    environment.write_file("big.json", run.to_string());
    let output =
        environment.run_cpatch(&format!("report big.json {ALL_FORMATS}")).assert_exit_code(1);
    assert_eq!(output.stderr.lines().filter(|line| line.starts_with("::error")).count(), 10);
    assert!(
        environment.read_file("r.md").len() < 1 << 20
            && summarize_junit(&environment).starts_with("50000 50000 ")
    );
    let page_state = inspect_in_browser(&environment, "test_number_43210");
    assert!(page_state["elements"].as_u64().unwrap() < 5000);
    assert_eq!(page_state["filtered"][0].as_str().unwrap().matches("test_number_").count(), 1);
}
