"""Edge cases of docstring-dedent. regrtest runs this on the patched interpreter."""

import ast
import unittest


def compile_docstring(text, **options):
    namespace = {}
    exec(compile(f"def f():\n    {text!a}", "f.py", "exec", **options), namespace)
    return namespace["f"].__doc__


class DedentTest(unittest.TestCase):
    def test_lone_surrogates_are_preserved(self):
        self.assertEqual(compile_docstring(" \ud800\n  \udfff\n   x"), "\ud800\n\udfff\n x")

    def test_every_character_width(self):
        for letter in "a\xe9\u20ac\U0001f40d":
            self.assertEqual(compile_docstring(f"\n\t{letter}\n\n\t"), f"\n{letter}\n\n")

    def test_whitespace_only(self):
        self.assertEqual(
            [compile_docstring(text) for text in ("", "   ", " \n  ")], ["", "", "\n  "]
        )

    def test_docstrings_are_still_dropped_by_oo(self):
        self.assertIsNone(compile_docstring("a\n  b", optimize=2))

    def test_the_ast_keeps_its_text(self):
        tree = ast.parse("'a\\n  b'\nclass C:\n  'a\\n  b'\ndef f():\n  'a\\n  b'")
        before = ast.dump(tree)
        namespace = {}
        exec(compile(tree, "f.py", "exec"), namespace)
        self.assertEqual(ast.dump(tree), before)
        self.assertEqual(ast.get_docstring(tree, clean=False), "a\n  b")
        self.assertEqual(namespace["C"].__doc__, "a\nb")

    def test_an_equal_string_constant_is_unchanged(self):
        namespace = {}
        exec("def f():\n  'a\\n  b'\n  return 'a\\n  b'", namespace)
        self.assertEqual((namespace["f"].__doc__, namespace["f"]()), ("a\nb", "a\n  b"))
