//! `patch edit`, `patch save` and `patch refresh`.

use std::io::BufRead;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use cpatch::sys::user_file;

use super::workspace::{Workspace, assert_exit_code};

/// A workspace with the source trees `old` and `new`. Only `Lib/y.py` differs: `new` has `B`.
fn create_workspace() -> Workspace {
    let workspace = Workspace::new();
    for (tree, y_content) in [("old", "a\nb\nc\n"), ("new", "a\nB\nc\n")] {
        workspace.write_file(format!("{tree}/configure"), "");
        workspace
            .write_file(format!("{tree}/Include/patchlevel.h"), "#define PY_VERSION \"3.13.5\"\n");
        workspace.write_file(format!("{tree}/Lib/x.py"), "a\nb\nc\n");
        workspace.write_file(format!("{tree}/Lib/y.py"), y_content);
    }
    workspace
}

/// A diff that replaces the line `b` of `Lib/{module}.py` with `replacement`.
fn format_diff(module: &str, replacement: &str) -> String {
    format!(
        "--- a/Lib/{module}.py\n+++ b/Lib/{module}.py\n@@ -1,3 +1,3 @@\n a\n-b\n+{replacement}\n c\n"
    )
}

fn format_message(subject: &str, diff: &str) -> String {
    format!("From 12ab Mon Sep 17 00:00:00 2001\nSubject: {subject}\n\n---\n{diff}-- \n2.47.3\n\n")
}

/// Opens a checkout with `options`, replaces the second line of `Lib/x.py`, and returns its path.
fn edit_checkout(workspace: &Workspace, options: &str, replacement: &str) -> PathBuf {
    let checkout = PathBuf::from(workspace.run_cpatch(&format!("patch edit {options}"), 0).trim());
    workspace.write_file(checkout.join("Lib/x.py"), format!("a\n{replacement}\nc\n"));
    checkout
}

#[test]
fn saving_one_message_keeps_a_message_that_is_upstream() {
    let workspace = create_workspace();
    let mailbox = format_message("One", &format_diff("y", "B"))
        + &format_message("Two", &format_diff("x", "X"));
    workspace.write_file("stack.mbox", &mailbox);
    edit_checkout(&workspace, "--rev new --patch stack.mbox", "edited");
    workspace.assert_rejected("patch save stack.mbox", "holds several patches");
    workspace.assert_rejected("patch save 'stack.mbox#3'", "has no message 3");
    workspace.run_cpatch("patch save 'stack.mbox#2'", 0);
    assert_eq!(workspace.read_file("stack.mbox"), mailbox.replace("+X", "+edited"));
}

#[test]
fn refresh_removes_only_the_upstream_message_of_a_mailbox() {
    let workspace = create_workspace();
    let cover_letter = format_message("[PATCH 0/2] Why", "");
    let kept = format_message("Two", &format_diff("x", "X"));
    let upstream = format_message("One", &format_diff("y", "B"));
    workspace.write_file("stack.mbox", format!("{cover_letter}{upstream}{kept}"));
    workspace.run_cpatch("patch refresh --rev old --onto new --patch stack.mbox", 0);
    assert_eq!(workspace.read_file("stack.mbox"), cover_letter + &kept);
}

#[test]
fn refresh_identifies_series_entries_by_path() {
    let workspace = create_workspace();
    for (directory, diff) in [("a", format_diff("x", "X")), ("b", format_diff("y", "B"))] {
        workspace.write_file(format!("{directory}/fix.diff"), diff);
        workspace.write_file(format!("{directory}/series"), "# Ours.\nfix.diff -p1\n");
    }
    workspace.run_cpatch("patch refresh --rev old --onto new --patch a/series --patch b/series", 0);
    assert_eq!(workspace.read_file("a/series"), "# Ours.\nfix.diff -p1\n");
    assert_eq!(workspace.read_file("b/series"), "# Ours.\n");
}

#[test]
fn a_file_with_the_same_name_in_another_directory_is_a_new_patch() {
    let workspace = create_workspace();
    workspace.write_file("2.diff", format_diff("x", "X"));
    edit_checkout(&workspace, "--rev old --patch 2.diff", "edited");
    workspace.run_cpatch("patch save other/2.diff", 0);
    assert_eq!(workspace.read_file("2.diff"), format_diff("x", "X"));
    assert!(workspace.read_file("other/2.diff").contains("-X\n+edited\n"));
}

