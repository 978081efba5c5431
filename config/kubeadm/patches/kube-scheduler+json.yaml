# For kubeadm's --patches: makes its kube-scheduler call the extender on the same node.
- op: add
  path: /spec/containers/0/command/-
  value: --config=/etc/kubernetes/scheduler-config.yaml
- op: add
  path: /spec/containers/0/volumeMounts/-
  value: {name: config, mountPath: /etc/kubernetes/scheduler-config.yaml, readOnly: true}
- op: add
  path: /spec/volumes/-
  value: {name: config, hostPath: {path: /etc/kubernetes/scheduler-config.yaml, type: File}}
# Both probes ask the extender: a scheduler whose extender is unwell is stopped, and another node takes the lease.
- op: add
  path: /spec/containers/0/startupProbe
  value: {httpGet: {host: 127.0.0.1, path: /readyz, port: 8889}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 10}
- op: add
  path: /spec/containers/0/livenessProbe
  value: {httpGet: {host: 127.0.0.1, path: /readyz, port: 8889}, periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 4}
