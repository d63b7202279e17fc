{{/* What each object's name begins with. It leaves room for "-scheduler" within 63 characters. */}}
{{- define "agentserver.name" -}}
{{ .Release.Name | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* The labels of one kind of process. Takes (list $ "api"). */}}
{{- define "agentserver.labels" -}}
app.kubernetes.io/name: agentserver
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name and labels of an object. Takes (list $ "api"). */}}
{{- define "agentserver.metadata" -}}
name: {{ include "agentserver.name" (first .) }}-{{ last . }}
labels: {{- include "agentserver.labels" . | nindent 2 }}
{{- end }}

{{/* A pod's metadata, and the start of its spec. Takes (list $ "api"). */}}
{{- define "agentserver.pod" -}}
{{- $values := (first .).Values -}}
metadata:
  labels: {{- include "agentserver.labels" . | nindent 4 }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  # Otherwise a service named "redis" would set REDIS_PORT, which an app may read as its own.
  enableServiceLinks: false
  # The pod's own first process then collects the programs that a graph leaves behind.
  shareProcessNamespace: true
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  {{- with $values.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
{{- end }}

{{/* What all containers share. Takes (list $ "api"). */}}
{{- define "agentserver.container" -}}
{{- $values := (first .).Values -}}
{{- $repository := required "Set image.repository to your project's image." $values.image.repository -}}
{{- $tag := required "Set image.tag." $values.image.tag | include "agentserver.text" -}}
{{- $ours := dict "AGENTSERVER_PULSE_FILE" "/tmp/pulse" "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS" $values.worker.shutdownGraceSeconds "N_JOBS_PER_WORKER" $values.worker.slots "AGENTSERVER_WORKER_PROCESSES" $values.worker.processes -}}
{{- range $name, $_ := $ours }}
{{- if hasKey $values.env $name }}
{{- fail (printf "env.%s is set by the chart. See the values under `worker`." $name) }}
{{- end }}
{{- end -}}
image: {{ printf "%s:%s" $repository $tag | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
envFrom:
  - secretRef:
      name: {{ required "Set secret to the name of a Secret with DATABASE_URI and REDIS_URI." $values.secret | quote }}
env:
  {{- range $name, $value := merge $ours $values.env }}
  - name: {{ quote $name }}
    {{- /* Kubernetes would expand $(NAME), and halve $$. */}}
    value: {{ include "agentserver.text" $value | replace "$" "$$" | quote }}
  {{- end }}
resources: {{ toJson (get $values (last .)).resources }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A value as text. Helm by itself writes 1000000 as 1e+06. */}}
{{- define "agentserver.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* The probes of a process that listens on no port. */}}
{{- define "agentserver.pulse" -}}
startupProbe:
  exec:
    command: [test, -e, /tmp/pulse]
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  exec:
    command: [sh, -c, "find /tmp/pulse -mmin -1 | grep -q ."]
  periodSeconds: 15
  timeoutSeconds: 10
{{- end }}
