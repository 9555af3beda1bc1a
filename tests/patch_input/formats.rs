use cpatch::patch::diff::{ApplyResult, Patch, apply_patch};
use git2::Oid;

use super::fixture::{BASE_FILES, EDIT_DIFF, Fixture, PATCHED_FILES, format_mail};

fn format_edit_with_names(old: &str, new: &str) -> String {
    EDIT_DIFF.replace("a/Lib/x.py", old).replace("b/Lib/x.py", new)
}

fn apply_all(fixture: &Fixture, tree: Oid, patches: &[Patch]) -> Oid {
    patches.iter().fold(tree, |tree, patch| {
        match apply_patch(&fixture.objects, tree, patch).unwrap() {
            ApplyResult::Changed { tree, .. } => tree,
            other => panic!("{}: {other:?}", patch.name),
        }
    })
}

#[test]
fn common_prefixes_need_no_strip_option() {
    let fixture = Fixture::new();
    for (old, new) in [
        ("a/Lib/x.py", "b/Lib/x.py"),
        ("old/Lib/x.py\t2024-01-01 10:00:00 +0100", "new/Lib/x.py    2024-01-02 10:00:00 +0100"),
        ("Lib/x.py.orig", "Lib/x.py"),
        ("Lib/x.py", "Lib/x.py.new"),
        ("./Lib/x.py", "./Lib/x.py"),
        ("Lib.orig/x.py", "Lib/x.py"),
        ("work/old/Lib/x.py", "work/new/Lib/x.py"),
    ] {
        assert_eq!(
            fixture.assert_applies(BASE_FILES, format_edit_with_names(old, new), PATCHED_FILES),
            [""; 0]
        );
    }
    let unprefixed_diff = format_edit_with_names("Lib/x.py", "Lib/x.py");
    fixture.assert_applies(
        BASE_FILES,
        format!("diff --git Lib/x.py Lib/x.py\n{unprefixed_diff}"),
        PATCHED_FILES,
    );
}

#[test]
fn a_new_file_uses_the_strip_level_of_the_other_sections() {
    let text = format_edit_with_names("a/old/Lib/x.py", "b/new/Lib/x.py")
        + "--- /dev/null\n+++ b/new/y\n@@ -0,0 +1 @@\n+y\n";
    Fixture::new().assert_applies(BASE_FILES, text, &[PATCHED_FILES[0], ("y", "y\n")]);
}

#[test]
fn a_missing_file_does_not_resolve_to_a_root_file_with_the_same_name() {
    let files = [("x.py", "a\nb\nc\n"), ("Lib/y.py", "")];
    let conflict = Fixture::new()
        .expect_conflict(&files, &format_edit_with_names("Lib/x.py.orig", "Lib/x.py"));
    assert_eq!(conflict.to_string(), "Lib/x.py:1: the file does not exist");
}

#[test]
fn a_bom_crlf_and_trimmed_whitespace_do_not_affect_the_result() {
    let fixture = Fixture::new();
    fixture.assert_applies(
        BASE_FILES,
        format!("\u{feff}{}", EDIT_DIFF.replace('\n', "\r\n")),
        PATCHED_FILES,
    );
    fixture.assert_applies(BASE_FILES, EDIT_DIFF.trim_end(), PATCHED_FILES);
    fixture.assert_applies(
        &[("Lib/x.py", "\nb\nc\n")],
        EDIT_DIFF.replace(" a\n", "\n"),
        &[("Lib/x.py", "\nB\nc\n")],
    );
}

#[test]
fn crlf_files_stay_crlf() {
    let fixture = Fixture::new();
    let before = [("Lib/x.py", "a\r\nb\r\nc\r\n")];
    let after = [("Lib/x.py", "a\r\nB\r\nc\r\n")];
    for text in [EDIT_DIFF.into(), EDIT_DIFF.replace('\n', "\r\n")] {
        let notes = fixture.assert_applies(&before, text, &after);
        assert_eq!(notes, ["Lib/x.py: the patch was given the file's line endings"]);
    }
    let created = [BASE_FILES[0], ("new.bat", "echo\r\n")];
    let diff = fixture
        .objects
        .format_diff(fixture.create_tree(BASE_FILES), fixture.create_tree(&created))
        .unwrap();
    let crlf_diff = String::from_utf8(diff).unwrap().replace('\r', "").replace('\n', "\r\n");
    fixture.assert_applies(BASE_FILES, crlf_diff, &created);
}

#[test]
fn latin_1_is_preserved_in_description_and_content() {
    let fixture = Fixture::new();
    let text = b"Author: Ren\xe9\nIndex: x\n=====\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-\xe9\n+\xe8\n";
    let patches = fixture.load_text("fix.patch", text).unwrap();
    assert_eq!(patches[0].description, b"Author: Ren\xe9\n");
    let tree = apply_all(&fixture, fixture.create_tree(&[("x", b"\xe9\n")]), &patches);
    assert_eq!(tree, fixture.create_tree(&[("x", b"\xe8\n")]));
}

#[test]
fn diff_n_creates_and_deletes_files_dated_at_the_epoch() {
    let text = "--- old/gone\t2024-01-01 10:00:00\n+++ new/gone\t1970-01-01 01:00:00\n@@ -1 +0,0 @@\n-g\n\
                --- old/made\t1969-12-31 19:00:00\n+++ new/made\t2024-01-01 10:00:00\n@@ -0,0 +1 @@\n+m\n";
    Fixture::new().assert_applies(&[("gone", "g\n")], text, &[("made", "m\n")]);
}

