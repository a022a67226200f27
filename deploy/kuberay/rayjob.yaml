# One run on a cluster of its own, for KubeRay 1.5.1 or later. A retry carries the run on.
#
#   kubectl apply -f deploy/kuberay/runs-volume.yaml -f deploy/kuberay/rayjob.yaml
#   kubectl logs -f job/gmac-pong
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: gmac-pong
spec:
  entrypoint: gmac train Pong --address auto --out /runs/pong --resume --target-score 18
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: { mode: token } # The operator makes the token, and keeps it in a Secret.
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: { num-cpus: "0", object-store-memory: "500000000" }
      template:
        spec:
          securityContext: &user { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
          containers:
            - name: head
              image: gmac-dist:cpu # Push both images to your registry, and name them here.
              resources:
                limits: { cpu: "2", memory: 6Gi }
              volumeMounts:
                - &shm-mount { name: shm, mountPath: /dev/shm }
                - { name: runs, mountPath: /runs }
          volumes:
            - &shm { name: shm, emptyDir: { medium: Memory, sizeLimit: 4Gi } }
            - { name: runs, persistentVolumeClaim: { claimName: gmac-runs } }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: &store { object-store-memory: "2000000000" }
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: gmac-dist:cuda
                resources:
                  limits: { cpu: "14", memory: 24Gi, nvidia.com/gpu: 1 }
                volumeMounts: [*shm-mount]
            volumes: [*shm]
      - groupName: cpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: *store
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: gmac-dist:cpu
                resources:
                  limits: { cpu: "8", memory: 12Gi }
                volumeMounts: [*shm-mount]
            volumes: [*shm]
