//! `patch status` and `patch refresh` on stacks as packagers keep them.

use serde_json::{Value, json};

use super::workspace::Workspace;

/// Formats one line for each character of `characters`.
fn format_lines(characters: &str) -> String {
    characters.chars().map(|character| format!("{character}\n")).collect()
}

/// A workspace with the source trees `old` and `new`, whose `Lib/x.py` have these lines.
fn create_workspace(old_lines: &str, new_lines: &str) -> Workspace {
    let workspace = Workspace::new();
    for (tree, lines) in [("old", old_lines), ("new", new_lines)] {
        workspace.write_file(format!("{tree}/configure"), "");
        workspace
            .write_file(format!("{tree}/Include/patchlevel.h"), "#define PY_VERSION \"3.13.5\"\n");
        workspace.write_file(format!("{tree}/Lib/x.py"), format_lines(lines));
    }
    workspace
}

/// Formats a hunk that starts at line `start`. Each word of `words` is a line, with `=` for the
/// space that marks context.
fn format_hunk(start: usize, words: &str) -> String {
    let count_without = |sign| words.split(' ').filter(|word| !word.starts_with(sign)).count();
    let body = words.replace(' ', "\n").replace('=', " ");
    format!("@@ -{start},{} +{start},{} @@\n{body}\n", count_without('+'), count_without('-'))
}

fn format_diff(start: usize, words: &str) -> String {
    format!("--- a/Lib/x.py\n+++ b/Lib/x.py\n{}", format_hunk(start, words))
}

fn format_message(diff: &str) -> String {
    format!("From 12ab Mon Sep 17 00:00:00 2001\nSubject: Step\n\n---\n{diff}-- \n2.47.3\n\n")
}

const NEWS_DIFF: &str =
    "--- /dev/null\n+++ b/Misc/NEWS.d/next/Library/2026.rst\n@@ -0,0 +1 @@\n+Fix x.\n";

/// Returns the rows of the status table, with single spaces.
#[track_caller]
fn list_rows(workspace: &Workspace, options: &str, expected_code: i32) -> Vec<String> {
    let table = workspace.run_cpatch(&format!("patch status {options}"), expected_code);
    let rows = table.lines().skip(1).take_while(|row| !row.is_empty());
    rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
}

#[track_caller]
fn get_statuses(workspace: &Workspace, options: &str, expected_code: i32) -> Value {
    let output = workspace.run_cpatch(&format!("patch status --json {options}"), expected_code);
    serde_json::from_str::<Value>(&output).unwrap()["revisions"][0]["patches"].take()
}

#[test]
fn a_directory_is_a_stack_in_name_order() {
    let workspace = create_workspace("abc", "aBc");
    workspace.write_file("patches/02-second.diff", format_diff(1, "=a -B +C =c"));
    workspace.write_file("patches/01-first.patch", format_diff(1, "=a -b +B =c"));
    for name in ["01-first.patch.orig", "01-first.patch~", ".#x.patch", "README", "off.patch.off"] {
        workspace.write_file(format!("patches/{name}"), format_diff(1, "=a -z +Z =c"));
    }
    let expected = ["01-first.patch applies", "02-second.diff applies"];
    assert_eq!(list_rows(&workspace, "--rev old --patch patches", 0), expected);
    workspace.run_cpatch("init --rev old", 0);
    assert_eq!(list_rows(&workspace, "", 0), expected);

    let report = workspace.run_cpatch("patch refresh --onto new", 0);
    assert_eq!(list_rows(&workspace, "--rev new", 0), [expected[1]]);
    let backup_directory = report.lines().find_map(|line| line.split_once(" are in ")).unwrap().1;
    let backup = workspace.read_file(format!("{backup_directory}/000-01-first.patch"));
    assert_eq!(backup, format_diff(1, "=a -b +B =c"));

    workspace.write_file("patches/series", "README\n");
    assert_eq!(list_rows(&workspace, "", 3), ["README CONFLICT"]);
    workspace.assert_rejected("patch status --patch old/Lib", "no file named *.patch");
}

#[test]
fn a_new_patch_in_a_directory_must_sort_last() {
    let workspace = create_workspace("abc", "abc");
    workspace.write_file("patches/2.patch", format_diff(1, "=a -b +B =c"));
    let checkout = workspace.run_cpatch("patch edit --rev old --patch patches", 0);
    workspace.write_file(format!("{}/Lib/x.py", checkout.trim()), format_lines("aCc"));
    workspace.assert_rejected("patch save patches/1.patch", "would apply before 2.patch");
    workspace.run_cpatch("patch save patches/3.patch", 0);
    workspace.write_file(format!("{}/Lib/x.py", checkout.trim()), format_lines("aDc"));
    workspace.run_cpatch("patch save patches/3.patch", 0);
    assert!(workspace.read_file("patches/3.patch").contains("-B\n+D\n"));
}

