//! Hunks whose context does not match exactly, compared with GNU patch.

use cpatch::patch::diff::{ApplyResult, apply_patch, find_max_fuzz};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fixture::{BASE_FILES, EDIT_DIFF, Fixture, PATCHED_FILES, format_lines};

const HEADER: &str = "--- a/x\n+++ b/x\n";

#[test]
fn a_conflict_names_the_fuzz_that_it_needs() {
    let text = format!("{HEADER}@@ -2,7 +2,7 @@\n a\n b\n c\n-d\n+D\n e\n f\n g\n");
    for (lines, expected) in [(".Abcdefg.", Some(1)), (".abcdeFg.", Some(2)), (".abCdefg.", None)] {
        let conflict = Fixture::new().expect_conflict(&[("x", &format_lines(lines))], &text);
        assert_eq!(conflict.required_fuzz, expected, "{lines}");
    }
}

#[test]
fn a_match_of_the_new_side_with_fuzz_is_not_upstream() {
    let fixture = Fixture::new();
    let text = format!("{HEADER}@@ -2,7 +2,7 @@\n a\n b\n c\n-d\n+D\n e\n f\n g\n");
    let mut patch = fixture.load_text("fix.patch", text).unwrap().remove(0);
    patch.max_fuzz = 2;
    let tree = fixture.create_tree(&[("x", format_lines(".AbcDefg."))]);
    let result = apply_patch(&fixture.objects, tree, &patch).unwrap();
    assert!(matches!(result, ApplyResult::Conflict(_)), "{result:?}");
}

#[test]
fn uneven_context_applies_inside_a_file() {
    let text = format!("{HEADER}@@ -2,5 +2,5 @@\n a\n b\n c\n-d\n+D\n e\n f\n g\n");
    let [base, patched] = [".abcdefg.", ".abcDefg."].map(format_lines);
    let notes = Fixture::new().assert_applies(&[("x", &base)], text, &[("x", &patched)]);
    assert_eq!(notes, ["x: hunk 1 has uneven context, and applied as with git apply"]);
}

#[test]
fn missing_trailing_context_applies_where_gnu_patch_would() {
    let text = format!("{HEADER}@@ -2,6 +2,7 @@\n a\n b\n c\n+d\n");
    let fixture = Fixture::new();
    let notes = fixture.assert_applies(
        &[("x", ".\na\nb\nc\n\ne\nf\ng\n")],
        &text,
        &[("x", ".\na\nb\nc\nd\n\ne\nf\ng\n")],
    );
    assert!(notes[0].starts_with("x: the patch ends within hunk 1"), "{notes:?}");
    fixture.expect_conflict(&[("x", &format_lines(".abcefgh"))], &text);
}

#[test]
fn one_name_may_be_outside_the_tree() {
    for old_name in ["../pristine/Lib/x.py", "/usr/src/Python/Lib/x.py"] {
        let text = EDIT_DIFF.replace("a/Lib/x.py", old_name).replace("b/Lib", "./Lib");
        Fixture::new().assert_applies(BASE_FILES, text, PATCHED_FILES);
    }
}

#[test]
fn a_conflict_names_the_prefix_of_a_larger_repository() {
    let text = EDIT_DIFF.replace("/Lib", "/vendor/cpython/Lib");
    let cause = Fixture::new().expect_conflict(BASE_FILES, &text).cause;
    assert!(cause.contains("Remove the prefix vendor/cpython/"), "{cause}");
}

/// Returns the file with a unique line for each of `tags`. `edited_tags` selects the lines that are
/// replaced, that are removed, and that an inserted line follows.
fn format_version(tags: &[u8], edited_tags: [u8; 3]) -> String {
    let format_line = |(index, tag): (usize, &u8)| match edited_tags.iter().position(|t| t == tag) {
        Some(0) => format!("replaced {index}\n"),
        Some(1) => String::new(),
        Some(_) => format!("line {index}\ninserted {index}\n"),
        None => format!("line {index}\n"),
    };
    tags.iter().enumerate().map(format_line).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_gnu_patch_applies_gives_the_same_file(tags in vec(0..24u8, 5..40), fuzz in 0..3usize) {
        let fixture = Fixture::new();
        let [old, new, target] =
            [[99; 3], [0, 1, 2], [3, 4, 5]].map(|edited_tags| format_version(&tags, edited_tags));
        prop_assume!(old != new);
        let create_tree = |content: &str| fixture.create_tree(&[("x", content)]);
        let diff = fixture.objects.format_diff(create_tree(&old), create_tree(&new)).unwrap();
        // Without its git header the diff cannot be applied by a three-way merge.
        let diff = &diff[memchr::memmem::find(&diff, b"--- a/x").unwrap()..];
        let file = fixture.write_file("x", &target);
        let gnu_patch = duct::cmd!("patch", "--forward", "--batch", format!("-F{fuzz}"), &file);
        let gnu_output = gnu_patch.stdin_bytes(diff).stdout_capture().unchecked().run().unwrap();

        let mut patch = fixture.load_text("fix.patch", diff).unwrap().remove(0);
        patch.max_fuzz = fuzz;
        let result = apply_patch(&fixture.objects, create_tree(&target), &patch).unwrap();
        if gnu_output.status.success() {
            let expected = create_tree(&std::fs::read_to_string(file).unwrap());
            prop_assert!(matches!(result, ApplyResult::Changed { tree, .. } if tree == expected), "{result:?}");
        } else if let ApplyResult::Changed { notes, .. } = result {
            let has_uneven_hunk = notes.iter().any(|note| note.to_string().contains("uneven"));
            prop_assert!(has_uneven_hunk, "fuzz {:?}: {notes:?}", find_max_fuzz(&notes));
        }
    }
}
