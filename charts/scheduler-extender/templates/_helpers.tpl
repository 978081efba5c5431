{{/* Cut at 50, to leave room for suffixes within the 63 characters of a Service's name. */}}
{{- define "extender.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* Not empty in SecondScheduler mode. */}}
{{- define "extender.withScheduler" -}}
{{- if eq .Values.mode "SecondScheduler" }}true{{ end -}}
{{- end }}

{{- define "extender.selector" -}}
app.kubernetes.io/name: scheduler-extender
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "extender.labels" -}}
{{ include "extender.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a list: the image's values and the default tag. */}}
{{- define "extender.image" -}}
{{- $image := first . -}}
{{- $version := ternary (printf ":%s" ($image.tag | default (last .))) (printf "@%s" $image.digest) (empty $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "extender.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What the extender's pod and the policy check's pod have in common. */}}
{{- define "extender.podSettings" -}}
enableServiceLinks: false
{{- with .Values.podSecurityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if not (include "extender.withScheduler" .) }}
nodeName: {{ required "ExtenderOnly needs extenderOnly.nodeName: a scheduler that waits for the extender cannot place it" .Values.extenderOnly.nodeName | quote }}
{{- /* An evicted pod would only be put back on the same node. */}}
{{- range list "not-ready" "unreachable" }}
{{- $tolerations = append $tolerations (dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoExecute") }}
{{- end }}
{{- end }}
{{- with $tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The policy's text. It never passes through tpl, so braces in it stay braces. */}}
{{- define "extender.policy" -}}
{{- $policy := .Values.policy -}}
{{- if and (kindIs "string" $policy) (not $policy) -}}
{{- fail "policy is empty text, as from an empty file. For the default policy, use --set policy=null" -}}
{{- else if and (kindIs "string" $policy) (not (contains ":" $policy)) -}}
{{- fail (printf "policy is the text %.80q, not a policy. For a file, use --set-file policy=FILE" $policy) -}}
{{- else if not $policy -}}
{{- .Files.Get "files/default-policy.yaml" -}}
{{- else if kindIs "map" $policy -}}
{{- merge (deepCopy $policy) (dict "apiVersion" "scheduler-extender/v1" "kind" "Policy") | toYaml -}}
{{- else if or (contains "\x00" $policy) (ne $policy (first (fromJsonArray (toJson (list $policy))))) -}}
{{- fail "policy is not UTF-8, the only encoding that Helm can store: save the file as UTF-8" -}}
{{- else -}}
{{- $policy -}}
{{- end -}}
{{- end }}

{{/* Not empty if the extender may patch nodes. */}}
{{- define "extender.patchesNodes" -}}
{{- if eq (toString .Values.rbac.patchNodes) "auto" -}}
{{- $filters := get (include "extender.policy" . | fromYaml) "filters" -}}
{{- range ternary $filters list (kindIs "slice" $filters) -}}
{{- if and (kindIs "map" .) (get . "removeTaint") }}true{{ end -}}
{{- end -}}
{{- else if .Values.rbac.patchNodes -}}
true
{{- end -}}
{{- end }}

{{- define "extender.schedulerConfig" -}}
{{- $scheduler := .Values.scheduler -}}
{{- if eq .Values.schedulerName "default-scheduler" -}}
{{- fail "schedulerName cannot be default-scheduler: two schedulers would place the same pods. Use admission.route" -}}
{{- end -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
enableProfiling: false
percentageOfNodesToScore: {{ int $scheduler.percentageOfNodesToScore }}
clientConnection: {{- toYaml $scheduler.clientConnection | nindent 2 }}
leaderElection:
  leaderElect: true
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "extender.fullname" . | quote }}
  {{- toYaml $scheduler.leaderElection | nindent 2 }}
profiles:
  - schedulerName: {{ .Values.schedulerName | quote }}
    {{- with $scheduler.plugins }}
    plugins: {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with $scheduler.pluginConfig }}
    pluginConfig: {{- toYaml . | nindent 6 }}
    {{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:{{ .Values.extender.port }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: {{ int $scheduler.weight }}
    nodeCacheCapable: true
    ignorable: {{ $scheduler.ignorable }}
    httpTimeout: {{ $scheduler.httpTimeout }}
{{- end }}