#[test]
fn fuzz_is_reported_allowed_and_removed_by_a_refresh() {
    let workspace = create_workspace(".abcdefg.", ".abcdefg.");
    workspace.write_file("1.diff", format!("Why.\n{}", format_diff(2, "=A =b =c +1 =d =e =f")));
    workspace.write_file("2.diff", format_diff(4, "=c =1 +2 =d =e"));
    workspace.write_file("series", "1.diff\n2.diff\n");
    let options = "--rev old --patch series";
    assert_eq!(list_rows(&workspace, options, 3), ["1.diff needs fuzz", "2.diff waits"]);
    let statuses = get_statuses(&workspace, options, 3);
    assert_eq!((&statuses[0]["fuzz"], &statuses[1]["waits_on"]), (&json!(1), &json!(["1.diff"])));
    let with_fuzz = format!("{options} --fuzz 1");
    assert_eq!(list_rows(&workspace, &with_fuzz, 0), ["1.diff fuzz", "2.diff applies"]);

    workspace.run_cpatch(&format!("patch refresh {options}"), 3);
    workspace.run_cpatch(&format!("patch refresh {with_fuzz}"), 0);
    assert_eq!(list_rows(&workspace, options, 0), ["1.diff applies", "2.diff applies"]);
    let expected = format!("Why.\n{}", format_diff(2, "=a =b =c +1 =d =e =f"));
    assert_eq!(workspace.read_file("1.diff"), expected);
}

#[test]
fn a_refresh_completes_a_hunk_that_was_cut_short() {
    let workspace = create_workspace(".abcdefg.", ".abcdefg.");
    let diff = format_diff(2, "=a =b =c +1 =d =e =f");
    workspace.write_file("fix.diff", diff.strip_suffix(" e\n f\n").unwrap());
    workspace.run_cpatch("patch refresh --rev old --patch fix.diff", 0);
    assert_eq!(workspace.read_file("fix.diff"), diff);
}

#[test]
fn only_a_patch_that_needs_an_earlier_one_waits() {
    let workspace = create_workspace("abc...pqr", "abc...pqr");
    workspace.write_file("stack/1.diff", format_diff(1, "=a -z +Z =c"));
    workspace.write_file("stack/2.diff", format_diff(1, "=a -Z +Y =c"));
    workspace.write_file("stack/3.diff", format_diff(7, "=p -y +Q =r"));
    let expected = ["1.diff CONFLICT", "2.diff waits", "3.diff CONFLICT"];
    assert_eq!(list_rows(&workspace, "--rev old --patch stack", 3), expected);
}

#[test]
fn an_invalid_file_leaves_the_other_rows() {
    let workspace = create_workspace("abc", "abc");
    workspace.write_file("bad.diff", "--- a/x\n+++ b/x\n@@ -1,x @@\n");
    workspace.write_file("outside.diff", "--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n");
    workspace.write_file("good.diff", format_diff(1, "=a -b +B =c"));
    workspace.write_file("series", "bad.diff\nmissing.diff\noutside.diff\ngood.diff\n");
    let expected =
        ["bad.diff INVALID", "missing.diff INVALID", "outside.diff INVALID", "good.diff applies"];
    assert_eq!(list_rows(&workspace, "--rev old --patch series", 2), expected);
    let table = workspace.run_cpatch("patch status --rev old --patch series", 2);
    assert!(table.contains("bad.diff:3: malformed hunk header"), "{table}");
}

#[test]
fn a_backport_is_upstream_without_its_news_entry() {
    let workspace = create_workspace("abc", "aBc");
    workspace.write_file("backport.diff", format_diff(1, "=a -b +B =c") + NEWS_DIFF);
    workspace.write_file("news.diff", NEWS_DIFF.replace("2026", "2027"));
    workspace.write_file("series", "# Fixes\nbackport.diff\nnews.diff\n");
    let expected = ["backport.diff upstream", "news.diff applies"];
    assert_eq!(list_rows(&workspace, "--rev new --patch series", 0), expected);
    workspace.run_cpatch("patch refresh --rev old --onto new --patch series", 0);
    assert_eq!(workspace.read_file("series"), "# Fixes\nnews.diff\n");
}

#[test]
fn a_backport_is_upstream_with_the_released_version_in_its_docs() {
    let workspace = create_workspace("abc", "abc");
    let text = "a\n.. versionchanged:: 3.13.6\nc\n.. versionadded:: 3.2\n";
    workspace.write_file("new/Doc/x.rst", text);
    let diff =
        "--- a/Doc/x.rst\n+++ b/Doc/x.rst\n@@ -1,2 +1,3 @@\n a\n+.. versionchanged:: next\n c\n";
    workspace.write_file("docs.diff", diff);
    assert_eq!(list_rows(&workspace, "--rev new --patch docs.diff", 0), ["docs.diff upstream"]);
    workspace.write_file("docs.diff", diff.replace("changed", "added"));
    assert_eq!(list_rows(&workspace, "--rev new --patch docs.diff", 3), ["docs.diff needs fuzz"]);
}

