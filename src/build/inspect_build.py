"""Prints this interpreter's directories and import paths, and the missing modules in argv."""

import importlib
import os
import site
import sys
import sysconfig


def is_missing(module: str) -> bool:
    try:
        importlib.import_module(module)
    except Exception:
        return True
    return False


print("library", os.path.realpath(os.__file__))
print("sources", os.path.realpath(sysconfig.get_config_var("srcdir")))
print("objects", os.path.realpath(sysconfig.get_config_var("abs_builddir")))
for path in sys.path + site.getsitepackages():
    print("import-path", os.path.realpath(path))
for name in filter(is_missing, sys.argv[1:]):
    print("missing", name)
