{{- if not .Values.priorityClassName }}
{{- /* Not system-cluster-critical: some clusters, GKE among them, admit that only under a quota. */}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "extender.fullname" . }}
  labels: {{- include "extender.labels" . | nindent 4 }}
value: 1000000000
description: Keeps scheduler-extender from being preempted by the pods that it places.
{{- end }}
{{- /* A budget for a single replica would protect nothing, or block every drain. */}}
{{- if and (include "extender.withScheduler" .) (gt (int .Values.scheduler.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "extender.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "extender.labels" . | nindent 4 }}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "extender.selector" . | nindent 6 }}
{{- end }}
