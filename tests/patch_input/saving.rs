use anyhow::Result;
use cpatch::patch::diff::{
    PatchAction, RebaseOutcome, TargetTrees, append_entry, rebase_tree, remove_entries,
    rewrite_file,
};

use super::fixture::{
    BASE_FILES, EDIT_DIFF, Fixture, PATCHED_FILES, assert_bad_input, format_lines, format_mail,
};

type Files<'a> = &'a [(&'a str, &'a str)];

/// Rewrites `text`, which is listed in a series with `options` and applies to `original_base`.
/// It is amended if `base` is `original_base`, and refreshed otherwise.
fn rewrite_listed_patch(
    text: &str,
    options: &str,
    [original_base, base, result]: [Files; 3],
) -> Result<String> {
    let fixture = Fixture::new();
    fixture.write_file("fix.patch", text);
    let patches = fixture.load_text("series", format!("fix.patch {options}"))?;
    let trees = TargetTrees {
        original_base: fixture.create_tree(original_base),
        base: fixture.create_tree(base),
        result: fixture.create_tree(result),
    };
    let action =
        if original_base == base { PatchAction::Amend(trees) } else { PatchAction::Refresh(trees) };
    Ok(String::from_utf8(rewrite_file(&fixture.objects, &[(&patches[0], action)])?)?)
}

#[test]
fn an_amended_mail_keeps_its_headers_diffstat_and_signature() {
    let body =
        format!(" Lib/x.py | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\n{EDIT_DIFF}");
    let text = format_mail("Fix", &body);
    let result =
        rewrite_listed_patch(&text, "", [BASE_FILES, BASE_FILES, &[("Lib/x.py", "a\nC\nc\n")]]);
    assert_eq!(result.unwrap(), text.replace("+B", "+C"));
}

#[test]
fn new_sections_copy_the_header_style_and_precede_the_trailing_note() {
    let format_section = |name: &str| {
        format!(
            "Index: {name}\n====\n--- {name}.orig\t2024\n+++ {name}\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n"
        )
    };
    let base = [BASE_FILES[0], ("Lib/y.py", BASE_FILES[0].1)];
    let result = [PATCHED_FILES[0], ("Lib/y.py", PATCHED_FILES[0].1), ("Lib/z.py", "z\n")];
    let first = format_section("Lib/x.py");
    let actual = rewrite_listed_patch(&format!("{first}End.\n"), "-p0", [&base, &base, &result]);
    let created = "--- /dev/null\n+++ Lib/z.py\n@@ -0,0 +1 @@\n+z\n";
    assert_eq!(actual.unwrap(), format!("{first}{}{created}End.\n", format_section("Lib/y.py")));
}

#[test]
fn an_edit_goes_into_the_message_that_added_the_line() {
    let base = format_lines("abcdefghijklm");
    let second = "--- a/Lib/x.py\n+++ b/Lib/x.py\n@@ -11,3 +11,3 @@\n k\n-l\n+L\n m\n";
    let text = format_mail("One", EDIT_DIFF) + &format_mail("Two", second);
    for (characters, old, new) in [("aXcdefghijkLm", "+B", "+X"), ("aBcdefghijkXm", "+L", "+X")] {
        let base = [("Lib/x.py", &base[..])];
        let result = format_lines(characters);
        let actual = rewrite_listed_patch(&text, "", [&base, &base, &[("Lib/x.py", &result)]]);
        // The first hunk starts the file, so its context width is unknown and defaults to 3.
        let expected = text
            .replace(old, new)
            .replace("-1,3 +1,3 @@\n a\n-b\n+X\n c\n", "-1,5 +1,5 @@\n a\n-b\n+X\n c\n d\n e\n");
        assert_eq!(actual.unwrap(), expected);
    }
}

#[test]
fn amending_keeps_a_section_that_is_already_applied() {
    let other = EDIT_DIFF.replace("x.py", "y.py");
    let base = [PATCHED_FILES[0], ("Lib/y.py", BASE_FILES[0].1)];
    let result = [PATCHED_FILES[0], ("Lib/y.py", "a\nC\nc\n")];
    let actual = rewrite_listed_patch(&format!("{EDIT_DIFF}{other}"), "", [&base, &base, &result]);
    assert_eq!(actual.unwrap(), format!("{EDIT_DIFF}{}", other.replace("+B", "+C")));
}

