apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamer
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: streamer}
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
