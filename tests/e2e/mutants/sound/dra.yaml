# The whole installation of a DRA driver.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gadget-plugin, namespace: gadgets}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gadget-plugin}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: ["*"]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gadget-plugin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gadget-plugin}
subjects: [{kind: ServiceAccount, name: gadget-plugin, namespace: gadgets}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gadget.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == 'gadget.example.com'}
  config:
    - opaque:
        driver: gadget.example.com
        parameters: {apiVersion: gadget.example.com/v1, kind: GadgetConfig, sharing: TimeSlicing}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gadgets, namespace: gadgets}
spec:
  metadata:
    labels: {app: gadget-test}
  spec:
    devices:
      requests:
        - name: first
          exactly: {deviceClassName: gadget.example.com, allocationMode: ExactCount, count: 1}
        - name: second
          exactly:
            deviceClassName: gadget.example.com
            selectors: [{cel: {expression: "device.attributes['gadget.example.com'].model == 'big'"}}]
      constraints: [{requests: [first, second], matchAttribute: gadget.example.com/numa}]
      config:
        - requests: [first]
          opaque: {driver: gadget.example.com, parameters: {sharing: None}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: all-gadgets, namespace: gadgets}
spec:
  devices:
    requests:
      - name: all
        exactly: {deviceClassName: gadget.example.com, allocationMode: All}
---
apiVersion: v1
kind: Secret
metadata: {name: gadget-webhook, namespace: gadgets}
type: kubernetes.io/tls
data: {tls.crt: bm90IGEgY2VydGlmaWNhdGU=, tls.key: bm90IGEgcHJpdmF0ZSBrZXk=}
---
apiVersion: v1
kind: Service
metadata: {name: gadget-webhook, namespace: gadgets}
spec:
  type: NodePort
  sessionAffinity: ClientIP
  externalTrafficPolicy: Local
  selector: {app: gadget-plugin}
  ports: [{name: https, port: 443, targetPort: 8443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: gadget-webhook}
webhooks:
  - name: claims.gadget.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gadget-webhook, namespace: gadgets, path: /validate, port: 443}
    rules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [resourceclaims, resourceclaimtemplates]
        scope: Namespaced
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gadget-plugin, namespace: gadgets}
spec:
  selector:
    matchLabels: {app: gadget-plugin}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: gadget-plugin}
    spec:
      serviceAccountName: gadget-plugin
      priorityClassName: system-node-critical
      hostPID: true
      containers:
        - name: plugin
          image: registry.example.com/gadget/plugin:0.2.0
          command: [gadget-kubeletplugin]
          env:
            - {name: CDI_ROOT, value: /var/run/cdi}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          livenessProbe:
            grpc: {port: 51515, service: liveness}
            failureThreshold: 3
            periodSeconds: 10
          securityContext: {privileged: true}
          volumeMounts:
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins}
            - {name: cdi, mountPath: /var/run/cdi}
      volumes:
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: gadget-test, namespace: gadgets}
spec:
  schedule: "*/30 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          resourceClaims: [{name: gadgets, resourceClaimTemplateName: two-gadgets}]
          containers:
            - name: test
              image: registry.example.com/gadget/test:0.2.0
              resources:
                claims: [{name: gadgets, request: first}]
