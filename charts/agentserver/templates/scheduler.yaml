{{- $scheduler := list $ "scheduler" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "agentserver.metadata" $scheduler | nindent 2 }}
spec:
  replicas: {{ int .Values.scheduler.replicas }}
  selector:
    matchLabels: {{- include "agentserver.labels" $scheduler | nindent 6 }}
  template:
    {{- include "agentserver.pod" $scheduler | nindent 4 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: scheduler
          args: [scheduler]
          {{- include "agentserver.container" $scheduler | nindent 10 }}
          {{- include "agentserver.pulse" . | nindent 10 }}
