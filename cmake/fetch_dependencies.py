"""Installs the C++ libraries listed in dependencies.txt into a folder. It needs no root."""

import argparse
import asyncio
import fcntl
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LIST = Path(__file__).with_name("dependencies.txt")
CHANNEL = "conda-forge"
RATTLER = "py-rattler==0.30.0"


def install_with_micromamba(packages: list[str], prefix: Path) -> None:
    command = ["micromamba", "create", "--yes", "--quiet", "--no-deps", "--prefix", str(prefix)]
    subprocess.run([*command, "--override-channels", "--channel", CHANNEL, *packages], check=True)


async def install_with_rattler(packages: list[str], prefix: Path) -> None:
    import rattler

    specs = ["{} =={} {}".format(*package.split("=")) for package in packages]
    found = await rattler.Gateway().query([CHANNEL], ["linux-64", "noarch"], specs, recursive=False)
    records = {record.name.normalized: record for folder in found for record in folder}
    if missing := [package for package in packages if package.split("=")[0] not in records]:
        raise LookupError(f"{CHANNEL} has no {', '.join(missing)}")
    await rattler.install(list(records.values()), prefix, show_progress=False)


def install(packages: list[str], prefix: Path) -> None:
    if shutil.which("micromamba"):
        install_with_micromamba(packages, prefix)
        return
    with tempfile.TemporaryDirectory() as folder:
        if importlib.util.find_spec("rattler") is None:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
            subprocess.run([*pip, RATTLER], check=True)
            sys.path.append(folder)
        asyncio.run(install_with_rattler(packages, prefix))


def fetch(prefix: Path) -> None:
    lines = (line.partition("#")[0].strip() for line in LIST.read_text().splitlines())
    packages = sorted(filter(None, lines))
    stamp = prefix / "foveal-dependencies.txt"
    if stamp.exists() and stamp.read_text().split() == packages:
        return
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("The pinned libraries are for Linux on x86-64. docs/install.md lists them.")

    unfinished = prefix.with_name(prefix.name + ".unfinished")
    if prefix.exists() and any(prefix.iterdir()) and not (stamp.exists() or unfinished.exists()):
        sys.exit(f"{prefix} holds other files. Name a new or empty folder.")
    print(f"Fetching {len(packages)} packages from {CHANNEL} into {prefix}", flush=True)
    unfinished.touch()
    shutil.rmtree(prefix, ignore_errors=True)
    install(packages, prefix)
    # Without the libraries that they need these copies cannot load, and would hide the system's.
    for name in ("libavif", "libcurl", "libheif"):
        for library in prefix.glob(f"lib/{name}.so*"):
            library.unlink()
    stamp.write_text("\n".join(packages) + "\n")
    unfinished.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    prefix = parser.parse_args().prefix.resolve()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    # Presets share the folder, and may be configured at the same time.
    fcntl.flock(os.open(prefix.parent, os.O_RDONLY), fcntl.LOCK_EX)
    fetch(prefix)


if __name__ == "__main__":
    main()
