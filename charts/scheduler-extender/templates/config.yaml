apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "extender.fullname" . }}-policy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "extender.labels" . | nindent 4 }}
data:
  policy.yaml: {{ include "extender.policy" . | quote }}
{{- if include "extender.withScheduler" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "extender.fullname" . }}-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "extender.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "extender.schedulerConfig" . | nindent 4 }}
{{- end }}
