apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamer-appliers
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: appliers}
  template:
    metadata:
      labels: {app.kubernetes.io/component: appliers}
    spec:
      containers:
        - name: streamer
          args: [apply]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer-appliers
spec:
  maxUnavailable: 1
  # A pod is unready while its database is down, which must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: appliers}
