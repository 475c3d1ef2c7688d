"""Draws the results of networks.py as an SVG chart."""

import argparse
import io
import json
from pathlib import Path

import matplotlib.pyplot as plt
from harness import Row, write_atomically

_NOT_PEERS = ("foveal", "floor", "latency")


def draw(results: Row) -> bytes:
    rows = [row for row in results["rows"] if "ms" in row]
    batches = sorted({row["batch"] for row in rows if row["runner"] == "foveal"})
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "foveal", "font.size": 10})
    figure, panels = plt.subplots(
        1, len(batches), figsize=(4.8 * len(batches), 3.6), layout="constrained", squeeze=False
    )
    for panel, batch in zip(panels[0], batches, strict=True):
        here = [row for row in rows if row["batch"] == batch]
        ours = {row["network"]: row["ms"] for row in here if row["runner"] == "foveal"}
        for place, (network, ms) in enumerate(ours.items()):
            label = f"{ms:.3g} ms"
            times = [
                r["ms"] for r in here if r["network"] == network and r["runner"] not in _NOT_PEERS
            ]
            if times:
                peer = panel.barh(place + 0.2, min(times), 0.38, color="#a8b0ba")
                panel.bar_label(peer, [f"{min(times):.3g} ms"], padding=3)
                label += f" ({min(times) / ms:.2f}x)"
            bar = panel.barh(place - 0.2, ms, 0.38, color="#1668c4")
            panel.bar_label(bar, [label], padding=3)
        panel.set_yticks(range(len(ours)), list(ours))
        panel.set(title=f"batch {batch}", xticks=[])
        panel.set_ylim(len(ours) - 0.5, -0.5)
        panel.margins(x=0.3)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    card = results["machine"]["card"]
    figure.suptitle(f"foveal (blue) and the fastest PyTorch set-up (grey), fp16, {card}")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="networks.json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    write_atomically(arguments.chart, draw(json.loads(arguments.results.read_text())))


if __name__ == "__main__":
    main()
