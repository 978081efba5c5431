# The extender as a static pod, for /etc/kubernetes/manifests on each control-plane node (docs/own-scheduler.md).
# The kubelet starts it without a scheduler, and that node's kube-scheduler reaches it on loopback.
apiVersion: v1
kind: Pod
metadata:
  name: scheduler-extender
  namespace: kube-system
  labels: {component: scheduler-extender, tier: control-plane}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000  # the kubelet does not look the class up
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: extender
      image: scheduler-extender:0.2.0  # the one that you built and pushed
      args:
        - serve
        - --kubeconfig=/etc/scheduler-extender/kubeconfig
        - --policy=/etc/scheduler-extender/policy.yaml
        - --listen=127.0.0.1:8888
        - --metrics-listen=:8889
      readinessProbe:
        httpGet: {host: 127.0.0.1, path: /readyz, port: 8889}
        periodSeconds: 5
        timeoutSeconds: 3
      # /healthz, not /readyz: when the node boots, the API server may come up long after this pod.
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /healthz, port: 8889}
        initialDelaySeconds: 20
        timeoutSeconds: 5
      resources:
        requests: {cpu: 250m, memory: 256Mi}
        limits: {memory: 1Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The directory, not its files: a mounted file stays as it was when an editor replaces it.
        - {name: config, mountPath: /etc/scheduler-extender, readOnly: true}
        # The Kubernetes client unpacks the kubeconfig's certificates here.
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: config
      hostPath: {path: /etc/kubernetes/scheduler-extender, type: Directory}
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 1Mi}
