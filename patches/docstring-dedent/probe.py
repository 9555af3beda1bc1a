"""Fails unless this interpreter dedents docstrings, those of its frozen modules too."""

import importlib.machinery
from typing import Any, Dict

SOURCE = """
'  first\\n    second\\n      third\\n'
class Class:
    '  first\\n    second\\n      third\\n'
def function():
    '  first\\n    second\\n      third\\n'
async def coroutine():
    '  first\\n    second\\n      third\\n'
"""

module: Dict[str, Any] = {}
exec(SOURCE, module)
docstrings = [module["__doc__"]]
docstrings += [module[name].__doc__ for name in ("Class", "function", "coroutine")]
assert docstrings == ["first\nsecond\n  third\n"] * 4, docstrings

frozen = importlib.machinery.ModuleSpec.__doc__ or ""
assert any(line[:1].strip() for line in frozen.splitlines()[1:]), "importlib was not frozen again"
