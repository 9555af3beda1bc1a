//! A working tree is imported as git would commit it.

use crate::fixture::Fixture;

/// Asserts that cpatch imports the tree that `git add --all` then stages in `clone`.
#[track_caller]
fn assert_matches_git(fixture: &Fixture) -> String {
    let imported_tree = fixture.import_tree("--rev ./clone");
    assert_eq!(imported_tree, fixture.run_shell("cd clone; git add --all; git write-tree"));
    imported_tree
}

#[test]
fn files_outside_a_sparse_cone_are_unchanged() {
    for options in ["--no-sparse-index", "--sparse-index"] {
        let mut fixture = Fixture::new();
        let url = fixture.start_server();
        fixture.run_shell(&format!(
            "git clone -q --sparse --filter=blob:none {url} clone
             git -C clone sparse-checkout set {options} Lib; test ! -e clone/Include"
        ));
        assert_eq!(fixture.import_tree("--rev ./clone"), fixture.get_tree("main"));
        fixture.run_shell("rm clone/Lib/module.py");
        assert_ne!(assert_matches_git(&fixture), fixture.get_tree("main"));
    }
}

#[test]
fn line_endings_follow_autocrlf_and_attributes() {
    let fixture = Fixture::new();
    fixture.run_shell(
        "git config --global core.autocrlf true; git clone -q origin clone
         git -C clone ls-files --eol configure | grep w/crlf",
    );
    assert_eq!(assert_matches_git(&fixture), fixture.get_tree("main"));
    fixture.run_shell(
        r"cd clone; echo '*.raw -text' > .gitattributes
          for name in module.py new.py crlf.txt data.bin new.raw; do printf 'c = 3\r\n' >> Lib/$name; done",
    );
    assert_ne!(assert_matches_git(&fixture), fixture.get_tree("main"));
}

#[test]
fn crlf_is_a_change_where_git_does_not_convert_it() {
    let fixture = Fixture::new();
    fixture
        .run_shell(r"git clone -q origin clone; printf 'a = 1\r\nb = 2\r\n' > clone/Lib/module.py");
    assert_ne!(assert_matches_git(&fixture), fixture.get_tree("main"));
}

#[test]
fn modes_follow_filemode_and_symlinks() {
    let fixture = Fixture::new();
    fixture.run_shell(
        "cd origin; ln -s module.py Lib/link.py; git add -A; git commit -qm link; cd ..
         git clone -q -c core.symlinks=false origin clone; cd clone; git config core.fileMode false
         chmod +x Lib/*; chmod -x configure",
    );
    assert_eq!(assert_matches_git(&fixture), fixture.get_tree("main"));
    fixture.run_shell("git -C clone config core.fileMode true");
    assert_ne!(assert_matches_git(&fixture), fixture.get_tree("main"));
}
