apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scrape.yaml
  - alerts.yaml
configMapGenerator:
  - name: streamer-dashboard
    files: [streamer.json=dashboard.json]
generatorOptions:
  disableNameSuffixHash: true
  # Grafana's sidecar loads the config maps that have this label.
  labels: {grafana_dashboard: "1"}
