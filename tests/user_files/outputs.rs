//! Output paths keep their identity, and the store's own files are never written through.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use cpatch::sys::{files, user_file};

use super::workspace::Workspace;

fn create_fifo(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o600.into()).unwrap();
}

#[test]
fn a_report_is_written_into_a_fifo() {
    let workspace = Workspace::new();
    workspace.copy_released_run("run");
    let fifo = workspace.get_path("pipe");
    create_fifo(&fifo);
    let reader_path = fifo.clone();
    let reader = std::thread::spawn(move || fs::read_to_string(reader_path).unwrap());
    workspace.run_cpatch("report run --markdown pipe", 1);
    assert!(fifo.metadata().unwrap().file_type().is_fifo());
    assert!(reader.join().unwrap().contains("test_yiq_values"));
}

#[test]
fn an_output_that_is_an_input_or_another_output_is_rejected() {
    let workspace = Workspace::new();
    workspace.copy_released_run("run");
    let original = workspace.read_file("run/run.json");
    symlink("run/run.json", workspace.get_path("symbolic")).unwrap();
    fs::hard_link(workspace.get_path("run/run.json"), workspace.get_path("hard")).unwrap();
    for arguments in [
        "run/run.json --html run/run.json",
        "run --junit run/../run/run.json",
        "run --markdown symbolic",
        "run --html hard",
        "run/run.json --junit run/modules.jsonl",
    ] {
        workspace.assert_rejected(&format!("report {arguments}"), "would overwrite the input");
    }
    workspace.assert_rejected("report run --html out --junit ./out", "two outputs");
    assert_eq!(workspace.read_file("run/run.json"), original);
    workspace.run_cpatch("report run --html run/report.html", 1);
}

#[test]
fn an_output_that_is_a_file_of_the_project_is_rejected() {
    let workspace = Workspace::new();
    workspace.copy_released_run("run");
    workspace.write_file("cpatch.toml", "patches = ['series']\nknown = 'known.toml'\n");
    workspace.write_file("known.toml", "");
    workspace.write_file("series", "fix.diff\n");
    workspace.write_file("fix.diff", "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n");
    for name in ["cpatch.toml", "known.toml", "series", "fix.diff"] {
        workspace
            .assert_rejected(&format!("report run --html {name}"), "would overwrite the input");
    }
}

#[test]
fn links_to_a_user_file_are_kept() {
    let workspace = Workspace::new();
    symlink("target", workspace.get_path("dangling")).unwrap();
    user_file::write_file(&workspace.get_path("dangling"), b"first").unwrap();
    assert!(workspace.get_path("dangling").is_symlink());
    assert_eq!(workspace.read_file("target"), "first");

    fs::hard_link(workspace.get_path("target"), workspace.get_path("hard")).unwrap();
    for content in ["a longer text", "short"] {
        user_file::write_file(&workspace.get_path("hard"), content.as_bytes()).unwrap();
        assert_eq!(workspace.read_file("target"), content);
    }
}

#[test]
fn the_owner_and_mode_of_a_user_file_are_kept() {
    let workspace = Workspace::new();
    workspace.write_file("file", "old");
    let path = workspace.get_path("file");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o750)).unwrap();
    // Only root can chown a file, and only then can a replacement change its owner.
    if rustix::process::geteuid().is_root() {
        chown(&path, Some(1234), Some(5678)).unwrap();
    }
    let get_attributes =
        || path.metadata().map(|file| [file.uid(), file.gid(), file.mode()]).unwrap();
    let expected = get_attributes();
    user_file::write_file(&path, b"new").unwrap();
    assert_eq!(workspace.read_file("file"), "new");
    assert_eq!(get_attributes(), expected);
}

#[test]
fn a_store_file_replaces_a_symlink_or_a_fifo() {
    let workspace = Workspace::new();
    workspace.write_file("target", "private");
    symlink("target", workspace.get_path("link")).unwrap();
    create_fifo(&workspace.get_path("fifo"));
    for path in ["link", "fifo"].map(|name| workspace.get_path(name)) {
        assert_eq!(files::load_json::<u32>(&path), None);
        files::save_json(&path, &7).unwrap();
        assert!(path.symlink_metadata().unwrap().is_file());
        assert_eq!(files::load_json(&path), Some(7));
    }
    assert_eq!(workspace.read_file("target"), "private");
}
