//! Rewriting a patch changes the hunks that must change, and no other byte.
//!
//! A model of a patch is formatted here, independently of the code under test. Rewriting the text
//! of one model must give exactly the text of the modified model.

use cpatch::patch::diff::{ApplyResult, PatchAction, TargetTrees, apply_patch, rewrite_file};
use git2::{ObjectType, Oid};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::fixture::Fixture;

const FILE_NAMES: [&str; 3] = ["Lib/a.py", "Lib/b.py", "Lib/c.py"];
/// The indices of the lines that a model may replace, far enough apart for separate hunks.
const HUNK_POSITIONS: [usize; 3] = [10, 25, 40];
const LINE_COUNT: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum HeaderStyle {
    Git,
    Mailbox,
    Port,
    Quilt,
    Mercurial,
}

#[derive(Clone, Debug)]
struct Format {
    style: HeaderStyle,
    context_lines: usize,
    is_crlf: bool,
    has_bom: bool,
    is_reversed: bool,
    /// The text above each section, and below the last.
    notes: Vec<&'static [u8]>,
}

#[derive(Clone, Debug, PartialEq)]
struct FileModel {
    /// The number of lines that upstream has inserted at the top.
    offset: usize,
    /// For each of `HUNK_POSITIONS`, how many lines replace that line; 0 means no hunk.
    added_line_counts: [usize; 3],
}

impl FileModel {
    fn format_content(&self, is_patched: bool) -> String {
        let mut content = "0 upstream\n".repeat(self.offset);
        for index in 0..LINE_COUNT {
            let hunk_index = HUNK_POSITIONS.iter().position(|&position| position == index);
            match hunk_index.map(|hunk_index| self.added_line_counts[hunk_index]) {
                Some(count @ 1..) if is_patched => {
                    content += &format!("{index} new\n").repeat(count)
                }
                _ => content += &format!("{index}\n"),
            }
        }
        content
    }

    fn format_hunks(&self, format: &Format) -> String {
        let context = format.context_lines;
        let format_context = |start: usize| {
            String::from_iter((start..start + context).map(|index| format!(" {index}\n")))
        };
        let mut text = String::new();
        let mut added_line_total = 0;
        for (index, count) in HUNK_POSITIONS.into_iter().zip(self.added_line_counts) {
            if count == 0 {
                continue;
            }
            let start = self.offset + index - context + 1;
            let old_range = format!("{start},{}", 2 * context + 1);
            let new_range = format!("{},{}", start + added_line_total, 2 * context + count);
            let leading = format_context(index - context);
            if format.is_reversed {
                let removed = format!("-{index} new\n").repeat(count);
                text += &format!("@@ -{new_range} +{old_range} @@\n{leading}{removed}+{index}\n");
            } else {
                let added = format!("+{index} new\n").repeat(count);
                text += &format!("@@ -{old_range} +{new_range} @@\n{leading}-{index}\n{added}");
            }
            text += &format_context(index + 1);
            added_line_total += count - 1;
        }
        text
    }

    fn format_header(&self, name: &str, format: &Format) -> String {
        let get_blob_id = |is_patched| {
            let content = self.format_content(is_patched);
            Oid::hash_object(ObjectType::Blob, content.as_bytes()).unwrap().to_string()
        };
        match format.style {
            HeaderStyle::Git | HeaderStyle::Mailbox => format!(
                "diff --git a/{name} b/{name}\nindex {:.11}..{:.11} 100644\n--- a/{name}\n+++ b/{name}\n",
                get_blob_id(format.is_reversed),
                get_blob_id(!format.is_reversed)
            ),
            HeaderStyle::Port => format!("--- {name}.orig\t2023-02-08 00:00:00 UTC\n+++ {name}\n"),
            HeaderStyle::Quilt => {
                format!("Index: p/{name}\n=====\n--- p.orig/{name}\n+++ p/{name}\n")
            }
            HeaderStyle::Mercurial => {
                format!("diff -r 11 -r 22 {name}\n--- a/{name}\n+++ b/{name}\n")
            }
        }
    }
}

fn format_patch(files: &[FileModel], format: &Format) -> Vec<u8> {
    let mut text = Vec::new();
    for (index, (file, name)) in files.iter().zip(FILE_NAMES).enumerate() {
        match format.style {
            HeaderStyle::Mailbox => {
                text.extend(b"From 12ab Mon Sep 17 00:00:00 2001\nSubject: A\n\n---\n")
            }
            HeaderStyle::Mercurial => text.extend(b"# HG changeset patch\n- An item.\n"),
            _ => {}
        }
        text.extend(format.notes[index]);
        let hunks = file.format_hunks(format);
        if !hunks.is_empty() {
            text.extend(file.format_header(name, format).bytes());
            text.extend(hunks.bytes());
        }
        if format.style == HeaderStyle::Mailbox {
            text.extend(b"-- \n2.47.3\n\n");
        }
    }
    text.extend(format.notes[files.len()]);
    if format.is_crlf {
        text = convert_to_crlf(&text);
    }
    if format.has_bom {
        text.splice(..0, *b"\xef\xbb\xbf");
    }
    text
}

fn convert_to_crlf(text: &[u8]) -> Vec<u8> {
    Vec::from_iter(text.split(|&byte| byte == b'\n')).join(&b"\r\n"[..])
}

fn create_tree(fixture: &Fixture, files: &[FileModel], is_patched: bool) -> Oid {
    let contents = files.iter().map(|file| file.format_content(is_patched));
    fixture.create_tree(&Vec::from_iter(FILE_NAMES.into_iter().zip(contents)))
}

