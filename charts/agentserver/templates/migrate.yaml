{{- $migrate := list $ "migrate" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "agentserver.metadata" $migrate | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A job that failed stays, with its log, until the next attempt.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ int .Values.migrate.timeoutSeconds }}
  template:
    {{- include "agentserver.pod" $migrate | nindent 4 }}
      restartPolicy: Never
      {{- if .Values.migrate.checkDeploy }}
      initContainers:
      {{- else }}
      containers:
      {{- end }}
        - name: migrate
          args: [migrate]
          {{- include "agentserver.container" $migrate | nindent 10 }}
      {{- if .Values.migrate.checkDeploy }}
      containers:
        - name: check-deploy
          args: [check-deploy]
          {{- include "agentserver.container" $migrate | nindent 10 }}
      {{- end }}
