"""Draws the results of networks.py as an SVG chart."""

import argparse
import io
import json
from pathlib import Path

import matplotlib.pyplot as plt
from harness import Row, write_atomically

# Prefixes of runners' names.
_NOT_PEERS = ("foveal", "floor", "latency")


def draw(results: Row) -> bytes:
    rows = [row for row in results["rows"] if "ms" in row]
    groups = {
        "batch 1": [row for row in rows if row["batch"] == 1],
        "large batch": [row for row in rows if row["batch"] > 1],
    }
    groups = {title: group for title, group in groups.items() if group}
    height = 1 + 0.5 * len({row["network"] for row in rows})
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "foveal", "font.size": 10})
    figure, panels = plt.subplots(
        1, len(groups), figsize=(4.8 * len(groups), height), layout="constrained", squeeze=False
    )
    for panel, (title, here) in zip(panels[0], groups.items(), strict=True):
        ours = {(r["network"], r["batch"]): r["ms"] for r in here if r["runner"] == "foveal"}
        ours = dict(sorted(ours.items()))
        for place, (case, ms) in enumerate(ours.items()):
            label = f"{ms:.3g} ms"
            times = [
                r["ms"]
                for r in here
                if (r["network"], r["batch"]) == case and not r["runner"].startswith(_NOT_PEERS)
            ]
            if times:
                peer = panel.barh(place + 0.2, min(times), 0.38, color="#a8b0ba")
                panel.bar_label(peer, [f"{min(times):.3g} ms"], padding=3)
                label += f" ({min(times) / ms:.2f}x)"
            bar = panel.barh(place - 0.2, ms, 0.38, color="#1668c4")
            panel.bar_label(bar, [label], padding=3)
        panel.set_yticks(range(len(ours)), [n if b == 1 else f"{n}, {b}" for n, b in ours])
        panel.set(title=title, xticks=[])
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
