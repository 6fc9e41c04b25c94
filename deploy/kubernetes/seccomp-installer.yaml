---
# Copies the image's seccomp profile to each node, since the kubelet reads profiles only from there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sapwood-seccomp
  labels:
    app.kubernetes.io/name: sapwood-seccomp
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sapwood-seccomp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sapwood-seccomp
    spec:
      automountServiceAccountToken: false
      # As process 1, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      containers:
        - name: install
          image: sapwood:0.1.0
          # A DaemonSet's pod may not end.
          command: [sh, -c, cp /usr/share/sapwood/seccomp.json /profiles/ && exec sleep infinity]
          resources:
            requests:
              cpu: 1m
              memory: 16Mi
            limits:
              memory: 32Mi
          securityContext:
            # The kubelet makes the directory for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: profiles
              mountPath: /profiles
      volumes:
        - name: profiles
          hostPath:
            path: /var/lib/kubelet/seccomp/sapwood
            type: DirectoryOrCreate
