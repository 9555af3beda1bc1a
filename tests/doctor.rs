//! The install commands that `cpatch doctor` prints.

use std::process::Command;

#[test]
fn the_apt_command_omits_a_library_that_has_no_package() {
    // Without a compiler on PATH, every library counts as missing.
    let mut command = Command::new(env!("CARGO_BIN_EXE_cpatch"));
    let output = command.arg("doctor").env("PATH", "/nonexistent").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let apt_command = text.lines().find(|line| line.contains("apt-get install")).unwrap();
    assert!(apt_command.contains("libzstd-dev") && !apt_command.contains("mpdec"), "{text}");
    assert!(text.contains("3.16 and later need mpdecimal"), "{text}");
}
