# A made-up cluster with one node for each thing that can be wrong. `extender serve --example` serves it.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: payments}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ml}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: istio-system}}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: batch}, value: -10}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}

  # Healthy.
  - apiVersion: v1
    kind: Node
    metadata:
      name: general-1
      labels: {kubernetes.io/hostname: general-1, topology.kubernetes.io/zone: zone-a, karpenter.sh/capacity-type: on-demand, pool: general}
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: amd64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-general-1
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: general-1
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-1
      namespace: shop
      labels: {app: web}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
    spec:
      nodeName: general-1
      containers: [{name: main, image: example.com/web, resources: {requests: {cpu: '1', memory: 2Gi}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # Already has two web pods.
  - apiVersion: v1
    kind: Node
    metadata:
      name: general-2
      labels: {kubernetes.io/hostname: general-2, topology.kubernetes.io/zone: zone-b, karpenter.sh/capacity-type: on-demand, pool: general}
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: amd64, operatingSystem: linux, kernelVersion: 5.15.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-general-2
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: general-2
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-2
      namespace: shop
      labels: {app: web}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
    spec:
      nodeName: general-2
      containers: [{name: main, image: example.com/web, resources: {requests: {cpu: '1', memory: 2Gi}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-3
      namespace: shop
      labels: {app: web}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
    spec:
      nodeName: general-2
      containers: [{name: main, image: example.com/web, resources: {requests: {cpu: '1', memory: 2Gi}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # Cheap.
  - apiVersion: v1
    kind: Node
    metadata:
      name: spot-1
      labels: {kubernetes.io/hostname: spot-1, topology.kubernetes.io/zone: zone-a, karpenter.sh/capacity-type: spot, pool: general}
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: arm64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-spot-1
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: spot-1
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: report
      namespace: ml
      labels: {job: report}
    spec:
      nodeName: spot-1
      priorityClassName: batch
      priority: -10
      containers: [{name: main, image: example.com/report, resources: {requests: {cpu: '4', memory: 8Gi}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # About to go.
  - apiVersion: v1
    kind: Node
    metadata:
      name: spot-2
      labels: {kubernetes.io/hostname: spot-2, topology.kubernetes.io/zone: zone-b, karpenter.sh/capacity-type: spot, pool: general}
    spec:
      taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: arm64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-spot-2
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: spot-2
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # Its mesh agent is still starting.
  - apiVersion: v1
    kind: Node
    metadata:
      name: new-1
      labels: {kubernetes.io/hostname: new-1, topology.kubernetes.io/zone: zone-a, karpenter.sh/capacity-type: on-demand, pool: general}
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: amd64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-new-1
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: new-1
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'False'}]}

  # Ready, but the problem detector disagrees.
  - apiVersion: v1
    kind: Node
    metadata:
      name: sick-1
      labels: {kubernetes.io/hostname: sick-1, topology.kubernetes.io/zone: zone-b, karpenter.sh/capacity-type: on-demand, pool: general}
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}, {type: KernelDeadlock, status: 'True'}]
      nodeInfo: {architecture: amd64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-sick-1
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: sick-1
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # One team's own.
  - apiVersion: v1
    kind: Node
    metadata:
      name: payments-1
      labels: {kubernetes.io/hostname: payments-1, topology.kubernetes.io/zone: zone-a, karpenter.sh/capacity-type: on-demand, pool: payments}
    status:
      allocatable: {cpu: '8', memory: 32Gi, pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: amd64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-payments-1
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: payments-1
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # For pods that tolerate it.
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-1
      labels: {kubernetes.io/hostname: gpu-1, topology.kubernetes.io/zone: zone-b, karpenter.sh/capacity-type: on-demand, pool: gpu}
    spec:
      taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
    status:
      allocatable: {cpu: '32', memory: 128Gi, nvidia.com/gpu: '4', pods: '110'}
      conditions: [{type: Ready, status: 'True'}]
      nodeInfo: {architecture: amd64, operatingSystem: linux, kernelVersion: 6.8.0, kubeletVersion: v1.34.3}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: istio-cni-gpu-1
      namespace: istio-system
      labels: {k8s-app: istio-cni-node}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: istio-cni-node, uid: istio-cni-node, controller: true}]
    spec:
      nodeName: gpu-1
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: example.com/istio-cni-node, resources: {requests: {cpu: 100m}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: training
      namespace: ml
      labels: {job: training}
    spec:
      nodeName: gpu-1
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{name: main, image: example.com/training, resources: {limits: {cpu: '8', memory: 32Gi, nvidia.com/gpu: '2'}}}]
    status: {phase: Running, startTime: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}]}

  # Pending, with nodes to go to.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web
      namespace: shop
      labels: {app: web}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
    spec:
      containers: [{name: main, image: example.com/web, resources: {requests: {cpu: '1', memory: 2Gi}}}]

  # Pending for good: its pool has no node in the zone that it asks for.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: ledger
      namespace: payments
      labels: {app: ledger}
    spec:
      nodeSelector: {topology.kubernetes.io/zone: zone-b}
      containers: [{name: main, image: example.com/ledger, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
