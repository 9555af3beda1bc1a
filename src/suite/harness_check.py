"""Cases with known outcomes, to verify that the patched unittest and regrtest report them.

The interpreter under test runs this as a test module, so it must support Python 3.7. A case's
name starts with `test_fails` or `test_skips`, or it is `test_passes`; the module also alters the
environment and leaks references.
"""

from __future__ import annotations

import importlib
import os
import unittest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Each assertion method, with arguments for which it must fail.
FAILING_ARGUMENTS: dict[str, tuple[object, ...]] = {
    "assertAlmostEqual": (1.0, 2.0),
    "assertCountEqual": ([1], [2]),
    "assertDictEqual": ({1: 1}, {1: 2}),
    "assertEqual": (1, 2),
    "assertFalse": (True,),
    "assertGreater": (1, 1),
    "assertGreaterEqual": (1, 2),
    "assertIn": (1, []),
    "assertIs": (1, None),
    "assertIsInstance": (1, str),
    "assertIsNone": (1,),
    "assertIsNot": (None, None),
    "assertIsNotNone": (None,),
    "assertLess": (1, 1),
    "assertLessEqual": (2, 1),
    "assertListEqual": ([1], [2]),
    "assertMultiLineEqual": ("a\n", "b\n"),
    "assertNotAlmostEqual": (1.0, 1.0),
    "assertNotEqual": (1, 1),
    "assertNotIn": (1, [1]),
    "assertNotIsInstance": (1, int),
    "assertNotRegex": ("a", "a"),
    "assertRaises": (KeyError, int),
    "assertRaisesRegex": (ValueError, "other message", int, "x"),
    "assertRegex": ("a", "b"),
    "assertSetEqual": ({1}, {2}),
    "assertTrue": (False,),
    "assertTupleEqual": ((1,), (2,)),
    "assertWarns": (UserWarning, int),
    "fail": (),
}
LEAKED_OBJECTS: list[object] = []


class Outcomes(unittest.TestCase):
    def test_passes(self) -> None:
        os.environ["CPATCH_HARNESS_CHECK"] = "1"
        LEAKED_OBJECTS.extend(object() for _ in range(100))

    def test_fails_with_an_error(self) -> None:
        raise KeyError

    def test_fails_in_a_subtest(self) -> None:
        with self.subTest():
            raise AssertionError

    def test_fails_in_a_cleanup(self) -> None:
        self.addCleanup(int, "x")

    def test_fails_with_another_exception_than_asserted(self) -> None:
        with self.assertRaises(KeyError):
            raise ValueError

    def test_fails_in_a_child_process(self) -> None:
        helper = importlib.import_module("test.support.script_helper")
        helper.assert_python_ok("-S", "-c", "raise SystemExit(1)")

    @unittest.expectedFailure
    def test_fails_as_an_unexpected_success(self) -> None:
        pass

    @unittest.skip("by decorator")
    def test_skips_by_decorator(self) -> None:
        pass

    def test_skips_by_exception(self) -> None:
        self.skipTest("by exception")


class FailingFixture(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        raise KeyError

    def test_fails_in_class_set_up(self) -> None:
        pass


class FailingTearDown(unittest.TestCase):
    def tearDown(self) -> None:
        raise KeyError

    def test_fails_in_tear_down(self) -> None:
        pass


def create_assertion_case(method: str) -> Callable[[unittest.TestCase], object]:
    return lambda case: getattr(case, method)(*FAILING_ARGUMENTS[method])


for method_name in FAILING_ARGUMENTS:
    setattr(Outcomes, f"test_fails_in_{method_name}", create_assertion_case(method_name))


def load_tests(loader: Any, suite: Any, _pattern: object) -> Any:
    """Adds the cases that need doctest and asyncio, unless the revision cannot import those."""

    async def raise_error(_case: object) -> None:
        raise KeyError

    def create_async_cases() -> Any:
        methods = {"__module__": __name__, "test_fails_in_a_coroutine": raise_error}
        return loader.loadTestsFromTestCase(
            type("Coroutines", (unittest.IsolatedAsyncioTestCase,), methods)
        )

    def create_doctest_case() -> Any:
        doctest = importlib.import_module("doctest")
        name = f"{__name__}.test_fails_in_a_doctest"
        example = doctest.DocTestParser().get_doctest(">>> 1\n2\n", {}, name, __file__, 0)
        return doctest.DocTestCase(example)

    for create_cases in (create_async_cases, create_doctest_case):
        try:
            suite.addTest(create_cases())
        except Exception:
            pass  # A test that needs the module cannot import it either, and so cannot pass.
    return suite
