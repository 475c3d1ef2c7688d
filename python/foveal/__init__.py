"""Vision inference from photo to answer, on an NVIDIA GPU or the CPU."""

from ._native import *  # noqa: F403
from ._native import __version__ as __version__
from ._paths import cmake_dir as cmake_dir
