//! No userinfo or query of a URL is printed or stored.

use crate::fixture::{CommandOutput, Fixture};

/// Each part of each credential in these tests contains one of these words.
const SECRETS: [&str; 3] = ["alice", "hunter", "swordfish"];

#[track_caller]
fn assert_no_secrets(fixture: &Fixture, output: &CommandOutput) {
    for secret in SECRETS {
        assert!(!output.text.to_lowercase().contains(secret), "{}", output.text);
        let search = fixture.try_shell(&format!("grep -rli {secret} home"));
        assert_eq!(search.exit_code, 1, "{}", search.text);
    }
}

#[test]
fn a_failed_fetch_reveals_no_credentials() {
    let mut fixture = Fixture::new();
    let url = fixture.start_server();
    let host = url.split('/').nth(2).unwrap();
    // Like ssh, this prints the destination that git passes. It makes no connection.
    let ssh = "export GIT_SSH_VARIANT=ssh GIT_SSH_COMMAND='fail() { echo \"ssh: $*\" >&2; exit 255; }; fail'";
    for repo in [
        format!("https://alice:hunter2@{host}/missing.git"),
        format!("https://alice:hunter%2Fswordfish@{host}/missing.git"),
        format!("https://{host}/missing.git?private_token=hunter@swordfish"),
        "ssh://alice:hunter2@127.0.0.1/cpython.git".to_owned(),
        "ssh://alice:Hunter2/swordfish@127.0.0.1/cpython.git".to_owned(),
        "git+ssh://alice:hunter@swordfish@127.0.0.1/cpython.git".to_owned(),
        "alice:hunter/swordfish@127.0.0.1:cpython.git".to_owned(),
        "hunter2@127.0.0.1:cpython.git?key=swordfish".to_owned(),
    ] {
        for rev in ["main", &"1".repeat(40)] {
            let output = fixture.try_shell(&format!(
                "{ssh}; cpatch test --json --no-patches --rev {rev} --repo '{repo}'"
            ));
            assert_eq!(output.exit_code, 5, "{}", output.text);
            assert!(output.text.contains("cannot fetch from"), "{}", output.text);
            assert_no_secrets(&fixture, &output);
        }
    }
}

#[test]
fn a_successful_fetch_stores_no_credentials() {
    let mut fixture = Fixture::new();
    fixture.run_shell("git -C origin commit -q --allow-empty -m next");
    fixture.run_shell("git config --global core.logAllRefUpdates always");
    let url = fixture.start_server();
    let secret_url = url.replace("://", "://alice:hunter2@");
    let output = fixture
        .try_shell(&format!("cpatch patch edit --no-patches --rev main~1 --repo {secret_url}"));
    assert_eq!(output.exit_code, 0, "{}", output.text);
    assert_no_secrets(&fixture, &output);
    assert!(fixture.run_shell("find home -name edit.json -exec cat {} +").contains(&url));
}

#[test]
fn a_url_in_the_wrong_option_reveals_no_credentials() {
    let fixture = Fixture::new();
    let url = "https://alice:hunter/2@127.0.0.1/x";
    for options in [
        format!("--no-patches --rev '{url}.tgz'"),
        format!("--no-patches --rev '{url}?token=swordfish'"),
        format!("--rev main --patch '{url}.diff'"),
    ] {
        let output = fixture.try_shell(&format!("cpatch test --offline --repo origin {options}"));
        assert_eq!(output.exit_code, 2, "{}", output.text);
        assert_no_secrets(&fixture, &output);
    }
}

#[test]
fn a_failed_release_download_reveals_no_credentials() {
    let mut fixture = Fixture::new();
    let url = fixture.start_server();
    let mirror = url.replace("://", "://alice:hunter2@") + "?token=swordfish";
    let output = fixture.try_shell(&format!(
        "export CPATCH_RELEASES_URL='{mirror}'; cpatch test --no-patches --rev 3.9.2"
    ));
    assert!(output.text.contains(&format!("{url}/3.9.2/Python-3.9.2.tar.xz")), "{}", output.text);
    assert_no_secrets(&fixture, &output);
}
