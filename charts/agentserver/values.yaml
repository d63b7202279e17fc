image:
  # The image that you built from `agentserver dockerfile`. Both are required.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. An existing Secret with DATABASE_URI, REDIS_URI and your app's own secrets.
# Each of its keys becomes a variable of every process.
secret: ""

# Other variables for every process.
env:
  LOG_JSON: "true"

# An existing service account for every pod.
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []

migrate:
  # Also run `agentserver check-deploy`, so that an upgrade which would strand work stops.
  checkDeploy: false
  timeoutSeconds: 1800
  resources:
    requests: {cpu: 100m, memory: 256Mi}

api:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 384Mi}

service:
  type: ClusterIP
  port: 80
  annotations: {}

worker:
  # Not used with autoscaling.
  replicas: 2
  # How many runs each worker executes at once.
  slots: 10
  processes: 1
  # How long runs get to reach a checkpoint when their worker is told to stop.
  shutdownGraceSeconds: 180
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  # Needs KEDA, and a Prometheus that scrapes the API's /metrics.
  autoscaling:
    enabled: false
    prometheusUrl: ""
    minReplicas: 1
    maxReplicas: 10
    # Every API process reports the whole queue, so `max` counts it once however many are scraped.
    query: sum(max by (graph) (lg_api_queue_slots_wanted{namespace="{{ .Release.Namespace }}"}))

scheduler:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 384Mi}
