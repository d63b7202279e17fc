{{- $worker := list $ "worker" -}}
{{- $scaling := .Values.worker.autoscaling -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "agentserver.metadata" $worker | nindent 2 }}
spec:
  {{- if not $scaling.enabled }}
  replicas: {{ int .Values.worker.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "agentserver.labels" $worker | nindent 6 }}
  template:
    {{- include "agentserver.pod" $worker | nindent 4 }}
      # A worker needs up to 20 s, after its runs' own time, to hand them back.
      terminationGracePeriodSeconds: {{ add .Values.worker.shutdownGraceSeconds 30 }}
      containers:
        - name: worker
          args: [worker]
          {{- include "agentserver.container" $worker | nindent 10 }}
          {{- include "agentserver.pulse" . | nindent 10 }}
{{- if $scaling.enabled }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "worker.autoscaling.minReplicas is more than maxReplicas." }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "agentserver.metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "agentserver.name" . }}-worker
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  triggers:
    # The number of workers is the query's value divided by the threshold.
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "Set worker.autoscaling.prometheusUrl." $scaling.prometheusUrl | quote }}
        query: {{ tpl $scaling.query . | quote }}
        threshold: {{ int .Values.worker.slots | quote }}
        # An idle queue reports 0. No value means that scraping failed, so the workers stay.
        ignoreNullValues: "false"
{{- end }}
