use super::*;
use crate::model::outcome::ModuleResult;

const OLD_SOURCE: &str = "class A(TestCase):\n    def test_old(self): pass\n";

/// Appends `addition` to test_x, whose run has `A.test_old` as a passing case besides `cases`.
fn summarize_addition(addition: &str, cases: &[(&str, Outcome)]) -> TestExecution {
    let mut result = ModuleResult::from_module_outcome(Outcome::Passed);
    result.cases.insert("test.test_x.A.test_old".to_owned(), Outcome::Passed);
    for (name, outcome) in cases {
        result.cases.insert(format!("test.{name}"), outcome.clone());
    }
    summarize_result(&format!("{OLD_SOURCE}{addition}"), result)
}

fn summarize_result(new_source: &str, patched: ModuleResult) -> TestExecution {
    let file = TestFile {
        module: "test.test_x".to_owned(),
        owners: vec!["test_x".to_owned()],
        old: Outline::parse(OLD_SOURCE),
        new: Outline::parse(new_source),
    };
    let comparisons = [("test_x".to_owned(), Comparison { patched, ..Comparison::default() })];
    let read_module = |_: &str| {
        "class Derived(test_x.Mixin, TestCase): pass\nclass Other(TestCase): pass\n".to_owned()
    };
    summarize_execution(&[file], &comparisons.into(), &read_module)
}

fn list_omitted(execution: &TestExecution) -> Vec<String> {
    let mut lines = Vec::new();
    for (reason, names) in &execution.omitted {
        lines.extend(names.iter().map(|name| format!("{name}: {reason}")));
    }
    lines
}

#[test]
fn a_skipped_new_case_is_named_whether_or_not_another_ran() {
    let skipped = ("test_x.A.test_new", Outcome::skipped("no feature"));
    let addition = "    def test_new(self): pass\n";
    let execution = summarize_addition(addition, std::slice::from_ref(&skipped));
    assert_eq!(list_omitted(&execution), ["test.test_x.A.test_new: skipped (no feature)"]);
    assert!(execution.none_ran);

    let addition = format!("{addition}    def test_more(self): pass\n");
    let execution =
        summarize_addition(&addition, &[skipped, ("test_x.A.test_more", Outcome::Passed)]);
    assert_eq!(list_omitted(&execution).len(), 1);
    assert!(!execution.none_ran);
}

#[test]
fn a_passing_case_with_the_same_method_name_does_not_count() {
    let addition = "@skip\nclass B(TestCase):\n    def test_old(self): pass\n";
    assert!(
        summarize_addition(addition, &[("test_x.B.test_old", Outcome::skipped("class"))]).none_ran
    );
}

#[test]
fn a_new_subclass_or_a_changed_setup_changes_every_case_of_the_class() {
    assert!(
        summarize_addition(
            "@skip\nclass B(A): pass\n",
            &[("test_x.B.test_old", Outcome::skipped("class"))]
        )
        .none_ran
    );
    let setup = "    def setUp(self): self.skipTest('setup')\n";
    assert!(
        summarize_addition(setup, &[("test_x.A.test_old", Outcome::skipped("setup"))]).none_ran
    );
    assert!(!summarize_addition(setup, &[]).none_ran);
    let with_new_case = format!("{setup}    def test_new(self): pass\n");
    assert!(
        summarize_addition(&with_new_case, &[("test_x.A.test_new", Outcome::skipped("body"))])
            .none_ran
    );
}

#[test]
fn a_test_that_is_never_collected_is_named() {
    for (addition, name) in [
        ("class B:\n    def test_old(self): pass\n", "B.test_old"),
        ("def test_new(): pass\n", "test_new"),
        ("    def tset_new(self):\n        self.assertTrue(0)\n", "A.tset_new"),
        ("        def test_new(self): pass\n", "A.test_new"),
        ("    def test_old(self): new()\n    def test_old(self): pass\n", "A.test_old"),
        ("    def test_new(self): pass\nclass A(TestCase): pass\n", "A.test_new"),
    ] {
        let execution = summarize_addition(addition, &[]);
        assert_eq!(
            list_omitted(&execution),
            [format!("test.test_x.{name}: never collected by regrtest")]
        );
        assert!(execution.none_ran, "{addition}");
    }
}

#[test]
fn a_skipped_module_gives_its_reason_to_its_new_tests() {
    let source = format!("{OLD_SOURCE}    def test_new(self): pass\n");
    let execution = summarize_result(
        &source,
        ModuleResult::from_module_outcome(Outcome::skipped("Windows only")),
    );
    assert_eq!(list_omitted(&execution), ["test.test_x.A.test_new: skipped (Windows only)"]);
    assert!(execution.none_ran);
}

#[test]
fn a_mixin_method_runs_in_its_subclasses() {
    let addition = "class Mixin:\n    def test_new(self): pass\nclass B(Mixin, TestCase): pass\n";
    for (case, expected_none_ran) in [
        ("test_x.B.test_new", false),
        ("test_x.Frozen_Mixin.test_new", false),
        ("test_y.Derived.test_new", false),
        ("test_y.Other.test_new", true),
    ] {
        assert_eq!(
            summarize_addition(addition, &[(case, Outcome::Passed)]).none_ran,
            expected_none_ran,
            "{case}"
        );
    }
}

#[test]
fn comments_and_helpers_are_not_changed_tests() {
    for addition in ["    # Note.\n", "def test_helper(): pass\ntest_helper()\n"] {
        let execution = summarize_addition(addition, &[]);
        assert!(execution.omitted.is_empty() && !execution.none_ran, "{execution:?}");
    }
}

#[test]
fn a_support_module_is_run_through_generated_classes_or_as_a_script() {
    let mut patched = ModuleResult::from_module_outcome(Outcome::Passed);
    patched.cases.insert("test.test_y.WithThreadsTestPool.test_new".to_owned(), Outcome::Passed);
    let comparisons =
        [("test_y".to_owned(), Comparison { patched, ..Comparison::default() })].into();
    for (old_source, class, expected_none_ran) in [
        ("", "_TestPool", false),
        ("", "_TestLock", true),
        ("if __name__ == '__main__': main()\n", "_TestLock", false),
    ] {
        let file = TestFile {
            module: "test._test_shared".to_owned(),
            owners: Vec::new(),
            old: Outline::parse(old_source),
            new: Outline::parse(&format!(
                "class {class}:\n    def test_new(self): pass\n{old_source}"
            )),
        };
        let execution = summarize_execution(&[file], &comparisons, &|_| String::new());
        assert_eq!(execution.none_ran, expected_none_ran, "{class} {old_source}");
    }
}
