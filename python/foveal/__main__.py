"""The `foveal` command, which is a native program beside the library."""

import os
import signal
import sys
from pathlib import Path

from . import _native


def main() -> None:
    package = Path(_native.__file__).parent
    # A wheel holds bin/ itself; a build or install tree holds it beside python/.
    root = package if (package / "bin").is_dir() else package.parents[1]
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(root / "bin" / "foveal", ["foveal", *sys.argv[1:]])


if __name__ == "__main__":
    main()
