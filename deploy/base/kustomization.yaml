apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pollers.yaml
  - appliers.yaml
patches:
  - path: pod.yaml
    target: {kind: Deployment}
labels:
  - pairs: {app.kubernetes.io/name: streamer}
    includeSelectors: true
# The generated name ends in a hash, so a changed config restarts the pods.
configMapGenerator:
  - name: streamer
    files: [streamer.yaml]
images:
  - name: streamer
    newTag: 0.1.0
