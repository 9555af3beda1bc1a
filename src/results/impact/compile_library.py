"""Compiles every file of the library, so that a trace shows which C functions produce bytecode.

Usage: compile_library.py LIBRARY_DIRECTORY TRACE_FILE
"""

import marshal
import os
import sys

for parent, _, names in os.walk(sys.argv[1]):
    for name in names:
        if name.endswith(".py"):
            with open(os.path.join(parent, name), "rb") as file:
                try:
                    marshal.dumps(compile(file.read(), name, "exec"))
                except (SyntaxError, ValueError):
                    pass  # Some test data is invalid on purpose.
# A stat() of this file makes the supervisor write the trace to it.
os.path.exists(sys.argv[2])
