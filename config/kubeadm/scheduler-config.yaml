# What `extender scheduler-config` prints, plus the credentials: given --config, the scheduler ignores --kubeconfig.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
percentageOfNodesToScore: 100
profiles:
- schedulerName: default-scheduler
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  prioritizeVerb: prioritize
  preemptVerb: preempt
  bindVerb: bind
  weight: 1
  nodeCacheCapable: true
  ignorable: false
  httpTimeout: 10s
