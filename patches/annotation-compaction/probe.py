"""Fails unless this interpreter keeps annotations as a shared tuple until they are read."""

import gc
import importlib.util
from typing import Any, Dict

SOURCE = """
from __future__ import annotations
def first(a: int, b: str) -> None: pass
class Class:
    def second(a: int, b: str) -> None: pass
"""
PAIRS = ("a", "int", "b", "str", "return", "None")

module: Dict[str, Any] = {}
exec(SOURCE, module)
functions = [module["first"], module["Class"].second]
stored = [referent for referent in gc.get_referents(*functions) if referent == PAIRS]
assert len(stored) == 2 and stored[0] is stored[1], stored
assert functions[0].__annotations__ == {"a": "int", "b": "str", "return": "None"}

magic = int.from_bytes(importlib.util.MAGIC_NUMBER[:2], "little")
assert magic > 10000, "importlib was not frozen again"