#[test]
fn a_name_that_a_series_cannot_list_is_rejected() {
    let workspace = create_workspace();
    workspace.write_file("one.diff", format_diff("x", "X"));
    workspace.write_file("series", "one.diff\n");
    edit_checkout(&workspace, "--rev old --patch series", "edited");
    for name in ["my fix.diff", "#5.diff"] {
        workspace.assert_rejected(&format!("patch save '{name}'"), "cannot list");
        assert!(!workspace.get_path(name).exists());
    }
    workspace.run_cpatch("patch save sub/../sub/two.diff", 0);
    assert_eq!(workspace.read_file("series"), "one.diff\nsub/two.diff\n");
}

#[test]
fn each_save_has_its_own_backup() {
    let workspace = create_workspace();
    workspace.write_file("fix.diff", format_diff("x", "X"));
    let mut checkout = PathBuf::new();
    for replacement in ["first", "second"] {
        checkout = edit_checkout(&workspace, "--rev old --patch fix.diff", replacement);
        workspace.run_cpatch("patch save fix.diff", 0);
    }
    let read_backup =
        |name| workspace.read_file(checkout.with_file_name(name).join("000-fix.diff"));
    assert_eq!(read_backup("before-last-save.1"), format_diff("x", "X"));
    assert_eq!(read_backup("before-last-save"), format_diff("x", "first"));
}

#[test]
fn the_entries_of_a_symlinked_series_are_beside_the_link() {
    let workspace = create_workspace();
    workspace.write_file("shared/series", "fix.diff\n");
    workspace.write_file("shared/fix.diff", format_diff("y", "beside the target"));
    workspace.write_file("patches/fix.diff", format_diff("y", "beside the link"));
    symlink("../shared/series", workspace.get_path("patches/series")).unwrap();
    let checkout = edit_checkout(&workspace, "--rev old --patch patches/series", "edited");
    assert_eq!(workspace.read_file(checkout.join("Lib/y.py")), "a\nbeside the link\nc\n");
    workspace.run_cpatch("patch save patches/new.diff", 0);
    assert!(workspace.get_path("patches/series").is_symlink());
    assert_eq!(workspace.read_file("shared/series"), "fix.diff\nnew.diff\n");
}

#[test]
fn a_save_is_rejected_if_another_process_has_changed_the_file() {
    let workspace = create_workspace();
    workspace.write_file("fix.diff", format_diff("x", "X"));
    edit_checkout(&workspace, "--rev old --patch fix.diff", "edited");
    let lock = user_file::lock_files([workspace.get_path("fix.diff").as_path()]).unwrap();
    let mut child = workspace.create_command("patch save fix.diff").spawn().unwrap();
    let stderr = std::io::BufReader::new(child.stderr.as_mut().unwrap());
    assert!(stderr.lines().any(|line| line.unwrap().contains("waiting for the lock")));
    let concurrent = format_diff("x", "X") + &format_diff("y", "Y");
    workspace.write_file("fix.diff", &concurrent);
    drop(lock);
    assert_exit_code(&child.wait_with_output().unwrap(), 2);
    assert_eq!(workspace.read_file("fix.diff"), concurrent);
    workspace.run_cpatch("patch save fix.diff", 0);
    assert_eq!(workspace.read_file("fix.diff"), concurrent.replace("+X", "+edited"));
}

#[test]
fn an_unreadable_edit_record_is_an_error() {
    let workspace = create_workspace();
    let checkout = edit_checkout(&workspace, "--rev old --no-patches", "edited");
    workspace.write_file(checkout.with_file_name("edit.json"), "{\"rev\":");
    for arguments in ["edit --rev old --no-patches", "edit --list", "save new.diff"] {
        workspace.assert_rejected(&format!("patch {arguments}"), "edit.json");
    }
    assert_eq!(workspace.read_file(checkout.join("Lib/x.py")), "a\nedited\nc\n");
}

#[test]
fn an_unreadable_refresh_record_is_an_error_until_it_is_aborted() {
    let workspace = create_workspace();
    workspace.write_file("fix.diff", format_diff("y", "Y"));
    let refresh = "patch refresh --rev old --onto new --patch fix.diff";
    workspace.run_cpatch(refresh, 3);
    workspace.write_file("home/refresh/refresh.json", "");
    workspace.assert_rejected(refresh, "refresh.json");
    workspace.assert_rejected("patch refresh --continue", "refresh.json");
    workspace.run_cpatch("patch refresh --abort", 0);
    workspace.run_cpatch(refresh, 3);
}
