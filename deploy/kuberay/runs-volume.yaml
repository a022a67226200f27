# Holds the run folders. Only the head mounts it, and it outlives clusters and jobs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gmac-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
