use cpatch::patch::diff::load_patches;

use super::fixture::{BASE_FILES, EDIT_DIFF, Fixture, assert_bad_input, format_mail};

#[track_caller]
fn assert_patch_rejected(text: impl AsRef<[u8]>, expected: &str) {
    let fixture = Fixture::new();
    assert_bad_input(
        fixture.apply_text(fixture.create_tree(&[BASE_FILES[0], ("link@", "Lib")]), text),
        expected,
    );
}

fn format_file_creation(name: &str) -> String {
    format!("--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+x\n")
}

fn format_symlink_creation(name: &str, target: &str) -> String {
    format!(
        "diff --git a/{name} b/{name}\nnew file mode 120000\n--- /dev/null\n+++ b/{name}\n\
         @@ -0,0 +1 @@\n+{target}\n\\ No newline at end of file\n"
    )
}

#[test]
fn malformed_hunks_are_rejected_with_file_and_line() {
    assert_patch_rejected(
        EDIT_DIFF.replace(" c\n", ""),
        "fix.patch:7: the hunk from line 3 is cut short",
    );
    assert_patch_rejected(format!("{EDIT_DIFF}+d\n"), "fix.patch:8: this line belongs to no hunk");
    assert_patch_rejected(
        format!("{EDIT_DIFF}\n@@ -9 +9 @@\n-p\n+q\n"),
        "fix.patch:9: this hunk has no file header",
    );
    assert_patch_rejected(EDIT_DIFF.replace("-1,3", "-1,x"), "fix.patch:3: malformed hunk header");
    assert_patch_rejected(
        EDIT_DIFF.replace("-1,3", "-1,1"),
        "fix.patch:5: the hunk has more lines",
    );
    assert_patch_rejected(
        format_file_creation("b/y").trim_end(),
        "fix.patch:4: the patch ends within an added line",
    );
    assert_patch_rejected(
        format!("{EDIT_DIFF}diff --git a/y b/y\nindex 1234567..89abcde\n"),
        "fix.patch:8: the header is followed by no hunk",
    );
    assert_patch_rejected(
        format_mail("One", EDIT_DIFF) + &format_mail("Two", "--- a/y\n+++ b/y\n"),
        "fix.patch:25: expected a hunk",
    );
}

#[test]
fn changes_in_unsupported_formats_are_never_skipped() {
    for (unsupported_diff, cause) in [
        ("*** a/y\n--- b/y\n***************\n*** 1 ****\n! p\n", "context diffs"),
        ("diff --cc y\n", "combined diffs"),
        ("1c1\n< p\n---\n> q\n", "diffs without context"),
        ("Binary files a/y and b/y differ\n", "--binary"),
        (
            "diff --git a/y b/y\nindex 1234567..89abcde\nBinary files a/y and b/y differ\n",
            "--binary",
        ),
        ("Only in new/Lib: y.py\n", "diff -N"),
        ("  --- a/y\n  +++ b/y\n  @@ -1 +1 @@\n  -p\n  +q\n", "indented"),
        ("Content-Transfer-Encoding: quoted-printable\n", "encoded"),
        ("diff --git a/y b/y\nindex 1234567..89abcde 160000\n", "mode 160000"),
    ] {
        assert_patch_rejected(format!("{unsupported_diff}{EDIT_DIFF}"), cause);
        assert_patch_rejected(format!("{EDIT_DIFF}{unsupported_diff}"), "fix.patch:");
    }
    assert_patch_rejected(b"\xff\xfe-\0", "UTF-16");
}

#[test]
fn a_patch_that_changes_nothing_is_rejected() {
    assert_patch_rejected("", "fix.patch:1: no diff found");
    assert_patch_rejected(
        format_mail("One", EDIT_DIFF) + &format_mail("Two", ""),
        "fix.patch:17: no diff found",
    );
    assert_patch_rejected(EDIT_DIFF.replace("+B", "+b"), "fix.patch:3: the hunk changes nothing");
    assert_patch_rejected(
        format!("{EDIT_DIFF}{}", EDIT_DIFF.replace("-b\n+B", "-B\n+b")),
        "fix.patch changes nothing",
    );
}

