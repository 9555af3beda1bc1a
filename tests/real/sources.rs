//! Every kind of `--rev`. Generating a diff shows which tree was found, without a build.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::server::{Server, trust_server_certificate};
use crate::support::{MIDDLE_RELEASE, OLD_RELEASE, TestEnvironment, compute_digest};

const GENERATE: &str = "patch generate docstring-dedent";

fn generate_diff(release: &str) -> String {
    TestEnvironment::new()
        .run_cpatch(&format!("{GENERATE} --rev {release}"))
        .assert_exit_code(0)
        .stdout
}

#[test]
fn commits_are_fetched_from_a_server_or_a_clone_without_modifying_it() {
    let old = generate_diff(OLD_RELEASE);
    let middle = generate_diff(MIDDLE_RELEASE);
    let environment = trust_server_certificate(TestEnvironment::with_empty_store());
    environment.unpack_release(OLD_RELEASE, "old");
    environment.unpack_release(MIDDLE_RELEASE, "middle");
    let first = environment.run_shell(
        "git init -q --bare -b main served/cpython.git; export GIT_DIR=$PWD/served/cpython.git
         git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true
         git config core.compression 1; git config pack.window 0; git config gc.auto 0
         commit() { git -C $1 --work-tree=. add -Af; git -C $1 --work-tree=. commit -qm $1; }
         commit old; git tag -am old v3.9.2; commit middle; git repack -adq; git rev-parse main~1",
    );
    let server = Server::start_git(&environment, "served");
    let url = format!("https://user:secret@127.0.0.1:{}/cpython.git", server.port);
    let generate_from = |repo: &str, rev: &str| {
        environment.run_cpatch(&format!("{GENERATE} --repo {repo} --rev {rev}"))
    };

    let last = environment.run_shell("git -C served/cpython.git rev-parse main");
    assert_eq!(generate_from(&url, &last).assert_exit_code(0).stdout, middle);
    let objects = environment.get_store_path().join("objects");
    assert_eq!(
        environment
            .run_shell(&format!("git --git-dir '{}' rev-list --count --all", objects.display())),
        "1",
        "no history came along"
    );
    assert_eq!(generate_from(&url, "main").assert_exit_code(0).stdout, middle);

    // The store lacks the old files, and so does this clone.
    environment.run_shell(&format!(
        "GIT_SSL_CAINFO=cert.pem git clone -q --no-checkout --filter=blob:none {url} blobless"
    ));
    environment.run_shell("git clone -q --bare --depth 1 file://$PWD/served/cpython.git shallow");
    let before =
        [compute_digest(&environment, "blobless"), compute_digest(&environment, "shallow")];
    assert_eq!(generate_from("blobless", "HEAD~1").assert_exit_code(0).stdout, old);
    assert_eq!(generate_from("shallow", "main").assert_exit_code(0).stdout, middle);
    assert_eq!(
        [compute_digest(&environment, "blobless"), compute_digest(&environment, "shallow")],
        before
    );

    for rev in ["v3.9.2", &first[..9], "main~1"] {
        assert_eq!(generate_from(&url, rev).assert_exit_code(0).stdout, old, "{rev}");
    }
    for rev in ["nosuch", "abcdef12", &"1".repeat(40)] {
        assert!(
            !generate_from(&url, rev)
                .assert_exit_code(2)
                .assert_output_contains("unknown revision")
                .stderr
                .contains("secret")
        );
    }
    drop(server);
    assert_eq!(generate_from(&url, "main --offline").assert_exit_code(0).stdout, middle);
    assert!(
        !generate_from(&url, "main")
            .assert_exit_code(5)
            .assert_output_contains("cannot fetch")
            .stderr
            .contains("secret")
    );
    assert_eq!(environment.run_shell("grep -rl --include=config --include='*.json' --include='*HEAD' secret@ cache state || true"), "");
}

#[test]
fn archives_directories_and_clones_resolve_to_the_release_tree() {
    let environment = TestEnvironment::with_empty_store();
    environment.unpack_release(OLD_RELEASE, "a checkout");
    environment.run_shell(
        "tar -cf - 'a checkout' | gzip -1 > whole.tgz; head -c 5000000 whole.tgz > cut.tgz",
    );
    environment.run_shell("cd 'a checkout'; git init -q; git -c core.compression=0 add -Af; git -c gc.auto=0 commit -qm all; touch Python/ceval.o Makefile");
    let settings = "[core]\nautocrlf = true\nfileMode = false\n[diff]\nnoprefix = true\ncontext = 0\n[color]\nui = always\n";
    let home = environment.write_file("home/.gitconfig", settings).with_file_name("");
    let environment = environment.env("HOME", home);
    let before = compute_digest(&environment, "a checkout");
    for rev in ["HEAD --repo 'a checkout'", "whole.tgz", "'a checkout'"] {
        assert_eq!(
            environment
                .run_cpatch(&format!("{GENERATE} --offline --rev {rev}"))
                .assert_exit_code(0)
                .stdout,
            generate_diff(OLD_RELEASE),
            "{rev}"
        );
    }
    assert_eq!(compute_digest(&environment, "a checkout"), before);
    environment
        .run_cpatch(&format!("{GENERATE} --rev cut.tgz"))
        .assert_exit_code(2)
        .assert_output_contains("Download it again");
}

