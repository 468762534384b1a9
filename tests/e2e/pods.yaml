# Pods for test_podspec.py, which binds each of them to a real kubelet.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  PLAIN: from-map
  SHARED: from-map
  REFERS: $(PLAIN) $$
  dotted.key-1: "é\n"
  1DIGIT: digit
  EMPTY: ""
binaryData:
  BINARY: AP8=
---
apiVersion: v1
kind: Secret
metadata: {name: secrets}
data: {SHARED: ZnJvbS1zZWNyZXQ=, BOTH: ZGF0YQ==}
stringData: {BOTH: string-data, TOKEN: "a\nb"}
---
apiVersion: v1
kind: Pod
metadata: {name: expansion}
spec:
  automountServiceAccountToken: false
  containers:
    - name: words
      image: example.com/any:v1
      workingDir: /work/$(A)
      command: [/bin/$(A), $(B)]
      args:
        - $(A)$(A)/$(B)
        - $$(A) $$$(A) $$$$(A) $$ $$$ $
        - $(UNKNOWN) $$(UNKNOWN) $() $(a) $( A)
        - $A ${A} (A) \$(A)
        - $(A
        - $(A $$ $(B
        - $($(NAME)) $(x$(A)) $(A)) $($$)
        - $(NESTED) $(ESCAPED) $(EMPTY)|$(NULL)|$(odd name.1)
        - "$(A\n) $(A)\n$\n"
        - $(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT) $(HOSTNAME) $(PATH)
        - ""
      env:
        - {name: EARLY, value: $(A)}
        - {name: A, value: one}
        - {name: B, value: $(A)+$(B)}
        - {name: A, value: $(A)-two}
        - {name: NAME, value: A}
        - {name: NESTED, value: $(EARLY)}
        - {name: ESCAPED, value: $$(A) $$$$}
        - {name: EMPTY, value: ""}
        - {name: "NULL", value: null}
        - {name: odd name.1, value: odd}
        - {name: SERVICE, value: $(KUBERNETES_SERVICE_PORT)}
        - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
    - name: only-args
      image: example.com/any:v1
      args: [$(A)]
    - name: actions
      image: example.com/any:v1
      envFrom: [configMapRef: {name: settings}]
      env:
        - {name: A, value: one}
        - {name: B, value: $(A) $$}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      lifecycle:
        postStart: {exec: {command: [hook, $(A), $$]}}
      livenessProbe:
        periodSeconds: 1
        exec: {command: [probe, $(A), $(B), $(NODE), $(PLAIN), $(KUBERNETES_SERVICE_HOST), $$]}
---
apiVersion: v1
kind: Pod
metadata:
  name: references
  labels: {app: example, example.com/Tier: node}
  annotations: {note: "a \"b\"\n\té\u00a0\u0001", Mixed/Case: x}
spec:
  automountServiceAccountToken: false
  hostname: named
  shareProcessNamespace: true
  containers:
    - name: objects
      image: example.com/any:v1
      args: [$(REFERS), $(SHARED), $(KEY), $(LACKING), $(p_dotted.key-1)]
      envFrom:
        - configMapRef: {name: settings}
        - secretRef: {name: secrets}
        - {prefix: p_, configMapRef: {name: settings}}
        - configMapRef: {name: absent, optional: true}
        - {prefix: q_, secretRef: {name: absent, optional: true}}
      env:
        - {name: BEFORE, value: $(PLAIN)}
        - {name: PLAIN, value: from-env}
        - {name: KEY, valueFrom: {configMapKeyRef: {name: settings, key: REFERS}}}
        - {name: SECRET, valueFrom: {secretKeyRef: {name: secrets, key: TOKEN}}}
        - {name: LACKING, valueFrom: {configMapKeyRef: {name: settings, key: x, optional: true}}}
        - {name: BYTES, valueFrom: {configMapKeyRef: {name: settings, key: BINARY, optional: true}}}
        - {name: SHARED, valueFrom: {secretKeyRef: {name: absent, key: x, optional: true}}}
    - name: fields
      image: example.com/any:v1
      args: [--node=$(NODE), $(UID)]
      env:
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: SPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
        - {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
        - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['example.com/Tier']"}}}
        - {name: NO_LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['none']"}}}
        - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['note']"}}}
        - {name: CASE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['Mixed/Case']"}}}
    - name: limited
      image: example.com/any:v1
      resources:
        limits: {cpu: 0.1255, memory: 1.5e8}
        requests: {cpu: 10m}
      env: &resources
        - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
        - {name: MILLI, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
        - {name: WANTS, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
        - {name: BYTES, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "0"}}}
        - {name: MIB, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
        - {name: KB, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1k}}}
        - name: OTHER
          valueFrom: {resourceFieldRef: {resource: limits.memory, containerName: limited}}
    - name: unlimited
      image: example.com/any:v1
      env: *resources
---
apiVersion: v1
kind: Pod
metadata:
  name: volumes
  labels: {b: "2", a: "1"}
  annotations: {note: "a \"b\"\n\té\u00a0\u0001\u007f\\"}
spec:
  automountServiceAccountToken: false
  containers:
    - name: host
      image: example.com/any:v1
      env:
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      volumeMounts:
        - {name: host, mountPath: /host/}
        - {name: host, mountPath: relative, readOnly: true}
        - {name: host, mountPath: /$(POD), subPath: a/$(POD)}
        - {name: host, mountPath: /expression, subPathExpr: $(POD)/$$(POD), readOnly: true}
        - {name: host, mountPath: /untidy, subPath: ./b//c/}
        - {name: literal, mountPath: /literal}
        - {name: scratch, mountPath: /host/inner}
        - {name: scratch, mountPath: /part, subPath: part}
        - {name: implied, mountPath: /implied}
    - name: files
      image: example.com/any:v1
      resources: {limits: {memory: 65Mi}}
      volumeMounts:
        - {name: map, mountPath: /map, readOnly: false}
        - {name: map, mountPath: /etc/plain, subPath: PLAIN}
        - {name: items, mountPath: /items}
        - {name: secret, mountPath: /secret}
        - {name: absent, mountPath: /absent}
        - {name: downward, mountPath: /downward}
        - {name: projected, mountPath: /projected}
  volumes:
    - {name: host, hostPath: {path: /var/lib/podspec//host/, type: DirectoryOrCreate}}
    - {name: literal, hostPath: {path: /var/lib/podspec/$(POD)}}
    - {name: scratch, emptyDir: {}}
    - {name: implied}
    - {name: map, configMap: {name: settings}}
    - name: items
      configMap:
        name: settings
        defaultMode: 0440
        optional: true
        items:
          - {key: PLAIN, path: deep/er/plain, mode: 0755}
          - {key: BINARY, path: ./binary}
          - {key: none, path: none}
    - {name: secret, secret: {secretName: secrets, defaultMode: 256}}
    - {name: absent, secret: {secretName: absent, optional: true}}
    - name: downward
      downwardAPI:
        items:
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
          - {path: uid, fieldRef: {fieldPath: metadata.uid}, mode: 0600}
          - path: memory
            resourceFieldRef: {containerName: files, resource: limits.memory, divisor: 1M}
    - name: projected
      projected:
        defaultMode: 0444
        sources:
          - configMap: {name: settings}
          - secret: {name: secrets}
          - configMap: {name: absent, optional: true}
          - downwardAPI: {items: [{path: pod/name, fieldRef: {fieldPath: metadata.name}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: order}
spec:
  automountServiceAccountToken: false
  hostNetwork: true
  hostPID: true
  terminationGracePeriodSeconds: 7
  containers:
    - name: main
      image: example.com/any:v1
      env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - name: OF_INIT
          valueFrom: {resourceFieldRef: {resource: limits.memory, containerName: first}}
      volumeMounts: [{name: scratch, mountPath: /in, readOnly: true}]
  initContainers:
    - name: first
      image: example.com/finishes:v1
      command: [prepare, $(A)]
      env: [{name: A, value: one}]
      resources: {limits: {memory: 10Mi}}
      volumeMounts: [{name: scratch, mountPath: /out}]
    - {name: sidecar, image: example.com/any:v1, restartPolicy: Always}
    - {name: second, image: example.com/finishes:v1}
  volumes: [{name: scratch, emptyDir: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: stuck}
spec:
  automountServiceAccountToken: false
  containers:
    - name: no-key
      image: example.com/any:v1
      env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: none}}}]
    - name: no-secret
      image: example.com/any:v1
      envFrom: [secretRef: {name: absent}]
    - {name: fine, image: example.com/any:v1}
---
apiVersion: v1
kind: Pod
metadata: {name: unexpanded}
spec:
  automountServiceAccountToken: false
  containers:
    - name: undefined
      image: example.com/any:v1
      volumeMounts: [{name: scratch, mountPath: /a, subPathExpr: a/$(UNKNOWN)}]
    - name: empty
      image: example.com/any:v1
      env: [{name: EMPTY}]
      volumeMounts: [{name: scratch, mountPath: /a, subPathExpr: a/$(EMPTY)}]
  volumes: [{name: scratch, emptyDir: {}}]
