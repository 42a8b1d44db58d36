# Everything, for a cluster that has the Prometheus Operator. Without it, use base/ alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  - monitoring
