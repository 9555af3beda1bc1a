use super::fixture::{BASE_FILES, EDIT_DIFF, Fixture, PATCHED_FILES, format_lines};

/// Formats a patch to the file `x`. Each word of `hunk` is a line, with `=` for the space that
/// marks context.
fn format_patch(ranges: &str, hunk: &str) -> String {
    format!("--- a/x\n+++ b/x\n@@ {ranges} @@\n{}\n", hunk.replace(' ', "\n").replace('=', " "))
}

#[track_caller]
fn assert_applies(base_lines: &str, text: &str, expected_lines: &str) -> Vec<String> {
    Fixture::new().assert_applies(
        &[("x", &format_lines(base_lines))],
        text,
        &[("x", &format_lines(expected_lines))],
    )
}

#[track_caller]
fn assert_upstream(base_lines: &str, text: &str) {
    Fixture::new().assert_upstream(&[("x", &format_lines(base_lines))], text);
}

#[track_caller]
fn get_conflict_cause(base_lines: &str, text: &str) -> String {
    Fixture::new().expect_conflict(&[("x", &format_lines(base_lines))], text).cause
}

#[test]
fn an_offset_is_reported_with_the_number_of_matches() {
    let text = format_patch("-3,3 +3,3", "=a -b +B =c");
    assert_eq!(assert_applies("abc", &text, "aBc"), ["x: hunk 1 applied at line 1 (offset -2)"]);
    assert_eq!(
        assert_applies("abc.abc", &text, "abc.aBc"),
        ["x: hunk 1 applied at line 5 (offset +2), the nearest of 2 matches of its context"]
    );
}

#[test]
fn a_hunk_inherits_the_offset_of_the_previous_hunk() {
    let text = format_patch("-1,3 +1,3", "=a -b +B =c") + "@@ -8,3 +8,3 @@\n p\n-q\n+Q\n r\n";
    assert_applies("....abc.pqrpqr", &text, "....aBc.pqrpQr");
}

#[test]
fn a_hunk_with_asymmetric_context_matches_only_at_the_file_boundary() {
    assert_eq!(
        get_conflict_cause("ab.", &format_patch("-1,2 +1,3", "=a =b +c")),
        "hunk 1 does not fit"
    );
    assert_eq!(
        get_conflict_cause(".ab", &format_patch("-1,2 +1,3", "+c =a =b")),
        "hunk 1 does not fit"
    );
}

#[test]
fn an_insertion_without_context_is_reported_as_unchecked() {
    let text = format_patch("-1,0 +2", "+n");
    assert_eq!(
        assert_applies("ab", &text, "anb"),
        ["x: hunk 1 has no context, and went to line 2 unchecked"]
    );
    assert_upstream("anb", &text);
}

#[test]
fn an_addition_that_repeats_its_context_does_not_apply_twice() {
    let text = format_patch("-1,2 +1,5", "=a +b +n +a =b");
    assert_applies("ab", &text, "abnab");
    assert_upstream("abnab", &text);
    assert_upstream("..abnab", &text);
}

#[test]
fn a_deletion_that_repeats_its_context_is_not_classified_as_upstream() {
    let text = format_patch("-1,5 +1,2", "=a -b -n -a =b");
    assert_applies("abnab", &text, "ab");
    assert_applies("..abnab", &text, "..ab");
    let ambiguous_cause = get_conflict_cause("abnab", &text.replace("-1,5 +1,2", "-4,5 +4,2"));
    assert_eq!(ambiguous_cause, "hunk 1 fits here, but its result stands nearer, at line 4");
    assert_upstream("..ab", &text);
}

#[test]
fn a_deletion_is_not_upstream_if_only_its_context_matches_elsewhere() {
    assert_eq!(
        get_conflict_cause("aXc..ac", &format_patch("-1,3 +1,2", "=a -b =c")),
        "hunk 1 does not fit"
    );
    assert_eq!(get_conflict_cause("aXc", &format_patch("-2 +1,0", "-b")), "hunk 1 does not fit");
}

