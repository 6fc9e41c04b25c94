---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sapwood
  labels:
    app.kubernetes.io/name: sapwood
spec:
  # A second replica would be an unrelated broker behind the same name.
  replicas: 1
  serviceName: sapwood
  selector:
    matchLabels:
      app.kubernetes.io/name: sapwood
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sapwood
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A stop trims the active segment of every partition.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Otherwise each start would wait for a walk over every segment.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: sapwood
          image: sapwood:0.1.0
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Fallbacks, so that a mounted file beats them.
            - name: SAPWOOD_FALLBACK_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD_NAME).sapwood.$(POD_NAMESPACE).svc:9092
            - name: SAPWOOD_FALLBACK_LOGGING_FORMAT
              value: json
          ports:
            - name: kafka
              containerPort: 9092
            - name: metrics
              containerPort: 9308
          # /healthz answers during recovery, so none is cut short however long it takes. Both
          # routes answer plain HTTP and need no token, whatever guards the metrics.
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          # With whole CPUs and equal limits, the static CPU manager gives each shard its own.
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
            limits:
              cpu: "2"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            # RuntimeDefault refuses io_uring. seccomp-installer.yaml puts this on each node.
            seccompProfile:
              type: Localhost
              localhostProfile: sapwood/seccomp.json
          volumeMounts:
            - name: data
              mountPath: /var/lib/sapwood
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
