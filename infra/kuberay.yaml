# A Ray cluster for searchlab, for KubeRay 1.1 or newer. Push the image of infra/Dockerfile, put its name in place of
# `searchlab:0.1.0`, and make a Secret named `searchlab` with RAY_AUTH_TOKEN and the S3 settings (docs/clusters.md).
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: searchlab
  annotations:
    # Run `searchlab node`, not the `ray start` that KubeRay would generate.
    ray.io/overwrite-container-cmd: "true"
spec:
  # The autoscaler runs in the head's pod, and uses its service account.
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
    env:
      - &token
        name: RAY_AUTH_TOKEN
        valueFrom:
          secretKeyRef: {name: searchlab, key: RAY_AUTH_TOKEN}
  headGroupSpec:
    serviceType: ClusterIP
    # The autoscaler reads a node's size from here, or else from its limits.
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        restartPolicy: Never  # The autoscaler needs a new pod for each new node.
        securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: head
            image: searchlab:0.1.0
            command: [searchlab, node, --head, --cpus=0]
            envFrom:
              - secretRef: {name: searchlab}
            env:
              - {name: RAY_enable_autoscaler_v2, value: "1"}
            ports:
              - {name: gcs-server, containerPort: 6379}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts:
              - {name: workspace, mountPath: /workspace}
            # KubeRay's own probes query Ray's dashboard, which does not run.
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
        volumes:
          - name: workspace
            persistentVolumeClaim: {claimName: searchlab-workspace}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 130
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: searchlab:0.1.0
              command: [searchlab, node, "--address=searchlab-head-svc:6379"]
              envFrom:
                - secretRef: {name: searchlab}
              env:
                # KubeRay's init container needs the token to find the head, and is given `env` alone.
                - *token
                # When the pod is evicted, its trials have this long to finish their epoch and save.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "120"}
              # For a cluster without GPUs, delete the last entry of each line.
              resources:
                requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
              # The command ends when its node fails, so there is nothing more to probe.
              readinessProbe: {exec: {command: ["true"]}}
              livenessProbe: {exec: {command: ["true"]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: searchlab-workspace
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# Only the cluster's own pods may connect to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: searchlab
spec:
  podSelector:
    matchLabels: {ray.io/cluster: searchlab}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: searchlab}