#[test]
fn an_edit_is_not_upstream_if_only_similar_code_matches_its_new_side() {
    assert_eq!(
        get_conflict_cause("abX..aBc", &format_patch("-1,3 +1,3", "=a -b +B =c")),
        "hunk 1 does not fit"
    );
}

#[test]
fn an_already_applied_edit_is_not_applied_to_similar_code() {
    let text = format_patch("-1,3 +1,3", "=a -b +B =c");
    assert_upstream("aBc..abc", &text);
    assert_eq!(
        get_conflict_cause(".aBc..abc", &text),
        "hunk 1 fits here, but its result stands nearer, at line 2"
    );
}

#[test]
fn a_partially_applied_patch_is_not_upstream() {
    let text = format_patch("-1,3 +1,3", "=a -b +B =c") + "@@ -5,3 +5,3 @@\n p\n-q\n+Q\n r\n";
    assert_eq!(get_conflict_cause("aBc.pqr", &text), "hunk 1 is there already, but others are not");
    let two_files = format!("{EDIT_DIFF}{}", format_patch("-1 +1", "-o +n"));
    let notes = Fixture::new().assert_applies(
        &[PATCHED_FILES[0], ("x", "o\n")],
        two_files,
        &[PATCHED_FILES[0], ("x", "n\n")],
    );
    assert_eq!(notes, ["Lib/x.py: this part of the patch was there already"]);
}

#[test]
fn files_are_neither_overwritten_nor_deleted_with_other_content() {
    let fixture = Fixture::new();
    let creation_patch = "--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+a\n";
    assert_eq!(
        get_conflict_cause("b", creation_patch),
        "the patch creates this file, but a different one exists"
    );
    assert!(
        fixture
            .expect_conflict(&[("x/y", "")], creation_patch)
            .cause
            .contains("a file and a directory")
    );
    let deletion_patch = "--- a/Doc/x\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n";
    assert!(
        fixture
            .expect_conflict(&[("Doc/x", "a\nb\n")], deletion_patch)
            .cause
            .contains("holds more")
    );
    assert!(
        fixture.expect_conflict(BASE_FILES, deletion_patch).cause.contains("nor its directory")
    );
    fixture.assert_upstream(&[("Doc/y", "")], deletion_patch);
}

#[test]
fn changed_context_merges_only_if_the_base_blob_is_available() {
    let author_fixture = Fixture::new();
    let fixture = Fixture::new();
    let [base, patched, moved, merged] =
        ["abcdefg", "abcDefg", "AbcdefG", "AbcDefG"].map(format_lines);
    let diff = author_fixture.objects.format_diff(
        author_fixture.create_tree(&[("x", &base)]),
        author_fixture.create_tree(&[("x", &patched)]),
    );
    let diff = String::from_utf8(diff.unwrap()).unwrap();
    assert_eq!(fixture.expect_conflict(&[("x", &moved)], &diff).line, 1);
    fixture.create_tree(&[("x", &base)]);
    assert_eq!(
        fixture.assert_applies(&[("x", &moved)], &diff, &[("x", &merged)]),
        ["x: applied by three-way merge"]
    );
    fixture.assert_upstream(&[("x", &merged)], &diff);
    assert_eq!(fixture.expect_conflict(&[("x", &format_lines("abcXefg"))], &diff).line, 4);
}

#[test]
fn a_conflict_shows_the_hunk_next_to_the_most_similar_lines() {
    let conflict =
        Fixture::new().expect_conflict(&[("Lib/x.py", ".\n.\na\n\tb\nc\n")], EDIT_DIFF).to_string();
    let rows: Vec<_> =
        conflict.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "Lib/x.py:4: hunk 1 does not fit",
        "the hunk line the file",
        "a | 3 a",
        "-b ! 4 \\tb",
        "+B",
        "c | 5 c",
    ];
    assert_eq!(rows, expected);
}
