"""Prints a digest of each docstring as this interpreter compiles it.

docstrings.py collect LIB > FILE    the raw docstrings below LIB, and seeded random ones
docstrings.py compile FILE          one line for each
"""

import ast
import json
import pathlib
import random
import sys
import warnings
import zlib

TEMPLATE = """{0}
class Class:
    {0}
def function():
    {0}
async def coroutine():
    {0}
"""
FRAGMENTS = [
    " ",
    "  ",
    "    ",
    "\t",
    "\n",
    "\n",
    "\n\n",
    "\r",
    "\x0c",
    "\0",
    "a",
    "é",
    "€",
    "\U0001f40d",
]
DOCSTRING_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def collect_docstrings(library):
    warnings.simplefilter("ignore")
    for path in sorted(pathlib.Path(library).rglob("*.py")):
        try:
            tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            continue
        for node in ast.walk(tree):
            text = (
                ast.get_docstring(node, clean=False) if isinstance(node, DOCSTRING_NODES) else None
            )
            # The oracle rejects lone surrogates.
            if text is not None and not any("\ud800" <= c <= "\udfff" for c in text):
                yield text
    generator = random.Random(2019)
    for _ in range(5000):
        yield "".join(generator.choices(FRAGMENTS, k=generator.randrange(25)))


def compute_digest(text):
    namespace = {}
    exec(TEMPLATE.format(ascii(text)), namespace)
    compiled = [namespace["__doc__"]]
    compiled += [namespace[name].__doc__ for name in ("Class", "function", "coroutine")]
    return zlib.crc32(ascii(compiled).encode()), compiled[0] != text


if sys.argv[1] == "collect":
    json.dump(sorted(set(collect_docstrings(sys.argv[2]))), sys.stdout)
else:
    for text in json.loads(pathlib.Path(sys.argv[2]).read_text()):
        print(*compute_digest(text), ascii(text[:60]))
