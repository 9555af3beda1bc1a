use cpatch::model::error::Exit;
use cpatch::patch::diff::{ApplyResult, apply_patch};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{collection::vec, option};

use super::fixture::{BASE_FILES, EDIT_DIFF, Fixture, assert_bad_input, format_mail};

type Files = Vec<(&'static str, Vec<u8>)>;

/// Uses few distinct lines, so that context repeats, including some that resemble diff syntax.
fn generate_content() -> impl Strategy<Value = Vec<u8>> {
    let lines: &[&[u8]] =
        &[b"a\n", b"b\n", b"\n", b"c\r\n", b"\xe9", b"-- a/x\n", b"++ b/x\n", b"- \n", b"\\ x\n"];
    prop_oneof![5 => vec(select(lines), 0..30).prop_map(|lines| lines.concat()), 1 => vec(0..4u8, 0..200)]
}

fn generate_files() -> impl Strategy<Value = Files> {
    let generate_file =
        |names: &'static [&str]| option::weighted(0.8, (select(names), generate_content()));
    [generate_file(&["x", "x*", "x/y"]), generate_file(&["Lib/a b"]), generate_file(&["Lib/é\"\t"])]
        .prop_map(|files| files.into_iter().flatten().chain([("Lib/keep", Vec::new())]).collect())
}

/// The second version is the first with small edits, so that the diff has several hunks with
/// context.
fn generate_related_files() -> impl Strategy<Value = (Files, Files)> {
    let lines = vec((select(&["a\n", "b\n", "c\n"][..]), 0..16u8), 1..60);
    lines.prop_map(|lines| {
        let omit_lines_with_tag = |omitted_tag| {
            let kept = lines.iter().filter(|(_, tag)| *tag != omitted_tag);
            vec![("x", kept.flat_map(|(line, _)| line.bytes()).collect())]
        };
        (omit_lines_with_tag(0), omit_lines_with_tag(1))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_diff_applies_once_and_is_reversible(
        (old, new) in prop_oneof![(generate_files(), generate_files()), generate_related_files()]
    ) {
        let fixture = Fixture::new();
        let old = fixture.create_tree(&old);
        let new = fixture.create_tree(&new);
        prop_assume!(old != new);
        let diff = fixture.objects.format_diff(old, new).unwrap();
        prop_assert_eq!(fixture.apply_text(old, &diff).unwrap(), ApplyResult::Changed { tree: new, notes: vec![] });
        prop_assert_eq!(fixture.apply_text(new, &diff).unwrap(), ApplyResult::Upstream);
        let reversed = fixture.load_text("series", "fix.patch -R").unwrap();
        let reverted = apply_patch(&fixture.objects, new, &reversed[0]).unwrap();
        prop_assert_eq!(reverted, ApplyResult::Changed { tree: old, notes: vec![] });
    }

    #[test]
    fn a_diff_truncated_inside_a_hunk_never_applies_silently((old, new) in generate_related_files(), truncation_point: Index) {
        let fixture = Fixture::new();
        prop_assume!(old != new);
        let diff = fixture.objects.format_diff(fixture.create_tree(&old), fixture.create_tree(&new)).unwrap();
        let diff = String::from_utf8(diff).unwrap();
        // At least two bytes are removed, since a last line without only its newline is still
        // valid.
        let start = diff.rfind("\n@@ ").unwrap() + 2;
        let end = diff.len() - 2;
        let truncated_diff = &diff[..start + truncation_point.index(end - start)];
        match fixture.apply_text(fixture.create_tree(&old), truncated_diff) {
            Ok(ApplyResult::Changed { notes, .. }) => {
                prop_assert!(notes.iter().any(|note| note.to_string().contains("the patch ends within")));
            }
            Ok(ApplyResult::Conflict(_)) => {}
            other => assert_bad_input(other, "fix.patch:"),
        }
    }

    #[test]
    fn a_corrupted_patch_yields_a_result_or_a_bad_input_error(
        new in generate_files(),
        mutations in vec((any::<Index>(), 0..4usize, select(&b"\n\r\0 \"\\/.-+@,09\xff"[..])), 1..4),
    ) {
        let fixture = Fixture::new();
        let old = fixture.create_tree(BASE_FILES);
        let diff = fixture.objects.format_diff(fixture.create_tree(&[("z", "\0")]), fixture.create_tree(&new)).unwrap();
        let mut text = [format_mail("Fix", EDIT_DIFF).into_bytes(), diff].concat();
        for (position, removed_count, byte) in mutations {
            let offset = position.index(text.len() - removed_count);
            text.splice(offset..offset + removed_count, [byte]);
        }
        for name in ["fix.patch", "series"] {
            let applied = fixture.load_text(name, &text).and_then(|patches| apply_patch(&fixture.objects, old, &patches[0]));
            if let Err(error) = applied {
                prop_assert_eq!(Exit::from_error(&error), Exit::BadInput, "{}", error);
            }
        }
    }
}