fn generate_format() -> impl Strategy<Value = Format> {
    use HeaderStyle::{Git, Mailbox, Mercurial, Port, Quilt};
    let styles = select(&[Git, Mailbox, Port, Quilt, Mercurial][..]);
    let notes: &[&[u8]] =
        &[b"", b"\n", b"A note.\n", b"Ren\xe9 says:\n- keep it  \n\n", b"# x\r\n"];
    (styles, 1..=5usize, any::<[bool; 3]>(), vec(select(notes), 4)).prop_map(
        |(style, context_lines, [is_crlf, has_bom, is_reversed], notes)| Format {
            style,
            context_lines,
            is_crlf,
            has_bom,
            is_reversed,
            notes,
        },
    )
}

/// A file before and after the rewrite. It has at least one hunk before.
fn generate_file_versions() -> impl Strategy<Value = (FileModel, FileModel)> {
    let new_count = || proptest::option::weighted(0.3, 0..3usize);
    let new_counts = [new_count(), new_count(), new_count()];
    ([0..3usize, 1..3, 0..3], new_counts, 0..3usize).prop_map(|(counts, new_counts, offset)| {
        let added_line_counts = [0, 1, 2].map(|index| new_counts[index].unwrap_or(counts[index]));
        (
            FileModel { offset: 0, added_line_counts: counts },
            FileModel { offset, added_line_counts },
        )
    })
}

/// Files of few distinct lines, with any mode, binary content, mixed line ends or no last newline.
fn generate_arbitrary_files() -> impl Strategy<Value = Vec<(&'static str, Vec<u8>)>> {
    let lines: &[&[u8]] = &[b"a\n", b"a\n", b"b\n", b"\n", b"c\r\n", b"\xe9", b"-- a/x\n"];
    let text = vec(select(lines), 0..30).prop_map(|lines| lines.concat());
    let content = prop_oneof![9 => text, 1 => vec(0..4u8, 0..20)];
    let generate_file =
        |names: &'static [&str]| proptest::option::weighted(0.8, (select(names), content.clone()));
    [generate_file(&["x", "x*"]), generate_file(&["Lib/a b"])]
        .prop_map(|files| files.into_iter().flatten().chain([("Lib/keep", Vec::new())]).collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn only_the_hunks_that_must_change_are_changed(
        format in generate_format(),
        versions in vec(generate_file_versions(), 3),
        is_refresh: bool,
    ) {
        let (old_files, mut new_files): (Vec<_>, Vec<_>) = versions.into_iter().unzip();
        prop_assume!(new_files[2].added_line_counts != [0; 3]);
        if !is_refresh {
            for file in &mut new_files {
                file.offset = 0;
            }
        }
        let fixture = Fixture::new();
        fixture.write_file("fix.patch", format_patch(&old_files, &format));
        let strip_level = usize::from(format.style != HeaderStyle::Port);
        let reversal = if format.is_reversed { "-R" } else { "" };
        let patches = fixture.load_text("series", format!("fix.patch -p{strip_level} {reversal}")).unwrap();
        let trees = TargetTrees {
            original_base: create_tree(&fixture, &old_files, false),
            base: create_tree(&fixture, &new_files, false),
            result: create_tree(&fixture, &new_files, true),
        };
        let action = if is_refresh { PatchAction::Refresh(trees) } else { PatchAction::Amend(trees) };
        let actual = rewrite_file(&fixture.objects, &[(&patches[0], action)]).unwrap();
        let expected = format_patch(&new_files, &format);
        prop_assert_eq!(actual.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    #[test]
    fn any_change_can_be_written_between_the_original_notes(
        versions in vec(generate_arbitrary_files(), 5),
        [keeps_base, is_reversed, is_crlf] in any::<[bool; 3]>(),
    ) {
        let fixture = Fixture::new();
        let [first, middle, last, new_base, result] =
            [0, 1, 2, 3, 4].map(|index| fixture.create_tree(&versions[index]));
        let original_base = if is_reversed { last } else { first };
        let base = if keeps_base { original_base } else { new_base };
        prop_assume!(first != last && base != result);
        // The two diffs change the same files, as the changesets of an export may.
        let diffs = [fixture.objects.format_diff(first, middle).unwrap(), fixture.objects.format_diff(middle, last).unwrap()];
        let mut text = [b"Top.\n", &diffs[0][..], b"Middle.\n", &diffs[1][..], b"End."].concat();
        if is_crlf {
            text = convert_to_crlf(&text);
        }
        let load_listed_patch = |text: &[u8]| {
            fixture.write_file("fix.patch", text);
            fixture.load_text("series", if is_reversed { "fix.patch -R" } else { "fix.patch" })
        };
        // Converting to CRLF corrupts a diff of a file with mixed line ends.
        let patches = load_listed_patch(&text).unwrap_or_default();
        let applied = patches.first().map(|patch| apply_patch(&fixture.objects, original_base, patch));
        prop_assume!(matches!(applied, Some(Ok(ApplyResult::Changed { .. }))));

        let trees = TargetTrees { original_base, base, result };
        let action = if keeps_base { PatchAction::Amend(trees) } else { PatchAction::Refresh(trees) };
        let text = rewrite_file(&fixture.objects, &[(&patches[0], action)]).unwrap();
        prop_assert!(text.starts_with(b"Top.") && text.ends_with(b"\nEnd."));
        prop_assert!(String::from_utf8_lossy(&text).contains("\nMiddle."));
        let applied = apply_patch(&fixture.objects, base, &load_listed_patch(&text).unwrap()[0]).unwrap();
        let is_correct = matches!(applied, ApplyResult::Changed { tree, .. } if tree == result);
        prop_assert!(is_correct, "{:?}", applied);
    }
}
