apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamer-pollers
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: pollers}
  template:
    metadata:
      labels: {app.kubernetes.io/component: pollers}
    spec:
      containers:
        - name: streamer
          args: [poll]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer-pollers
spec:
  maxUnavailable: 1
  # A pod is unready while its database is down, which must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: pollers}
