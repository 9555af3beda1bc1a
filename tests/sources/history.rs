//! Pull request refs, interrupted fetches, and the commits between `--good` and `--bad`.

use cpatch::source::Sources;
use cpatch::source::objects::Objects;
use cpatch::store::Store;

use crate::fixture::Fixture;

/// ```text
/// start - fork - main1 - merge - main2     main
///           |\- side1 ---/          \- pr1 - pr2   refs/pull/7/head
///            \- release                    maintenance
/// ```
fn create_history() -> Fixture {
    let fixture = Fixture::new();
    fixture.run_shell(
        "cd origin; commit() { echo $1 > Lib/$1.py; git add -A; git commit -qm $1; }
         commit fork; git checkout -qb maintenance; commit release; git tag -am release release
         git checkout -qb side main; commit side1
         git checkout -q main; commit main1; git merge -q --no-ff -m merge side; commit main2
         git checkout -q --detach; commit pr1; commit pr2; git update-ref refs/pull/7/head HEAD
         git update-ref refs/pull/8/head start; git checkout -q main",
    );
    fixture
}

fn list_subjects(fixture: &Fixture, good: &str, bad: &str) -> anyhow::Result<Vec<String>> {
    let store = Store::open_at(&fixture.get_path("home/store"), &fixture.get_path("home"))?;
    let objects = Objects::open(&store.get_cache_path("objects"))?;
    let origin = fixture.get_path("origin");
    let sources =
        Sources { store: &store, objects: &objects, repo: origin.to_str(), offline: true };
    let range = sources.list_commits(good, bad)?;
    if range.has_merge_base {
        assert_eq!(range.commits[1].0, fixture.run_shell("git -C origin rev-parse release~1"));
    }
    Ok(range.commits.into_iter().map(|(_, subject)| subject).collect())
}

#[test]
fn a_range_starts_from_the_merge_base() {
    let fixture = create_history();
    for good in ["release", "side"] {
        assert_eq!(
            list_subjects(&fixture, good, "main").unwrap(),
            ["(--good)", "(merge base)", "main1", "merge", "main2"]
        );
    }
    assert_eq!(list_subjects(&fixture, "main", "pull/7/head").unwrap(), ["(--good)", "pr1", "pr2"]);
    let error = list_subjects(&fixture, "main", "start").unwrap_err();
    assert!(error.to_string().contains("must be the older"), "{error}");
}

#[test]
fn a_pull_request_ref_is_fetched_without_listing_the_others() {
    let mut fixture = create_history();
    let url = fixture.start_server();
    for rev in ["pull/7/head", "refs/pull/7/head", "pull/7/head~1", "HEAD", "HEAD~1", "release"] {
        assert_eq!(
            fixture.import_tree(&format!("--repo {url} --rev {rev}")),
            fixture.get_tree(rev)
        );
    }
    for rev in ["main", "pull/7/head", "pull/9/head"] {
        let output = fixture.try_shell(&format!(
            "export GIT_TRACE_PACKET=$PWD/packets; cpatch patch edit --no-patches --repo {url} --rev {rev}"
        ));
        assert_eq!(output.exit_code, if rev == "pull/9/head" { 2 } else { 0 }, "{}", output.text);
    }
    let packets = fixture.run_shell("cat packets");
    assert!(packets.contains("refs/heads/maintenance") && !packets.contains("refs/pull/8/head"));

    // A force push moves the ref.
    fixture.run_shell("git -C origin update-ref refs/pull/7/head side");
    let tree = fixture.import_tree(&format!("--repo {url} --rev pull/7/head"));
    assert_eq!(tree, fixture.get_tree("side"));
}

#[test]
fn bisect_reaches_a_pull_request_on_a_server() {
    let mut fixture = create_history();
    let url = fixture.start_server();
    let output = fixture.try_shell(&format!(
        "cpatch bisect --repo {url} --good release --bad pull/7/head --run true"
    ));
    // The miniature tree cannot be built, which shows only after the range is known.
    assert!(output.text.contains("both ends of a search have to build"), "{}", output.text);
}

#[test]
fn locks_left_by_a_killed_git_do_not_block_a_fetch() {
    let mut fixture = create_history();
    let url = fixture.start_server();
    fixture.import_tree(&format!("--repo {url} --rev main~1"));
    fixture.run_shell(
        "git -C origin commit -q --allow-empty -m main3; cd home/store/v1
         touch objects/shallow.lock objects/refs/fetched/$(git -C ../../../origin rev-parse side).lock
         cd history-*; touch refs/heads/main.lock config.lock",
    );
    for rev in ["side", "main~1"] {
        assert_eq!(
            fixture.import_tree(&format!("--repo {url} --rev {rev}")),
            fixture.get_tree(rev)
        );
    }
}