#[test]
fn a_last_message_is_removed_when_upstream_but_never_by_an_edit() {
    let text =
        format_mail("One", EDIT_DIFF) + &format_mail("Two", &EDIT_DIFF.replace("x.py", "y.py"));
    let base = [BASE_FILES[0], ("Lib/y.py", BASE_FILES[0].1)];
    let reverted = [PATCHED_FILES[0], base[1]];
    assert_bad_input(
        rewrite_listed_patch(&text, "", [&base, &base, &reverted]),
        "undo the entire message",
    );
    let upstream = ("Lib/y.py", PATCHED_FILES[0].1);
    let actual = rewrite_listed_patch(
        &text,
        "",
        [&base, &[BASE_FILES[0], upstream], &[PATCHED_FILES[0], upstream]],
    );
    assert_eq!(actual.unwrap(), format_mail("One", EDIT_DIFF));
}

#[test]
fn a_section_follows_an_upstream_rename() {
    let text = format!("Top.\n{EDIT_DIFF}End.\n");
    let trees = [BASE_FILES, &[("Lib/y.py", BASE_FILES[0].1)], &[("Lib/y.py", PATCHED_FILES[0].1)]];
    assert_eq!(rewrite_listed_patch(&text, "", trees).unwrap(), text.replace("x.py", "y.py"));
}

#[test]
fn an_edited_rename_stays_a_rename() {
    let text = "diff --git a/p b/q\nsimilarity index 100%\nrename from p\nrename to q\n";
    let base = [("p", "a\n")];
    let actual = rewrite_listed_patch(text, "", [&base, &base, &[("q", "b\n")]]);
    assert_eq!(actual.unwrap(), format!("{text}--- a/p\n+++ b/q\n@@ -1 +1 @@\n-a\n+b\n"));
}

#[test]
fn series_updates_keep_comments_options_and_line_endings() {
    for ending in ["\n", "\r\n", "\r"] {
        let series = "\u{feff}gone\n#gone\nkept -p0 -R # why".replace('\n', ending);
        let updated = append_entry(&remove_entries(series.as_bytes(), &[1]), "new");
        let expected = "\u{feff}#gone\nkept -p0 -R # why\nnew\n".replace('\n', ending);
        assert_eq!(String::from_utf8(updated).unwrap(), expected);
    }
}

#[test]
fn a_comment_in_a_series_ends_at_a_carriage_return() {
    let fixture = Fixture::new();
    fixture.write_file("one.diff", EDIT_DIFF);
    fixture.write_file("two.diff", EDIT_DIFF);
    let patches = fixture.load_text("series", "one.diff\r# why\rtwo.diff\r").unwrap();
    assert_eq!(Vec::from_iter(patches.iter().map(|patch| &patch.name)), ["one.diff", "two.diff"]);
}

#[test]
fn a_rebase_follows_renames_and_detects_upstream_changes() {
    let fixture = Fixture::new();
    let create_tree = |name, characters| fixture.create_tree(&[(name, format_lines(characters))]);
    let rebase_onto = |onto| {
        rebase_tree(
            &fixture.objects,
            create_tree("x", "abcdefg"),
            create_tree("x", "abcDefg"),
            onto,
        )
        .unwrap()
    };
    assert_eq!(
        rebase_onto(create_tree("y", "Abcdefg")),
        RebaseOutcome::Clean(create_tree("y", "AbcDefg"))
    );
    assert_eq!(rebase_onto(create_tree("x", "AbcDefg")), RebaseOutcome::Upstream);
}

#[test]
fn a_rebase_marks_conflicts_and_merges_the_other_files() {
    let fixture = Fixture::new();
    let base = fixture.create_tree(&[("x*", "b\n"), ("y", "1\n"), ("z", "old\n")]);
    let patched = fixture.create_tree(&[("x*", "p\n"), ("y", "2\n"), ("z", "new\n")]);
    let onto = fixture.create_tree(&[("x*", "r\n"), ("y", "1\n")]);
    let tree = fixture.create_tree(&[
        ("x*", "<<<<<<< revision\nr\n||||||| base\nb\n=======\np\n>>>>>>> patch\n"),
        ("y", "2\n"),
        ("z", "<<<<<<<\n||||||| base\nold\n=======\nnew\n>>>>>>> patch\n"),
    ]);
    let expected = RebaseOutcome::Conflicted { tree, files: vec!["x".into(), "z".into()] };
    assert_eq!(rebase_tree(&fixture.objects, base, patched, onto).unwrap(), expected);
}
