{{- /* A reload would reject a bad policy and carry on, but the next start would not. So it must never be stored. */}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "extender.fullname" . }}-check
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "extender.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      {{- /* Another name, to stay out of the Services and the disruption budget. */}}
      labels: {{- merge (dict "app.kubernetes.io/name" "scheduler-extender-check" "app.kubernetes.io/instance" .Release.Name) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- /* The ConfigMap still holds the old policy, so the new one travels in the pod. An injected mesh proxy would never exit. */}}
      annotations: {{- merge (dict "scheduler-extender/new-policy" (include "extender.policy" .) "sidecar.istio.io/inject" "false" "linkerd.io/inject" "disabled") (.Values.podAnnotations | default dict) | toJson | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "extender.podSettings" . | nindent 6 }}
      containers:
        - name: check
          {{- include "extender.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          args: [check, /etc/scheduler-extender/policy/policy.yaml]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          {{- include "extender.securityContext" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: policy, mountPath: /etc/scheduler-extender/policy, readOnly: true}
      volumes:
        - name: policy
          downwardAPI:
            items:
              - path: policy.yaml
                fieldRef: {fieldPath: "metadata.annotations['scheduler-extender/new-policy']"}