#[test]
fn a_backport_is_upstream_with_its_test_in_another_position() {
    let workspace = create_workspace("abc", "aBc");
    let test = "def test_new():\n    check()\n";
    workspace.write_file("old/Lib/test/test_x.py", "a\nb\nc\nd\n");
    workspace.write_file("new/Lib/test/test_x.py", format!("a\nb\nc\nd\n{test}"));
    let test_diff = "--- a/Lib/test/test_x.py\n+++ b/Lib/test/test_x.py\n\
                     @@ -1,2 +1,4 @@\n a\n+def test_new():\n+    check()\n b\n";
    let backport = format_diff(1, "=a -b +B =c") + test_diff;
    workspace.write_file("fix.diff", &backport);
    assert_eq!(list_rows(&workspace, "--rev new --patch fix.diff", 0), ["fix.diff upstream"]);
    let report = workspace.run_cpatch("patch refresh --rev old --onto new --patch fix.diff", 0);
    assert!(report.starts_with("upstream"), "{report}");
    workspace.write_file("fix.diff", backport.replace("check", "verify"));
    let expected = ["fix.diff partly upstream"];
    assert_eq!(list_rows(&workspace, "--rev new --patch fix.diff", 0), expected);
}

#[test]
fn successive_changes_are_upstream_by_their_net_effect() {
    let workspace = create_workspace("abc", "a2c");
    let steps =
        [format_diff(1, "=a -b +1 =c"), NEWS_DIFF.to_owned(), format_diff(1, "=a -1 +2 =c")];
    workspace.write_file("pr.mbox", String::from_iter(steps.iter().map(|s| format_message(s))));
    let expected = ["pr.mbox#1 upstream", "pr.mbox#2 upstream", "pr.mbox#3 upstream"];
    assert_eq!(list_rows(&workspace, "--rev new --patch pr.mbox", 0), expected);
    let expected = expected.map(|row| row.replace("upstream", "applies"));
    assert_eq!(list_rows(&workspace, "--rev old --patch pr.mbox", 0), expected);

    workspace.write_file("series", "pr.mbox\n");
    assert_eq!(list_rows(&workspace, "--rev new --patch series", 0), ["pr.mbox upstream"]);
    workspace.write_file("stack/1.diff", &steps[0]);
    workspace.write_file("stack/2.mbox", format_message(&steps[1]) + &format_message(&steps[2]));
    workspace.run_cpatch("patch refresh --rev old --onto new --patch stack", 0);
    assert_eq!(workspace.get_path("stack").read_dir().unwrap().count(), 0);

    workspace.write_file("new/Lib/x.py", format_lines("a3c"));
    assert_eq!(list_rows(&workspace, "--rev new --patch series", 3), ["pr.mbox CONFLICT"]);
}

#[test]
fn a_partly_upstream_patch_is_reported_by_hunk_and_refreshed() {
    let workspace = create_workspace("abc.pqr.xyz", "aBc.pqr.xYz");
    let remaining_hunk = format_hunk(5, "=p -q +Q =r");
    let diff = format_diff(1, "=a -b +B =c") + &remaining_hunk + &format_hunk(9, "=x -y +Y =z");
    workspace.write_file("fix.diff", diff);
    let statuses = get_statuses(&workspace, "--rev new --patch fix.diff", 3);
    assert_eq!(statuses[0]["upstream_parts"], json!([{ "file": "Lib/x.py", "hunks": [1, 3] }]));
    let table = workspace.run_cpatch("patch status --rev new --patch fix.diff", 3);
    assert!(table.contains("Lib/x.py: hunks 1, 3 are upstream"), "{table}");
    workspace.run_cpatch("patch refresh --rev old --onto new --patch fix.diff", 0);
    assert_eq!(workspace.read_file("fix.diff"), format_diff(5, "=p -q +Q =r"));
}

#[test]
fn settings_are_read_as_utf_16_and_rejected_as_latin_1() {
    let workspace = create_workspace(".abcdefg.", "");
    workspace.write_file("é.diff", format_diff(2, "=A =b =c +1 =d =e =f"));
    let settings = "revisions = 'old'\r\npatches = ['é.diff']\r\nfuzz = 2\r\n";
    let utf_16 = format!("\u{feff}{settings}");
    workspace.write_file(
        "cpatch.toml",
        Vec::from_iter(utf_16.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    assert_eq!(list_rows(&workspace, "", 0), ["é.diff fuzz"]);
    workspace.write_file("cpatch.toml", Vec::from_iter(settings.chars().map(|c| c as u8)));
    workspace.assert_rejected("patch status", "cpatch.toml:2: this line is not UTF-8");
}
