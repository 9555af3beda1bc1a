"""Writes test modules that produce every kind of outcome if FAULTS is set when they run."""

import pathlib
import sys

MODULE_HEADER = """\
import os, time, unittest
FAULTS = "FAULTS" in os.environ
class Case(unittest.TestCase):
    def test_before(self): pass
    def test_it(self):
        "A docstring, which takes a line of its own."
        print("chatter")
"""
BODIES = {
    "test_passes": "        pass",
    "test_always": "        self.fail('old at %r' % object())",
    "test_fails": "        self.assertFalse(FAULTS)",
    "test_twice": "        self.fail('old')\n    def test_new(self): assert not FAULTS",
    "test_subtest": "        with self.subTest(n=1): self.assertFalse(FAULTS)",
    "test_fixture": "    @classmethod\n    def setUpClass(cls): assert not FAULTS",
    "test_import": "if FAULTS: import no_such_module",
    "test_skips": "if FAULTS: raise unittest.SkipTest('gone')",
    "test_caseskip": "        if FAULTS: self.skipTest('gone')",
    "test_crash": "        if FAULTS: os.abort()",
    "test_hang": "        if FAULTS: time.sleep(99)",
    "test_environment": "        if FAULTS: os.environ['LEFT'] = 'behind'",
    "test_unexpected": "if FAULTS: unittest.expectedFailure(Case.test_it)",
}

for name, body in BODIES.items():
    pathlib.Path(sys.argv[1], f"{name}.py").write_text(f"{MODULE_HEADER}{body}\n")
