apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployments.yaml
  - budgets.yaml
# The generated name ends in a hash, so a changed config restarts the pods.
configMapGenerator:
  - name: streamer
    files: [streamer.yaml]
images:
  - name: streamer
    newTag: 0.1.0
