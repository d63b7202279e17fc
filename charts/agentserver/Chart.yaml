apiVersion: v2
name: agentserver
description: The API, workers and scheduler of an Agent Server project, from the project's own image
type: application
version: 0.2.0
kubeVersion: ">=1.25.0-0"
