{{- $api := list $ "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "agentserver.metadata" $api | nindent 2 }}
spec:
  replicas: {{ int .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "agentserver.labels" $api | nindent 6 }}
  template:
    {{- include "agentserver.pod" $api | nindent 4 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: api
          args: [api, --host, 0.0.0.0]
          {{- include "agentserver.container" $api | nindent 10 }}
          ports:
            - {name: http, containerPort: 2024}
          # No probe asks about PostgreSQL. In an outage every pod would fail it, and clients
          # would lose the 503 that tells them to try again.
          startupProbe:
            httpGet: {path: /ok, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /ok, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /ok, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
          lifecycle:
            # The service goes on sending requests for a moment after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "5"]
---
apiVersion: v1
kind: Service
metadata:
  {{- include "agentserver.metadata" $api | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "agentserver.labels" $api | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
