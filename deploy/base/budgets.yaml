# A pod is unready while its database is down. AlwaysAllow lets its node be drained all the same.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer-pollers
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: pollers}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer-appliers
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: appliers}