#[test]
fn a_download_with_the_wrong_checksum_is_rejected() {
    let environment = TestEnvironment::with_empty_store();
    environment.write_file("mirror/3.9.2/Python-3.9.2.tar.xz", "not the release");
    let server = Server::start(&environment, &["mirror"]);
    let environment = environment
        .env("CPATCH_RELEASES_URL", format!("http://127.0.0.1:{}", server.port))
        .env("NO_PROXY", "127.0.0.1");
    environment
        .run_cpatch("build --rev 3.9.2")
        .assert_exit_code(2)
        .assert_output_contains("wrong checksum");
    environment
        .run_cpatch("build --rev 3.11.2")
        .assert_exit_code(5)
        .assert_output_contains("404")
        .assert_output_contains("give the archive as --rev");
    environment
        .run_cpatch("build --rev 3.9.2 --offline")
        .assert_exit_code(5)
        .assert_output_contains("not in the store");
}

#[test]
fn a_truncated_download_is_not_stored() {
    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", mirror.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = mirror.accept().unwrap();
        BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\nthe start").unwrap();
    });
    let environment = TestEnvironment::with_empty_store()
        .env("CPATCH_RELEASES_URL", url)
        .env("NO_PROXY", "127.0.0.1");
    environment
        .run_cpatch("build --rev 3.9.2")
        .assert_exit_code(5)
        .assert_output_contains("cannot download")
        .assert_output_contains("Try again");
    environment
        .run_cpatch("build --rev 3.9.2 --offline")
        .assert_exit_code(5)
        .assert_output_contains("not in the store");
}

#[test]
fn invalid_sources_are_rejected() {
    let environment = TestEnvironment::with_empty_store();
    environment.write_file("other/main.c", "int main;");
    environment.run_shell(
        "tar -czf other.tar.gz other; tar -cPf escape.tar --transform 's,^,../,' other/main.c 2>&1",
    );
    environment
        .run_cpatch("build --rev other")
        .assert_exit_code(2)
        .assert_output_contains("not a CPython source tree");
    environment
        .run_cpatch("build --rev other.tar.gz")
        .assert_exit_code(2)
        .assert_output_contains("not a CPython source tree");
    environment
        .run_cpatch("build --rev escape.tar")
        .assert_exit_code(2)
        .assert_output_contains("outside");
    environment
        .run_cpatch("build --rev ./missing.tgz")
        .assert_exit_code(2)
        .assert_output_contains("no such file");
    environment
        .run_cpatch("build --rev=--upload-pack=x --repo other")
        .assert_exit_code(2)
        .assert_output_contains("unknown revision");
    environment
        .run_cpatch("build --rev 3.9.3 --offline")
        .assert_exit_code(2)
        .assert_output_contains("3.9.2");
}

#[test]
fn a_fault_that_needs_a_c_patch_and_a_library_patch_names_both() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    let constant = r"PyFloat_FromDouble\(Py_MATH_TAU\)";
    environment.write_recipe("c", &[("Modules/mathmodule.c", constant, "PyFloat_FromDouble(6.0)")]);
    environment.write_recipe("harmless", &[("Lib/keyword.py", r"\z", "# More.\n")]);
    let fault = "import math\nif math.tau == 6.0:\n    del rgb_to_yiq\n";
    environment.write_recipe("library", &[("Lib/colorsys.py", r"\z", fault)]);

    let stack =
        format!("--rev {OLD_RELEASE} --profile debug --patch c --patch harmless --patch library");
    let bisect = format!("bisect {stack} --test test_colorsys -m test_yiq_values");
    environment
        .run_cpatch(&bisect)
        .assert_exit_code(0)
        .assert_output_contains("culprit: library, only together with c");
    let result =
        environment.run_cpatch(&format!("{bisect} --json")).assert_exit_code(0).parse_json();
    assert_eq!(result["culprit"], "library");
    assert_eq!(result["culprits"], serde_json::json!(["c", "library"]));
    environment
        .run_cpatch(&format!("test {stack} test_colorsys -m test_yiq_values"))
        .assert_exit_code(1)
        .assert_output_contains("caused by: c + library");
}

#[test]
fn a_commit_is_found_from_a_maintenance_tag_to_a_pull_request() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.unpack_release(OLD_RELEASE, "clone");
    environment.run_shell(
        "cd clone; git init -qb main; git config core.compression 0; git config gc.auto 0
         git add -Af; git commit -qm start
         commit() { echo \"# $1\" >> Lib/colorsys.py; git commit -qam $1; git tag $1; }
         git checkout -qb maintenance; commit release; git checkout -q main; commit unrelated
         git checkout -q --detach; commit faulty; commit followup
         git update-ref refs/pull/1/head HEAD",
    );
    let bisect = |command: &str| {
        let range = "--repo clone --good release --bad pull/1/head";
        environment.run_cpatch(&format!(
            "bisect {range} --json --run '{command} ${{CPATCH_PYTHON%/*}}/Lib/colorsys.py'"
        ))
    };
    let expected = environment.run_shell("git -C clone rev-parse faulty");
    assert_eq!(bisect("! grep -q faulty").assert_exit_code(0).parse_json()["culprit"], expected);
    // This result changed on the maintenance branch, so no commit of the range is at fault.
    bisect("grep -q release")
        .assert_exit_code(5)
        .assert_output_contains("the merge base of release and pull/1/head already has");
}
