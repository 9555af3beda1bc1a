//! Patch stacks: their status, editing, refreshing, and bisecting.

use crate::server::{Server, trust_server_certificate};
use crate::support::{NEW_RELEASE, OLD_RELEASE, TestEnvironment, compute_digest};

const SERIES: &str = "--patch patches/series";

/// Appends to the series a diff that replaces the line `old` of 3.9.2's `file` with `new`.
fn add_patch(environment: &TestEnvironment, name: &str, file: &str, old: &str, new: &str) {
    environment.write_recipe("scratch", &[(file, &format!("^{}$", regex::escape(old)), new)]);
    let diff = environment
        .run_cpatch(&format!("patch generate scratch --rev {OLD_RELEASE}"))
        .assert_exit_code(0)
        .stdout;
    environment.write_file(
        &format!("patches/{name}"),
        format!("From: test <test@example.com>\nSubject: About {name}\n\n{diff}"),
    );
    environment.run_shell(&format!("echo '{name}  # a remark' >> patches/series"));
}

/// On 3.13.5 the first applies at an offset, the second is upstream and the third conflicts.
fn create_stack() -> TestEnvironment {
    let environment = TestEnvironment::new();
    add_patch(
        &environment,
        "fits.diff",
        "Lib/colorsys.py",
        "def hsv_to_rgb(h, s, v):",
        "def hsv_to_rgb(h, s, v):  # ours",
    );
    add_patch(
        &environment,
        "upstream.diff",
        "Lib/colorsys.py",
        "# Some floating point constants",
        "# Some floating-point constants",
    );
    add_patch(
        &environment,
        "clash.diff",
        "Lib/colorsys.py",
        "    l = (minc+maxc)/2.0",
        "    l = (minc+maxc)*0.5",
    );
    environment
}

