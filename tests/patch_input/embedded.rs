//! No part of a patch file is skipped as prose if it is a diff in another form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::fixture::{
    BASE_FILES, EDIT_DIFF, Fixture, PATCHED_FILES, assert_bad_input, format_mail,
};

const SECOND_DIFF: &str =
    "diff --git a/y b/y\nindex 1234567..89abcde\n--- a/y\n+++ b/y\n@@ -1,2 +1,2 @@\n o\n-p\n+q\n";
const MODE_CHANGE: &str = "diff --git a/y b/y\nold mode 100644\nnew mode 100755\n";

fn wrap_lines(text: &str, prefix: &str, suffix: &str) -> Vec<u8> {
    text.lines().flat_map(|line| format!("{prefix}{line}{suffix}\n").into_bytes()).collect()
}

fn encode_base64(bytes: &[u8]) -> Vec<u8> {
    STANDARD.encode(bytes).as_bytes().chunks(64).flat_map(|line| [line, b"\n"].concat()).collect()
}

fn list_encodings(diff: &str) -> Vec<(Vec<u8>, &'static str)> {
    let escaped = diff.replace('@', "&#64;").replace('+', "&#x2b;").replace('-', "&#45;");
    vec![
        (diff.encode_utf16().flat_map(u16::to_le_bytes).chain(*b"\n").collect(), "UTF-16"),
        (diff.encode_utf16().flat_map(u16::to_be_bytes).collect(), "UTF-16"),
        (wrap_lines(diff, "\x1b[1m", "\x1b[m"), "ANSI"),
        (wrap_lines(diff, "> ", ""), "quoted"),
        (wrap_lines(diff, "# ", ""), "quoted"),
        (wrap_lines(diff, "\t", ""), "indented"),
        (wrap_lines(diff, "12:00:01 build step ", ""), "quoted"),
        (wrap_lines(diff, "<span>", "</span>"), "HTML"),
        (escaped.into_bytes(), "HTML"),
        (format!("{diff:?}\n").into_bytes(), "escaped"),
        (diff.replace('\n', "\r").into_bytes(), "CR line ends"),
        (encode_base64(diff.as_bytes()), "base64"),
    ]
}

#[test]
fn an_encoded_or_quoted_diff_is_rejected_at_any_position() {
    let fixture = Fixture::new();
    let signed_mail = format_mail("Fix", EDIT_DIFF);
    for (encoded, cause) in [SECOND_DIFF, MODE_CHANGE].into_iter().flat_map(list_encodings) {
        for (head, tail) in
            [("Top.\n", EDIT_DIFF), (EDIT_DIFF, ""), (EDIT_DIFF, EDIT_DIFF), (&signed_mail, "")]
        {
            let text = [head.as_bytes(), &encoded, tail.as_bytes()].concat();
            assert_bad_input(fixture.load_text("fix.patch", text), cause);
        }
    }
}

#[test]
fn the_error_names_the_line_of_the_embedded_diff() {
    let text = [EDIT_DIFF.as_bytes(), b"Note.\n", &wrap_lines(MODE_CHANGE, "> ", "")].concat();
    assert_bad_input(
        Fixture::new().load_text("fix.patch", text),
        "fix.patch:9: this diff is quoted",
    );
}

#[test]
fn an_encoded_archive_is_rejected() {
    let archive = encode_base64(&[b"\x1f\x8b\x08", &[7; 60][..]].concat());
    assert_bad_input(
        Fixture::new().load_text("fix.patch", [EDIT_DIFF.as_bytes(), &archive].concat()),
        "base64",
    );
}

#[test]
fn ordinary_prose_is_accepted_around_a_diff() {
    let fixture = Fixture::new();
    let signature = String::from_utf8(encode_base64(&[0x89; 100])).unwrap();
    for prose in [
        "The hunk @@ -1,3 +1,3 @@ moved.\nSo it was redone.\n",
        "Notes:\n- one\n- two\n\n---\n",
        "# HG changeset patch\n- one\n+ two\n",
        "> Is 100%41 <b>right</b> &amp; \x1b[1mbold\x1b[m?\n",
        &signature,
    ] {
        fixture.assert_applies(BASE_FILES, format!("{prose}{EDIT_DIFF}{prose}"), PATCHED_FILES);
    }
    let diff_with_fragment = format!("{EDIT_DIFF}Also:\n-    p = 1\n");
    assert_bad_input(
        fixture.load_text("fix.patch", diff_with_fragment),
        "fix.patch:9: this line belongs to no hunk",
    );
}
