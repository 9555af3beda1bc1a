"""Prints the magic number, and a digest of the bytecode of the files in `sys.argv`."""

import importlib.util
import sys
import types
import zlib


def serialize_constant(constant: object) -> str:
    if isinstance(constant, types.CodeType):
        return ascii((constant.co_code, constant.co_names, serialize_constant(constant.co_consts)))
    if isinstance(constant, tuple):
        return ascii([serialize_constant(item) for item in constant])
    if isinstance(constant, frozenset):
        return ascii(sorted(serialize_constant(item) for item in constant))
    return ascii(constant)


digest = 0
for path in sys.argv[1:]:
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    digest = zlib.crc32(serialize_constant(code).encode(), digest)
print(importlib.util.MAGIC_NUMBER.hex(), digest)
