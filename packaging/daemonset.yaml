# `spent agent` on every node. docs/containers.md says what to change, and why it needs each privilege.
apiVersion: v1
kind: Namespace
metadata:
  name: spent
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spent
  namespace: spent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: spent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spent
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          # Where you pushed the image that packaging/Containerfile builds.
          image: localhost/spent
          args: [agent, --dir, /var/lib/spent, --otlp, --label, "host.name=$(NODE)", --label, "k8s.node.name=$(NODE)"]
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: XDG_CACHE_HOME
              value: /tmp
            # A Collector on the same node.
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://$(NODE_IP):4318
          resources:
            requests:
              cpu: 10m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            seccompProfile:
              type: Unconfined
            capabilities:
              drop: [ALL]
              # Remove SYS_ADMIN if the nodes' kernel.perf_event_paranoid is 2 or less.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, IPC_LOCK, SYS_NICE, SYS_ADMIN]
          volumeMounts:
            - name: windows
              mountPath: /var/lib/spent
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: windows
          hostPath:
            path: /var/lib/spent
            type: DirectoryOrCreate
        - name: scratch
          emptyDir: {}