#[test]
fn a_new_file_name_keeps_its_spaces_only_if_it_is_delimited() {
    let fixture = Fixture::new();
    let text = "--- /dev/null\n+++ b/C API\n@@ -0,0 +1 @@\n+n\n";
    let files_with_full_name = [BASE_FILES[0], ("C API", "n\n")];
    fixture.assert_applies(BASE_FILES, text.replace("API", "API\t"), &files_with_full_name);
    fixture.assert_applies(
        BASE_FILES,
        format!("diff --git a/C API b/C API\n{text}"),
        &files_with_full_name,
    );
    let notes = fixture.assert_applies(BASE_FILES, text, &[BASE_FILES[0], ("C", "n\n")]);
    assert!(notes[0].starts_with("C: the name ends at its first space"), "{notes:?}");
}

#[test]
fn git_renames_copies_and_changes_modes() {
    let fixture = Fixture::new();
    let text = format!(
        "diff --git a/Lib/x.py b/Lib/x.py\n{EDIT_DIFF}\
         diff --git a/Lib/x.py b/twin.py\nsimilarity index 100%\ncopy from Lib/x.py\ncopy to twin.py\n\
         diff --git a/o ld \"b/n\\303\\251w\"\nrename from o ld\nrename to \"n\\303\\251w\"\n\
         --- a/o ld\t\n+++ \"b/n\\303\\251w\"\n@@ -1 +1 @@\n-o\n+n\n\
         diff --git a/r un b/r un\nold mode 100644\nnew mode 100755\n"
    );
    let after = [PATCHED_FILES[0], ("twin.py", BASE_FILES[0].1), ("néw", "n\n"), ("r un*", "r\n")];
    fixture.assert_applies(&[BASE_FILES[0], ("o ld", "o\n"), ("r un", "r\n")], &text, &after);
    let rename = "diff --git a/p b/q\nsimilarity index 100%\nrename from p\nrename to q\n";
    fixture.assert_upstream(&[("q", "")], rename);
    assert_eq!(
        fixture.expect_conflict(&[("p", ""), ("q", "")], rename).cause,
        "the file's new name is taken"
    );
}

#[test]
fn a_binary_delta_applies_only_to_its_own_base() {
    let fixture = Fixture::new();
    let old: String = (0..3000).map(|number| format!("{number}\0")).collect();
    let new = old.replace("1500", "changed");
    let before = [("data", &old[..])];
    let after = [("data", &new[..])];
    let diff = fixture
        .objects
        .format_diff(fixture.create_tree(&before), fixture.create_tree(&after))
        .unwrap();
    let diff = String::from_utf8(diff).unwrap();
    assert!(diff.contains("\ndelta "), "{diff}");
    fixture.assert_applies(&before, &diff, &after);
    fixture.assert_upstream(&after, &diff);
    assert!(fixture.expect_conflict(&[("data", "\0")], &diff).cause.contains("binary"));
}

#[test]
fn a_mailbox_yields_one_patch_per_message_except_the_cover_letter() {
    let fixture = Fixture::new();
    let second = EDIT_DIFF.replace("-b\n+B", "-B\n+C");
    let text = [
        format_mail("[PATCH 0/2] Why", ""),
        format_mail("[PATCH 1/2] One", EDIT_DIFF),
        format_mail("[PATCH 2/2] Two", &second),
    ];
    let patches = fixture.load_text("stack.mbox", text.concat()).unwrap();
    assert_eq!(
        patches.iter().map(|patch| &patch.name).collect::<Vec<_>>(),
        ["stack.mbox#1", "stack.mbox#2"]
    );
    assert!(patches[1].description.ends_with(b"Two\n\nFrom now on.\n---\n"));
    assert_eq!(
        apply_all(&fixture, fixture.create_tree(BASE_FILES), &patches),
        fixture.create_tree(&[("Lib/x.py", "a\nC\nc\n")])
    );
}

#[test]
fn squashed_commits_are_one_patch_with_every_description() {
    let first = format_mail("One", "");
    let second = format_mail("Two", EDIT_DIFF);
    let patches = Fixture::new().load_text("fix.patch", format!("{first}{second}")).unwrap();
    assert_eq!(patches.len(), 1);
    assert!(patches[0].description.starts_with(first.as_bytes()));
    assert!(patches[0].description.ends_with(b"Two\n\nFrom now on.\n---\n"));
}

#[test]
fn a_series_supports_comments_strip_levels_and_reversal() {
    let fixture = Fixture::new();
    let origin = fixture.write_file("c#.diff", format_edit_with_names("Lib/x.py", "Lib/x.py"));
    fixture.write_file("undo.diff", "--- /dev/null\n+++ p/q/made\n@@ -0,0 +1 @@\n+m\n");
    let patches = fixture
        .load_text("series", "\u{feff}#off.diff\r\n\r\nc#.diff -p0 # why\r\n undo.diff -R -p2")
        .unwrap();
    assert_eq!((&patches[0].name[..], &patches[0].origin), ("c#.diff", &origin));
    assert_eq!(
        apply_all(&fixture, fixture.create_tree(&[BASE_FILES[0], ("made", "m\n")]), &patches),
        fixture.create_tree(PATCHED_FILES)
    );
}
