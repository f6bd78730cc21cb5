"""Python imports this at start-up, because `earlyeval run` puts its folder on PYTHONPATH."""

import sys

import _earlyeval_boot  # type: ignore[import-not-found]

_earlyeval_boot.start()

# Python runs only the first sitecustomize on the path, so run the one that this one hides.
sys.path[:] = [entry for entry in sys.path if entry != _earlyeval_boot.FOLDER]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