#[test]
fn paths_outside_the_tree_are_rejected() {
    assert_patch_rejected(format_file_creation("b/../y"), "`b/../y` reaches outside");
    assert_patch_rejected(format_file_creation("/Lib/y"), "`/Lib/y` reaches outside");
    assert_patch_rejected(format_file_creation("\"b/\\056\\056/y\""), "`b/../y` reaches outside");
    assert_patch_rejected(
        "diff --git a/link b/../y\nrename from link\nrename to ../y\n",
        "`../y` reaches outside",
    );
    assert_patch_rejected(format_file_creation("b/.git/config"), "is inside .git");
    assert_patch_rejected(
        format_file_creation("b/link/y"),
        "link/y is reached through the symbolic link link",
    );
    assert_patch_rejected(
        format_file_creation("b/new/y") + &format_symlink_creation("new", "Lib"),
        "through the symbolic link new",
    );
    assert_patch_rejected(EDIT_DIFF.replace("Lib/x.py", "link"), "link is a symbolic link");
    for target in ["/elsewhere", "../..", "../link/../.."] {
        assert_patch_rejected(
            format_symlink_creation("Lib/out", target),
            "the symbolic link Lib/out reaches outside",
        );
    }
    Fixture::new().assert_applies(
        BASE_FILES,
        format_symlink_creation("Lib/in", "../Lib"),
        &[BASE_FILES[0], ("Lib/in@", "../Lib")],
    );
}

#[test]
fn ambiguous_paths_are_rejected() {
    assert_patch_rejected(
        format_file_creation("new/y"),
        "cannot tell whether its paths need -p0 or -p1",
    );
    let fixture = Fixture::new();
    let tree = fixture.create_tree(&[BASE_FILES[0], ("Lib/y.py", BASE_FILES[0].1)]);
    assert_bad_input(
        fixture.apply_text(tree, EDIT_DIFF.replace("b/Lib/x", "b/Lib/y")),
        "both Lib/x.py and Lib/y.py exist",
    );
}

#[test]
fn an_invalid_series_is_rejected_with_its_line_number() {
    let fixture = Fixture::new();
    fixture.write_file("one.diff", EDIT_DIFF);
    for (series, expected) in [
        ("one.diff\ntwo.diff\n", "series:2: two.diff: cannot read it"),
        ("one.diff -F3\n", "series:1: `-F3` is neither"),
        ("one.diff\none.diff\n", "series:2: one.diff is listed twice"),
        ("#one.diff\n", "lists no patch"),
    ] {
        assert_bad_input(fixture.load_text("series", series), expected);
    }
}

#[test]
fn input_over_the_limits_is_rejected() {
    let fixture = Fixture::new();
    let oversized_file = fixture.write_file("huge.diff", "");
    std::fs::File::create(&oversized_file).unwrap().set_len(1 << 30).unwrap();
    assert_bad_input(load_patches(&oversized_file), "over the limit of 64 MiB");
    assert_patch_rejected(format_file_creation(&"b/".repeat(65)), "64 directories");
    assert_patch_rejected(EDIT_DIFF.repeat(10_001), "10000 files");
    assert_patch_rejected(
        "diff --git a/y b/y\nGIT binary patch\nliteral 999999999\n",
        "over the limit of 64 MiB",
    );
    let context = " x\n".repeat(5000);
    let text = format!("--- a/x\n+++ b/x\n@@ -1,10001 +1,10000 @@\n{context}-x\n{context}");
    let tree = fixture.create_tree(&[("x", format!("y\n{}", "x\n".repeat(100_000)))]);
    assert_bad_input(fixture.apply_text(tree, text), "so repetitive a file");
}
