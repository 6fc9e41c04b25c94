---
# Headless: it gives the pod the name that the broker advertises.
apiVersion: v1
kind: Service
metadata:
  name: sapwood
  labels:
    app.kubernetes.io/name: sapwood
spec:
  clusterIP: None
  # Otherwise clients would cache the name's absence during a recovery.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: sapwood
  ports:
    - name: kafka
      port: 9092
      targetPort: kafka
    - name: metrics
      port: 9308
      targetPort: metrics
