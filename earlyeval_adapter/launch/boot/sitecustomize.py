"""Python imports this at start-up, because `earlyeval run` puts its folder on PYTHONPATH.

A launched script may call any Python, so this must run even on 2.7.
"""

import os
import sys

if sys.version_info >= (3, 7):  # noqa: UP036 (no host runs on an older one)
    __import__("_earlyeval_boot").start()

# Python runs only the first sitecustomize on the path, so run the one that this one hides.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # noqa: PTH120
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
