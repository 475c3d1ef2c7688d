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


def actor_nodes():
    actors = ray._private.state.actors().values()
    return {
        actor["Address"]["NodeID"]
        for actor in actors
        if actor["State"] == "ALIVE" and "_Actor" in actor["ActorClassName"]
    }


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
        while not (list(folder.glob(".results.*/*.parquet")) and worker.node_id in actor_nodes()):
            time.sleep(0.02)
        report["files_at_kill"] = len(list(folder.glob(".results.*/*.parquet")))
        cluster.remove_node(worker, allow_graceful=False)

    try:
        threading.Thread(target=kill_worker, daemon=True).start()
        paths = sorted((folder / "images").iterdir())
        options = {"batch_size": 4, "cpus_per_actor": 0.5, "recipe": "yolox"}
        foveal.ray.run(foveal.Detector, model, paths, folder / "results", **options)

        encoded = ray.data.from_items([{"id": 7, "data": paths[0].read_bytes()}])
        results = foveal.ray.apply(foveal.Detector, model, encoded, column="data", **options)
        report["from_bytes"] = results.take_all()
        (folder / "report.json").write_text(json.dumps(report, default=lambda x: x.tolist()))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