fn list_patch_states(environment: &TestEnvironment, release: &str) -> Vec<String> {
    let table = environment.run_cpatch(&format!("patch status --rev {release} {SERIES}")).stdout;
    table
        .lines()
        .skip(1)
        .take_while(|row| !row.is_empty())
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn status_reports_each_patch_on_each_revision() {
    let environment = create_stack();
    assert_eq!(
        list_patch_states(&environment, NEW_RELEASE),
        ["fits.diff offset", "upstream.diff upstream", "clash.diff CONFLICT"]
    );
    environment
        .run_cpatch(&format!("patch status --rev {OLD_RELEASE} --rev {NEW_RELEASE} {SERIES}"))
        .assert_exit_code(3)
        .assert_output_contains("clash.diff: Lib/colorsys.py:7");
    environment
        .run_cpatch(&format!("build --rev {NEW_RELEASE} {SERIES}"))
        .assert_exit_code(3)
        .assert_output_contains("l = (minc+maxc)/2.0")
        .assert_output_contains("sumc = (maxc+minc)");
}

#[test]
fn init_writes_a_configuration_that_applies_in_subdirectories() {
    let environment = create_stack();
    environment.run_cpatch(&format!("init --rev {OLD_RELEASE}")).assert_exit_code(0);
    environment.run_cpatch("init").assert_exit_code(2).assert_output_contains("exists already");
    assert!(environment.read_file(".github/workflows/cpatch.yml").contains("cpatch test"));
    let subdirectory_output = crate::support::CommandOutput::capture(
        environment.create_command("patch status").current_dir(environment.get_path("patches")),
    );
    subdirectory_output
        .assert_exit_code(0)
        .assert_output_contains("clash.diff")
        .assert_output_contains(OLD_RELEASE);
    environment.write_file("cpatch.toml", "patchs = []\n");
    environment
        .run_cpatch("patch status")
        .assert_exit_code(2)
        .assert_output_contains("cpatch.toml:1:1")
        .assert_output_contains("unknown field `patchs`");
}

#[test]
fn edits_are_saved_into_a_patch_or_as_a_new_one_and_never_lost() {
    let environment = create_stack();
    let open_checkout = || {
        environment
            .run_cpatch(&format!("patch edit --rev {OLD_RELEASE} {SERIES}"))
            .assert_exit_code(0)
    };
    let checkout = open_checkout().stdout.trim().to_owned();
    environment
        .run_cpatch("patch save patches/fits.diff")
        .assert_exit_code(2)
        .assert_output_contains("nothing to save");

    environment.run_shell(&format!("cd '{checkout}'; test -z \"$(git status --short)\"; sed -i 's/# ours/# amended/' Lib/colorsys.py"));
    open_checkout().assert_output_contains("unsaved edits");
    let other_files = environment.run_shell("cat patches/series patches/clash.diff");
    environment.run_cpatch("patch save patches/fits.diff").assert_exit_code(0);
    let amended = environment.read_file("patches/fits.diff");
    assert!(amended.starts_with("From: test <test@example.com>\nSubject: About fits.diff\n\n"));
    assert!(amended.contains("+def hsv_to_rgb(h, s, v):  # amended") && !amended.contains("ours"));
    assert_eq!(environment.run_shell("cat patches/series patches/clash.diff"), other_files);

    environment.run_shell(&format!("cd '{checkout}'; sed -i 's/maxc)\\*0.5/maxc)*.5/' Lib/colorsys.py; echo 'x = 1' > Lib/added.py"));
    environment
        .run_cpatch("patch save patches/fits.diff")
        .assert_exit_code(3)
        .assert_output_contains("overlap a patch above");
    environment.write_file("patches/unrelated.txt", "mine");
    environment
        .run_cpatch("patch save patches/unrelated.txt")
        .assert_exit_code(2)
        .assert_output_contains("choose a new name");
    environment.run_cpatch("patch save patches/new.diff -m 'Add a module'").assert_exit_code(0);
    assert!(environment.read_file("patches/new.diff").contains("Subject: Add a module\n"));
    assert_eq!(list_patch_states(&environment, OLD_RELEASE).last().unwrap(), "new.diff applies");
    assert_eq!(
        environment.build_tree(OLD_RELEASE, SERIES),
        environment.build_tree(&checkout, "--no-patches")
    );
}

#[test]
fn unsaved_edits_persist_after_cache_deletion() {
    let environment = TestEnvironment::with_empty_store();
    environment.unpack_release(OLD_RELEASE, "sources");
    let checkout = environment
        .run_cpatch("patch edit --rev sources --no-patches")
        .assert_exit_code(0)
        .stdout
        .trim()
        .to_owned();
    environment.run_shell(&format!("echo 'mine = 1' >> '{checkout}/Lib/colorsys.py'"));
    environment.run_cpatch("cache prune").assert_exit_code(0);
    environment.run_shell("rm -r cache");
    environment.run_cpatch("patch save mine.diff").assert_exit_code(0);
    assert!(environment.read_file("mine.diff").ends_with("+mine = 1\n"));
}

#[test]
fn refresh_stops_at_a_conflict_and_replaces_the_files_only_at_the_end() {
    let environment = create_stack();
    let before = compute_digest(&environment, "patches");
    let refresh = format!("patch refresh --rev {OLD_RELEASE} --onto {NEW_RELEASE} {SERIES}");
    environment
        .run_cpatch(&format!("{refresh} --dry-run"))
        .assert_exit_code(3)
        .assert_output_contains("CONFLICT   clash.diff: Lib/colorsys.py");
    let stopped =
        environment.run_cpatch(&format!("{refresh} --json")).assert_exit_code(3).parse_json();
    environment
        .run_cpatch(&refresh)
        .assert_exit_code(2)
        .assert_output_contains("a refresh is waiting");
    environment
        .run_cpatch("patch refresh --continue")
        .assert_exit_code(3)
        .assert_output_contains("still hold conflict markers");
    assert_eq!(compute_digest(&environment, "patches"), before);

    let checkout = stopped["checkout"].as_str().unwrap();
    environment.run_shell(&format!("cd '{checkout}'; git checkout -q Lib/colorsys.py; sed -i 's,l = sumc/2.0,l = sumc*0.5,' Lib/colorsys.py"));
    environment
        .run_cpatch("patch refresh --continue")
        .assert_exit_code(0)
        .assert_output_contains("resolved   clash.diff")
        .assert_output_contains("upstream   upstream.diff");
    assert_eq!(
        environment.read_file("patches/series"),
        "fits.diff  # a remark\nclash.diff  # a remark\n"
    );
    assert_eq!(
        list_patch_states(&environment, NEW_RELEASE),
        ["fits.diff applies", "clash.diff applies"]
    );
    let resolved = environment.read_file("patches/clash.diff");
    assert!(
        resolved.contains("Subject: About clash.diff") && resolved.contains("+    l = sumc*0.5")
    );
}

#[test]
fn refresh_can_abort_or_skip_a_patch() {
    let environment = create_stack();
    let before = compute_digest(&environment, "patches");
    let refresh = format!("patch refresh --rev {OLD_RELEASE} --onto {NEW_RELEASE} {SERIES}");
    environment.run_cpatch(&refresh).assert_exit_code(3);
    environment.run_cpatch("patch refresh --abort").assert_exit_code(0);
    assert_eq!(compute_digest(&environment, "patches"), before);
    environment.run_cpatch(&refresh).assert_exit_code(3);
    environment
        .run_cpatch("patch refresh --skip")
        .assert_exit_code(0)
        .assert_output_contains("left out   clash.diff");
    assert_eq!(list_patch_states(&environment, NEW_RELEASE), ["fits.diff applies"]);
}

#[test]
fn bisect_and_test_identify_the_faulty_patch() {
    let environment = create_stack();
    add_patch(
        &environment,
        "bad.diff",
        "Lib/colorsys.py",
        "def rgb_to_yiq(r, g, b):",
        "def rgb_to_yiq(b, g, r):",
    );
    add_patch(
        &environment,
        "last.diff",
        "Lib/colorsys.py",
        "def _v(m1, m2, hue):",
        "def _v(m1, m2, hue):  # last",
    );
    let find_culprit = |predicate_options: &str| {
        environment
            .run_cpatch(&format!("bisect --rev {OLD_RELEASE} {SERIES} --json {predicate_options}"))
            .assert_exit_code(0)
            .parse_json()["culprit"]
            .clone()
    };
    assert_eq!(find_culprit("--test test_colorsys"), "bad.diff");
    assert_eq!(
        find_culprit(
            r#"--run '! python -c "import colorsys, inspect; print(inspect.getsource(colorsys))" | grep -F "*0.5"'"#
        ),
        "clash.diff"
    );
    // This command detects the fault on only every second run that has it.
    let flaky = r#"--run 'grep -q "(b, g, r)" "${CPATCH_PYTHON%/*}/Lib/colorsys.py" || exit 0; echo >> count; test $(($(wc -l < count) % 2)) = 1'"#;
    assert_eq!(find_culprit(flaky), "bad.diff");
    environment
        .run_cpatch(&format!("bisect --rev {OLD_RELEASE} {SERIES} --test test_keyword"))
        .assert_exit_code(5)
        .assert_output_contains("nothing to find");

    let run = environment
        .run_cpatch(&format!(
            "test --rev {OLD_RELEASE} --profile debug {SERIES} --json test_colorsys -m test_yiq_values"
        ))
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(run["findings"][0]["culprit"], "bad.diff");
}

#[test]
fn bisect_skips_unbuildable_commits_and_resumes_after_a_kill() {
    let environment = trust_server_certificate(TestEnvironment::new());
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.unpack_release(OLD_RELEASE, "clone");
    environment.run_shell(
        "cd clone; git init -qb main; git config core.compression 0; git config gc.auto 0
         git config uploadpack.allowFilter true; git config pack.window 0; git add -Af; git commit -qm start; git tag start
         step() { echo \"$3\" >> $2; git commit -qam $1; git tag $1; }
         step one Lib/colorsys.py '# One.'; step broken Objects/boolobject.c 'not C'
         git checkout -q start -- Objects; step fault Lib/colorsys.py 'del rgb_to_yiq'; step four Lib/colorsys.py '# Four.'
         step mended Lib/colorsys.py 'rgb_to_yiq = lambda r, g, b: (0.3*r + 0.59*g + 0.11*b, 0, 0)'; step six Lib/colorsys.py '# Six.'",
    );
    let get_commit_id = |tag: &str| environment.run_shell(&format!("git -C clone rev-parse {tag}"));
    let server = Server::start_git(&environment, ".");
    let url = format!("https://127.0.0.1:{}/clone/.git", server.port);
    let ambiguous_result = environment
        .run_cpatch(&format!(
            "bisect --repo {url} --good start --bad four --test test_colorsys --json"
        ))
        .assert_exit_code(5)
        .parse_json();
    assert_eq!(
        ambiguous_result["candidates"],
        serde_json::json!([get_commit_id("broken"), get_commit_id("fault")])
    );
    assert!(ambiguous_result["culprit"].is_null());

    // From failing to passing, with cpatch killed during the first step after both endpoints.
    let command = "grep -q Six ${CPATCH_PYTHON%/*}/Lib/colorsys.py || ! grep -q Four ${CPATCH_PYTHON%/*}/Lib/colorsys.py || test -e again || { touch again; sleep 9999; }
                   python -c 'import colorsys; colorsys.rgb_to_yiq'";
    let arguments = format!(
        "bisect --repo clone --good fault --bad six --json --run {}",
        shlex::try_quote(command).unwrap()
    );
    let mut first = environment.create_command(&arguments).spawn().unwrap();
    crate::support::wait_until("the step between the ends", || {
        environment.get_path("again").exists()
    });
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(
        environment
            .run_cpatch(&arguments)
            .assert_exit_code(0)
            .assert_output_contains("resuming")
            .parse_json()["culprit"],
        get_commit_id("mended")
    );
    environment
        .run_cpatch("bisect --repo clone --good six --bad one --test test_colorsys")
        .assert_exit_code(2)
        .assert_output_contains("must be the older");
}

#[test]
fn bisect_finds_a_library_patch_without_rebuilds_and_a_c_patch_with_them() {
    let environment = TestEnvironment::new();
    environment.write_recipe("harmless", &[("Lib/colorsys.py", r"\z", "# More.\n")]);
    // A change to setup.py forces a clean build; ccache keeps it short.
    environment.write_recipe("long", &[("setup.py", r"\z", "# More.\n")]);
    environment.write_recipe("python", &[("Lib/colorsys.py", r"\z", "del rgb_to_yiq\n")]);
    let bisect = |last: &str, test: &str| {
        let stack = format!("--patch harmless --patch long --patch {last} --patch harmless");
        environment
            .run_cpatch(&format!("bisect --rev {OLD_RELEASE} {stack} --test {test}"))
            .assert_exit_code(0)
    };
    let output = bisect("python", "test_colorsys")
        .assert_output_contains("compiled files in place")
        .assert_output_contains("culprit: python");
    assert!(!output.stderr.contains("did not settle"));
    let faulty_c =
        ("Modules/mathmodule.c", r"PyFloat_FromDouble\(Py_MATH_TAU\)", "PyFloat_FromDouble(6.0)");
    environment.write_recipe("c", &[faulty_c]);
    bisect("c", "test_math -m testConstants")
        .assert_output_contains("did not settle")
        .assert_output_contains("culprit: c");
}
