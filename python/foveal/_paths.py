"""Where the package's native parts lie."""

from pathlib import Path

from . import _native


def root() -> Path:
    """The folder of bin/ and lib/: the package in a wheel, else the one that holds python/."""
    package = Path(_native.__file__).parent
    return package if (package / "bin").is_dir() else package.parents[1]


def cmake_dir() -> str:
    """The value of `foveal_DIR` with which CMake's `find_package(foveal)` finds this copy."""
    return str(root() / "lib" / "cmake" / "foveal")
