apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: monitor
  namespace: pluginwatcher
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pluginwatcher
  template:
    metadata:
      labels:
        # `kubectl pluginwatcher` finds the monitors by this label.
        app.kubernetes.io/name: pluginwatcher
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9808"
    spec:
      serviceAccountName: monitor
      # Shows the kubelet, and the processes behind other pods' sockets.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      # Tainted nodes are where drivers go missing.
      tolerations:
        - operator: Exists
      containers:
        - name: monitor
          image: pluginwatcher
          args:
            - monitor
            - --root-dir=/var/lib/kubelet
            - --in-cluster
            - --node-name=$(NODE_NAME)
            - --http-endpoint=:9808
            - --log-format=json
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: http
              containerPort: 9808
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            # Registrars' sockets belong to root, and only their owner may connect.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # SYS_PTRACE opens /proc/PID/fd and /proc/PID/root of privileged pods and of the kubelet.
              # With hostPID it is a strong privilege. Without both, those findings are `unknown`.
              # DAC_OVERRIDE passes the directories, and connects to the sockets, of plugins that
              # do not run as root. DAC_READ_SEARCH would do only the first.
              add: [SYS_PTRACE, DAC_OVERRIDE]
          # The kubelet's pods/, which holds their secrets, is not mounted.
          volumeMounts:
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry, readOnly: true}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins, readOnly: true, mountPropagation: HostToContainer}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
            # A refused registrar's log has the kubelet's reason.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      # `Directory` fails on a node with another root, where `DirectoryOrCreate` would hide that.
      volumes:
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: plugins
          hostPath: {path: /var/lib/kubelet/plugins, type: Directory}
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
