"""Prints what clang-tidy must read to cover some source files, the longest first.

Most of its time goes to the headers, so it reads the unity files that include the sources.
"""

import json
import re
import sys
from pathlib import Path


def main(build: Path, sources: list[Path]) -> None:
    unit_of = {source: source for source in sources}
    for command in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(command["file"])
        if unit.parent.name == "Unity":
            for name in re.findall(r'^#include "(.+)"', unit.read_text(), re.MULTILINE):
                unit_of[Path(name).resolve()] = unit
    sizes = dict.fromkeys((unit_of[source] for source in sources), 0)
    for source in sources:
        sizes[unit_of[source]] += source.stat().st_size
    print(*sorted(sizes, key=lambda unit: -sizes[unit]), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name).resolve() for name in sys.argv[2:]])
