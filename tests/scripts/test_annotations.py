"""Tests of annotation-compaction. regrtest runs this on the patched interpreter."""

import ctypes
import dis
import gc
import unittest

FUTURE = "from __future__ import annotations\n"
SIGNATURE = "def f(a: int, /, b: str, *c: list, d: set, **e: dict) -> None: pass"

get_annotations = ctypes.pythonapi.PyFunction_GetAnnotations
get_annotations.argtypes = [ctypes.py_object]
get_annotations.restype = ctypes.c_void_p  # The reference is borrowed.


def execute_source(source):
    namespace = {}
    exec(source, namespace)
    return namespace


class AnnotationsTest(unittest.TestCase):
    def test_values_and_their_order(self):
        expected = {"b": str, "a": int, "c": list, "d": set, "e": dict, "return": None}
        self.assertEqual(
            list(execute_source(SIGNATURE)["f"].__annotations__.items()), [*expected.items()]
        )
        as_text = execute_source(FUTURE + SIGNATURE)["f"].__annotations__
        self.assertEqual(list(as_text), list(expected))
        self.assertEqual(as_text["return"], "None")

    def test_postponed_annotations_are_one_constant(self):
        code = compile(FUTURE + "def f(a: int, b: int) -> int: pass", "f.py", "exec")
        self.assertIn(("a", "int", "b", "int", "return", "int"), code.co_consts)
        self.assertNotIn("int", code.co_consts)
        self.assertEqual([i for i in dis.get_instructions(code) if "BUILD" in i.opname], [])

    def test_functions_that_share_a_tuple_get_their_own_dicts(self):
        namespace = execute_source(FUTURE + "def f(a: int): pass\ndef g(a: int): pass")
        namespace["f"].__annotations__["a"] = "changed"
        self.assertEqual(namespace["f"].__annotations__, {"a": "changed"})
        self.assertEqual(namespace["g"].__annotations__, {"a": "int"})

    def test_private_names_are_mangled(self):
        for prefix in ("", FUTURE):
            method = execute_source(prefix + "class C:\n def f(self, __a: 1): pass")["C"].f
            self.assertEqual(list(method.__annotations__), ["_C__a"])

    def test_the_c_api_returns_the_dict(self):
        function = execute_source("def f(a: int): pass")["f"]
        address = get_annotations(function)
        self.assertEqual(address, id(function.__annotations__))
        self.assertEqual(function.__annotations__, {"a": int})

    def test_setting_and_deleting_before_the_first_read(self):
        first, second = (execute_source(SIGNATURE)["f"] for _ in range(2))
        first.__annotations__ = {"x": 1}
        del second.__annotations__
        self.assertEqual((first.__annotations__, second.__annotations__), ({"x": 1}, {}))
        with self.assertRaises(TypeError):
            first.__annotations__ = ("x", 1)

    def test_a_finalizer_may_replace_them_during_the_first_read(self):
        function = execute_source("def f(a: [1]): pass")["f"]

        class AnnotationReplacer:
            def __del__(self):
                function.__annotations__ = {"meddled": True}

        self.addCleanup(gc.set_threshold, *gc.get_threshold())
        gc.collect()
        spare_dicts = [{} for _ in range(200)]  # A dict from the free list starts no collection.
        replacer = AnnotationReplacer()
        replacer.cycle = replacer
        del replacer
        gc.set_threshold(1)
        annotations = function.__annotations__
        del spare_dicts
        self.assertEqual(annotations, {"meddled": True})

    def test_many_annotations(self):
        source = "def f({}): pass".format(", ".join(f"a{n}: {n}" for n in range(400)))
        self.assertEqual(execute_source(source)["f"].__annotations__["a399"], 399)
        self.assertEqual(execute_source(FUTURE + source)["f"].__annotations__["a399"], "399")
