"""Old Pythons must be able to read this file, so that they get the message and not a traceback."""

import platform
import sys

OLDEST, NEWEST = (3, 11), (3, 14)  # vLLM's own range

if not OLDEST <= sys.version_info[:2] <= NEWEST:
    sys.exit(
        "Error: this is Python " + platform.python_version() + " and guardeval needs 3.11 to 3.14:"
        " name another, as in `make PYTHON=python3.12 ...`."
    )

from scripts.targets import make  # noqa: E402

make(sys.argv[1])
