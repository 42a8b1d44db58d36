# One list, so that the appliers can share the pod of the pollers through anchors.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: streamer-pollers
      labels: &pollers {app.kubernetes.io/name: streamer, app.kubernetes.io/component: pollers}
    spec:
      replicas: 2
      strategy:
        rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
      selector: {matchLabels: *pollers}
      template:
        metadata: {labels: *pollers}
        spec: &pod
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 30
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          topologySpreadConstraints:
            - maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: ScheduleAnyway
              labelSelector:
                matchLabels: {app.kubernetes.io/name: streamer}
              matchLabelKeys: [app.kubernetes.io/component]
          containers:
            - &container
              name: streamer
              image: streamer
              args: [poll]
              envFrom:
                - secretRef: {name: streamer}
              ports:
                - {name: http, containerPort: 8080}
              startupProbe:
                httpGet: {path: /healthz, port: http}
                periodSeconds: 2
                failureThreshold: 30
              livenessProbe:
                httpGet: {path: /healthz, port: http}
                periodSeconds: 10
                timeoutSeconds: 5
                failureThreshold: 6
              readinessProbe:
                httpGet: {path: /readyz, port: http}
                periodSeconds: 5
                timeoutSeconds: 5
              resources:
                requests: {cpu: 250m, memory: 256Mi, ephemeral-storage: 256Mi}
                limits: {memory: 512Mi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /app, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: config
              configMap: {name: streamer}
            # Holds only caches, such as the row memory of a diff.
            - name: tmp
              emptyDir: {sizeLimit: 4Gi}

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: streamer-appliers
      labels: &appliers {app.kubernetes.io/name: streamer, app.kubernetes.io/component: appliers}
    spec:
      replicas: 2
      strategy:
        rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
      selector: {matchLabels: *appliers}
      template:
        metadata: {labels: *appliers}
        spec:
          <<: *pod
          containers:
            - <<: *container
              args: [apply]
