# A static pod has no service account, so the extender is the user scheduler-extender.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scheduler-extender:static-pod
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # For explain and waking. The extender goes on without any of these that it may not read.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list, watch]
  # Only for gangs, and the second only for the sources Coscheduling and Volcano:
  # - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  # Only for removeTaint:
  # - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  # Only for --follow-lease=kube-system/kube-scheduler:
  # - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scheduler-extender:static-pod
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "scheduler-extender:static-pod"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: scheduler-extender}
