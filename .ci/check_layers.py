"""Fails if a folder of src/ includes a header from one that comes after it in LAYERS."""

import re
import sys
from pathlib import Path

# docs/architecture.md says what each holds.
LAYERS = [
    "core",
    "formats",
    "graph",
    "gpu",
    "vision",
    "backends",
    "engine",
    "media",
    "tasks",
    "pipeline",
    "tools",
]
SOURCES = Path(__file__).resolve().parents[1] / "src"
INCLUDE = re.compile(r'^#include "((\w+)/[^"]+)"', re.MULTILINE)


def faults_in(path: Path) -> list[str]:
    name = path.relative_to(SOURCES)
    if name.parts[0] not in LAYERS:
        return [f"src/{name} is in no layer"]
    allowed = ["foveal", *LAYERS[: LAYERS.index(name.parts[0]) + 1]]
    return [
        f"src/{name} includes {header}, which is in a later layer"
        for header, layer in INCLUDE.findall(path.read_text())
        if layer not in allowed
    ]


def main() -> None:
    paths = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".cpp", ".h", ".cuh"))
    if faults := [fault for path in paths for fault in faults_in(path)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
