#!/usr/bin/env python3
"""Write the benchmark workload: a large, realistic cluster and the calls a scheduler makes on it.

    generate.py OUT [--nodes 5000] [--pods 150000] [--calls 200] [--seed 1]

OUT/cluster.json      what `kubectl get nodes,pods -A -o json` prints
OUT/names.jsonl       filter and prioritize calls with every node's name (nodeCacheCapable: true)
OUT/full-nodes.jsonl  two such pairs with whole Node objects (nodeCacheCapable: false)

Pending pods come from 50 workloads, and every call lists the nodes in a new order, as a scheduler does.
"""

import argparse
import json
import random
import uuid
from pathlib import Path

STAMP = "2026-01-01T00:00:00Z"
TEAMS = [f"team-{letter}" for letter in "abcdefghij"]
SIZES = [(16, 64), (32, 128), (48, 192), (64, 256)]
TAINTS = [  # share of the nodes, taint
    (0.02, {"key": "cni.istio.io/not-ready", "effect": "NoSchedule"}),
    (0.03, {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}),
    (0.08, {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}),
    (0.05, {"key": "DeletionCandidateOfClusterAutoscaler", "value": "1", "effect": "PreferNoSchedule"}),
]


def metadata(rng, name, **more):
    return {
        "name": name,
        "uid": str(uuid.UUID(int=rng.getrandbits(128))),
        "resourceVersion": str(rng.randrange(10**8)),
        "creationTimestamp": STAMP,
        **more,
    }


def make_node(rng, index):
    name = f"ip-10-{index // 65536}-{index // 256 % 256}-{index % 256}.eu-west-1.compute.internal"
    cpu, memory = rng.choice(SIZES)
    taints = [taint for share, taint in TAINTS if rng.random() < share]
    allocatable = {
        "cpu": f"{cpu * 1000 - 110}m",
        "memory": f"{memory * 1048576 - 3000000}Ki",
        "ephemeral-storage": "95491281146",
        "pods": "110",
    }
    if any(taint["key"] == "nvidia.com/gpu" for taint in taints):
        allocatable["nvidia.com/gpu"] = "8"
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": rng.choice(["amd64"] * 4 + ["arm64"]),
        "node.kubernetes.io/instance-type": f"m7i.{cpu // 4}xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": f"eu-west-1{rng.choice('abc')}",
        "karpenter.sh/capacity-type": rng.choice(["spot", "on-demand"]),
        "pool": rng.choice(["general"] * 19 + ["team-a"]),
        "clearance": str(rng.choice([1] + [3] * 19)),
    }
    states = {
        "MemoryPressure": False,
        "DiskPressure": False,
        "PIDPressure": False,
        "KernelDeadlock": rng.random() < 0.005,
        "Ready": True,
    }
    images = [
        {
            "names": [
                f"registry.example/app-{n}@sha256:{rng.getrandbits(256):064x}",
                f"registry.example/app-{n}:v1.{n}",
            ],
            "sizeBytes": 10**8 + n,
        }
        for n in range(25)
    ]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata(rng, name, labels=labels, annotations={"node.alpha.kubernetes.io/ttl": "0"}),
        "spec": {"providerID": f"aws:///eu-west-1a/i-{index:017x}", **({"taints": taints} if taints else {})},
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "images": images,
            "conditions": [
                {
                    "type": kind,
                    "status": str(on),
                    "reason": f"Kubelet{kind}",
                    "message": "reported",
                    "lastHeartbeatTime": STAMP,
                    "lastTransitionTime": STAMP,
                }
                for kind, on in states.items()
            ],
            "nodeInfo": {
                "kernelVersion": rng.choice(["5.10.230"] + ["6.1.119"] * 29),
                "kubeletVersion": "v1.34.3",
                "osImage": "Amazon Linux 2023",
            },
        },
    }


def make_workload(rng, index):
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    if index % 10 == 0:
        tolerations.append({"operator": "Exists"})
    return {
        "app": f"app-{index}",
        "namespace": rng.choice(TEAMS),
        "tolerations": tolerations,
        "cpu": f"{rng.choice([50, 100, 250, 500])}m",
        "memory": f"{rng.choice([128, 256, 512, 1024])}Mi",
        "clearance": str(rng.choice([1, 2])),
    }


def make_pod(rng, workload, node=None):
    app = workload["app"]
    container = {
        "name": "app",
        "image": f"registry.example/{app}:v1",
        "env": [{"name": f"SETTING_{n}", "value": "some value"} for n in range(6)],
        "resources": {"requests": {"cpu": workload["cpu"], "memory": workload["memory"]}},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata(
            rng,
            f"{app}-{rng.getrandbits(48):012x}",
            namespace=workload["namespace"],
            labels={"app": app, "clearance": workload["clearance"]},
            ownerReferences=[owner],
        ),
        "spec": {
            "containers": [container],
            "tolerations": workload["tolerations"],
            "priority": 0,
            "schedulerName": "default-scheduler",
        },
        "status": {"phase": "Pending"},
    }
    if node:
        pod["spec"]["nodeName"] = node["metadata"]["name"]
        pod["status"] = {
            "phase": "Running",
            "startTime": STAMP,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": STAMP}],
        }
    return pod


def generate(out, node_count, pod_count, calls, seed):
    rng = random.Random(seed)
    nodes = [make_node(rng, index) for index in range(node_count)]
    workloads = [make_workload(rng, index) for index in range(50)]
    agent = {**workloads[0], "app": "istio-cni-node", "namespace": "istio-system"}
    pods = [make_pod(rng, agent, node) for node in nodes if rng.random() < 0.98]
    pods += [make_pod(rng, rng.choice(workloads), rng.choice(nodes)) for _ in range(pod_count - len(pods))]
    out.mkdir(parents=True, exist_ok=True)
    (out / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes + pods}))

    for file, count in (("names.jsonl", calls), ("full-nodes.jsonl", 2)):
        with (out / file).open("w") as lines:
            for _ in range(count):
                pod = make_pod(rng, rng.choice(workloads))
                for verb in ("filter", "prioritize"):
                    order = rng.sample(nodes, len(nodes))
                    body = {"Pod": pod, "Nodes": None, "NodeNames": [n["metadata"]["name"] for n in order]}
                    if file != "names.jsonl":
                        body = {"Pod": pod, "Nodes": {"metadata": {}, "items": order}, "NodeNames": None}
                    print(json.dumps({"verb": verb, "body": body}, separators=(",", ":")), file=lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    for flag, default in (("nodes", 5000), ("pods", 150000), ("calls", 200), ("seed", 1)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    args = parser.parse_args()
    generate(args.out, args.nodes, args.pods, args.calls, args.seed)
