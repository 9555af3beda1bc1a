//! Seeded property tests of all parsers except the patch parser: no input causes a panic.
//! `PROPTEST_CASES=200000 cargo test --test parsers` is the longer fuzzing pass.

use cpatch::config::document::Document;
use cpatch::model::case_selection::Glob;
use cpatch::model::failure::Failure;
use cpatch::model::measurement::budget::Budget;
use cpatch::model::shard::Shard;
use cpatch::model::text::escape_control_characters;
use cpatch::model::version::{Version, VersionRange};
use cpatch::triage::import::ImportedResults;
use cpatch::triage::known::KnownList;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Generates a random concatenation of `fragments` and arbitrary characters.
fn generate_text(fragments: &'static [&'static str]) -> impl Strategy<Value = String> {
    let fragment = prop_oneof![8 => prop::sample::select(fragments).prop_map(str::to_owned), 1 => "(?s).{1,2}"];
    prop::collection::vec(fragment, 0..24).prop_map(|fragments| fragments.concat())
}

const SHORT_FRAGMENTS: &[&str] = &[
    "3",
    ".",
    "9",
    "rc",
    "a",
    "<",
    "=",
    ",",
    " ",
    "*",
    "[",
    "]",
    "!",
    "-",
    "/",
    "%",
    "::",
    "##",
    "\n",
    "99999999999",
];
const KNOWN_LIST_FRAGMENTS: &[&str] = &[
    "[[known]]\n",
    "test = 'a*'\n",
    "reason = 'r'\n",
    "reason = ''\n",
    "run = false\n",
    "signature = '('\n",
    "signature = 'é'\n",
    "known = [{",
    "}]",
    "\r\n",
    "\u{feff}",
];
const LOG_FRAGMENTS: &[&str] = &[
    "0:00:01 [1/2] test_os\n",
    "0:00:02 [2/2/1] test_os failed\n",
    "======================================================================\n",
    "----------------------------------------------------------------------\n",
    "FAIL: test_a (test.test_os.C)\n",
    "ERROR: setUpClass (",
    "Traceback (most recent call last):\n",
    "  File \"a.py\", line 1, in f\n",
    "Failed example:\n",
    "ValueError: é\n",
    "test test_os failed -- ",
    "Exception: errors while loading tests\n",
    "Fatal Python error: Aborted\n",
    "Warning -- x was modified\n",
    "== Tests result: FAILURE ==\n",
    "1 test failed:\n    test_os\n",
    "Result: SUCCESS\n",
    "<testsuites><testsuite><testcase name='a.b'>",
    "<failure>",
    "</testcase></testsuite></testsuites>",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn versions_and_ranges_round_trip(text in generate_text(SHORT_FRAGMENTS)) {
        if let Ok(version) = text.parse::<Version>() {
            prop_assert_eq!(version.to_string().parse(), Ok(version));
        }
        if let Ok(range) = VersionRange::try_from(text.clone()) {
            range.contains("3.9.2".parse().unwrap());
            prop_assert_eq!(range.to_string(), text);
        }
    }

    #[test]
    fn a_glob_matches_its_own_text_and_a_budget_requires_its_separators(text in generate_text(SHORT_FRAGMENTS)) {
        prop_assert!(text.parse::<Glob>().map_or(true, |glob| glob.matches(&text)));
        prop_assert!(text.parse::<Budget>().is_err() || ['/', '=', '%'].iter().all(|&separator| text.contains(separator)));
    }

    #[test]
    fn a_parsed_shard_index_is_in_range(text in generate_text(SHORT_FRAGMENTS)) {
        prop_assert!(text.parse::<Shard>().map_or(true, |shard| (1..=shard.count).contains(&shard.index)));
    }

    #[test]
    fn escaped_text_contains_no_workflow_command(text in generate_text(SHORT_FRAGMENTS)) {
        let escaped = escape_control_characters(&text);
        prop_assert!(!escaped.contains("##[") && !escaped.lines().any(|line| line.trim_start().starts_with("::")));
    }

    #[test]
    fn every_known_entry_that_is_accepted_has_a_reason(text in generate_text(KNOWN_LIST_FRAGMENTS)) {
        let entries = KnownList::parse_entries(&Document::new("known.toml", &text)).unwrap_or_default();
        prop_assert!(entries.iter().all(|entry| !entry.reason.is_empty()));
    }

    #[test]
    fn any_traceback_is_a_failure_and_a_log_without_a_result_line_is_incomplete(text in generate_text(LOG_FRAGMENTS)) {
        prop_assert!(!Failure::parse(&text, "").is_empty());
        prop_assert!(!cpatch::model::environment_change::parse_environment_changes(&text).is_empty());
        Failure::parse_regrtest_failures(&text);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), &text).unwrap();
        if let Ok(results) = ImportedResults::read_files(&[file.path().to_owned()]) {
            let has_end = ["Result: ", "Tests result", "</testsuites>"].iter().any(|end| text.contains(end));
            prop_assert!(has_end || !results.incomplete_reasons.is_empty());
        }
    }
}
