//! `cpatch measure`, on debug builds: sizes are representative, and no test asserts on a timing.

use serde_json::Value;

use crate::support::{CommandOutput, OLD_RELEASE, TestEnvironment, get_tools_python};

fn run_measure(environment: &TestEnvironment, options: &str) -> CommandOutput {
    environment
        .run_cpatch(&format!("measure --rev {OLD_RELEASE} --profile debug --rounds 8 {options}"))
}

fn get_metric_values(measurement: &Value, name: &str) -> (f64, f64, bool) {
    let metrics = measurement["metrics"].as_array().unwrap();
    let metric = metrics.iter().find(|metric| metric["name"] == name).expect(name);
    let side = |side: &str| metric[side].as_f64().unwrap();
    (side("base"), side("patched"), metric["significant"] == true)
}

#[test]
fn the_built_in_patches_show_their_published_gains() {
    let environment = TestEnvironment::new();
    environment.write_file("two.toml", "\u{feff}pyc = ['ftplib', 'keyword']\r\nbinary = true\r\n");
    let options = "--workload two.toml --workload annotation-memory --json --html page.html";
    let measurement = run_measure(&environment, options).assert_exit_code(0).parse_json();
    let (base, patched, significant) = get_metric_values(&measurement, "pyc of ftplib");
    assert!((900.0..1100.0).contains(&(base - patched)) && significant);
    assert_eq!(get_metric_values(&measurement, "annotations"), (232.0, 88.0, true));
    let [base, patched] = [0, 1].map(|side| measurement["listings"][0]["texts"][side].to_string());
    assert!(base.contains("BUILD_CONST_KEY_MAP") && !patched.contains("BUILD_CONST_KEY_MAP"));
    assert!(environment.read_file("page.html").contains("pyc of ftplib"));
}

#[test]
fn every_instrument_detects_injected_overhead_and_pyperf_reads_the_timings() {
    let environment = TestEnvironment::new();
    let cost = "import keyword\nballast = [[] for _ in range(5000)] + [b'x' * 4_000_000]\n";
    environment.write_recipe("heavy", &[("Lib/colorsys.py", r"\z", cost)]);
    environment.write_file("my script.py", "import colorsys\nprint('ready')\n");
    let options = "--patch heavy --workload 'my script.py' --with imports,instructions,massif --out out --json";
    let measurement =
        run_measure(&environment, &format!("{options} --budget 'my*/massif peak=10%'"))
            .assert_exit_code(1)
            .parse_json();
    for (name, min_increase) in [
        ("RSS", 3e6),
        ("peak RSS, first start", 2e6),
        ("allocated at the end", 4e6),
        ("massif peak", 3.5e6),
        ("tracked objects", 4500.0),
        ("instructions", 1e6),
    ] {
        let (base, patched, significant) = get_metric_values(&measurement, name);
        assert!(patched - base > min_increase && significant, "{name}: {base} {patched}");
    }
    assert_eq!(measurement["over_budget"].as_array().unwrap().len(), 1);
    let imports = measurement["tables"][0]["rows"].as_array().unwrap();
    assert!(imports.iter().any(|row| row["name"] == "keyword" && row["values"][0].is_null()));
    let compare = "-m pyperf compare_to -v out/base.json out/patched.json";
    assert!(
        environment
            .run_shell(&format!("{} {compare}", get_tools_python()))
            .contains("my script/time")
    );
}

#[test]
fn a_difference_in_behaviour_comes_first_and_fails_the_run() {
    let environment = TestEnvironment::new();
    let run = |code: &str| {
        environment.write_file("w.toml", format!("code = '{code}'\nmeasure = 'bytecode'"));
        run_measure(&environment, "--workload w.toml")
    };
    let output = run("import ftplib; print(len(ftplib.FTP.__doc__))").assert_exit_code(1);
    assert!(
        output
            .stdout
            .starts_with("THE SIDES BEHAVE DIFFERENTLY: the output of w differs in line 1")
    );
    run("import ftplib; assert \"     \" in ftplib.FTP.set_pasv.__doc__")
        .assert_exit_code(1)
        .assert_output_contains("fails on the patched side only");
    run("1 / 0").assert_exit_code(5).assert_output_contains("ZeroDivisionError");
    run("import os, time; print(time.time(), os.__file__, object())").assert_exit_code(0);
}

#[test]
fn interpreter_path_length_does_not_affect_pyc_size() {
    let environment = TestEnvironment::new();
    let python = environment.build_python(OLD_RELEASE, "--no-patches");
    let root = python.parent().unwrap().display();
    let copy = "a-much-longer-name-".repeat(6);
    environment.run_shell(&format!(
        "mkdir {copy}; cd {root}; cp -r python pybuilddir.txt Lib Modules build '{}'",
        environment.get_path(&copy).display()
    ));
    let arguments =
        format!("measure --pythons {} {copy}/python --workload pyc:json --json", python.display());
    let (base, patched, significant) = get_metric_values(
        &environment.run_cpatch(&arguments).assert_exit_code(0).parse_json(),
        "pyc of json",
    );
    assert_eq!((patched, significant), (base, false));
}

#[test]
fn an_invalid_workload_is_rejected_before_any_build() {
    let environment = TestEnvironment::with_empty_store();
    for (file, text, expected_message) in [
        ("typo.toml", "mesure = ['time']", "unknown field `mesure`"),
        ("idle.toml", "code = '42'", "measures nothing"),
        ("lost.toml", "script = 'gone.py'\nmeasure = 'time'", "there is no script"),
        ("loose.py", "# /// script\r\n# dependencies = ['six>=1']\r\n# ///\r\n", "pin `six>=1`"),
    ] {
        environment.write_file(file, text);
        run_measure(&environment, &format!("--offline --workload {file}"))
            .assert_exit_code(2)
            .assert_output_contains(expected_message);
    }
    run_measure(&environment, "--offline --workload nosuch")
        .assert_exit_code(2)
        .assert_output_contains("import-asyncio");
    run_measure(&environment, "--offline --budget startup")
        .assert_exit_code(2)
        .assert_output_contains("startup/time=2%");
}

#[test]
#[ignore = "long"]
fn packages_and_pyperformance_come_from_the_index() {
    let environment = TestEnvironment::new();
    environment.write_file(
        "uses.py",
        "# /// script\n# dependencies = ['six==1.16.0']\n# ///\nimport six\n",
    );
    let measurement =
        run_measure(&environment, "--workload uses.py --workload pyperformance:pickle_list --json");
    let measurement = measurement.assert_exit_code(0).parse_json();
    assert!(
        get_metric_values(&measurement, "pickle_list").0 > 0.0
            && get_metric_values(&measurement, "allocated at the end").2
    );
}
