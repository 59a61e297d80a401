apiVersion: v1
kind: ServiceAccount
metadata:
  name: runreel-sink
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: runreel-sink
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: sink}
  template:
    metadata:
      labels: {app.kubernetes.io/component: sink}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      serviceAccountName: runreel-sink
      # A Service named runreel-kafka would set RUNREEL_KAFKA_PORT, which reads as a setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sink
          image: runreel
          args: [sink]
          envFrom:
            - configMapRef: {name: runreel}
            # Kafka's login, as RUNREEL_KAFKA_SASL_PASSWORD and its kin.
            - secretRef: {name: runreel-kafka, optional: true}
            # AWS keys, unless the service account has a role.
            - secretRef: {name: runreel-s3, optional: true}
          env:
            # Required: without it each pod would make a SQLite catalog, and lose it on restart.
            - name: RUNREEL_CATALOG_URI
              valueFrom:
                secretKeyRef: {name: runreel-catalog, key: uri}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/runreel}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runreel-sink
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is down, which must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: sink}
