"""Run by test_ray.py: detects on a two-node cluster, and loses one node part of the way through.

usage: ray_cluster.py MODEL FOLDER, where FOLDER holds images/ and receives the results.
"""

import fcntl
import json
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import foveal
import foveal.ray


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in an empty namespace"
    set_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def stalling_actor(node_id, stalled):
    """An actor that, on that node, finishes one block and then stalls in the middle of the next."""

    class Actor(foveal.ray._Actor):
        calls = 0

        def __call__(self, table):
            self.calls += 1
            if ray.get_runtime_context().get_node_id() == node_id and self.calls == 4:
                stalled.touch()
                threading.Event().wait()
            # The other node must not finish the job before that.
            while ray.get_runtime_context().get_node_id() != node_id and not stalled.exists():
                time.sleep(0.05)
            return super().__call__(table)

    return Actor


def main():
    model, folder = sys.argv[1], Path(sys.argv[2])
    bring_up_loopback()
    cluster = Cluster()
    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1"}
    quick_notice = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
    cluster.add_node(include_dashboard=False, _system_config=quick_notice, **node)
    worker = cluster.add_node(**node)
    ray.init(cluster.address, _node_ip_address="127.0.0.1")
    report = {"addresses": [node["NodeManagerAddress"] for node in ray.nodes()]}

    def kill_worker():
        while not (folder / "stalled").exists():
            time.sleep(0.05)
        report["visible_at_kill"] = (folder / "results").exists()
        cluster.remove_node(worker, allow_graceful=False)

    try:
        threading.Thread(target=kill_worker, daemon=True).start()
        foveal.ray._Actor = stalling_actor(worker.node_id, folder / "stalled")
        paths = sorted((folder / "images").iterdir())
        foveal.ray.run(foveal.Detector, model, paths, folder / "results", batch_size=2)
        report["alive"] = sorted(node["Alive"] for node in ray.nodes())
        (folder / "report.json").write_text(json.dumps(report))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
