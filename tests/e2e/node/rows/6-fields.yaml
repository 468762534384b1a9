# The other fields that the sandbox applies, as a container sees them.
- name: variables
  objects: &sources
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: red, size: big}}
    - {apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {key: sesame, spare: other}}
  images: {witness: {config: {Env: [PATH=/bin, KEPT=image, PLAIN=image]}}}
  containers:
    witness:
      envFrom:
        - {configMapRef: {name: settings}, prefix: MAP_}
        - {secretRef: {name: keys}}
        - {configMapRef: {name: absent, optional: true}}
        - {secretRef: {name: absent, optional: true}}
      env:
        - {name: PLAIN, value: manifest}
        - {name: JOINED, value: $(PLAIN)-$(MAP_size)-$(KEPT)}
        - {name: COLOUR, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}
        - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: key}}}
        - {name: NO_MAP, valueFrom: {configMapKeyRef: {name: settings, key: x, optional: true}}}
        - {name: NO_KEY, valueFrom: {secretKeyRef: {name: keys, key: x, optional: true}}}
  shows:
    echo $KEPT $PLAIN $JOINED: image manifest manifest-big-$(KEPT)
    echo $COLOUR $KEY $MAP_colour $spare: red sesame red other
    echo ${NO_MAP-unset} ${NO_KEY-unset}: unset unset
  covers: >-
    env envFrom name value valueFrom configMapRef secretRef prefix optional configMapKeyRef
    secretKeyRef key
- name: downward-variables
  objects: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: plugin}}]
  pod: {serviceAccount: plugin}
  containers:
    device: {resources: {requests: {cpu: 50m, memory: 32Mi}}}
    witness:
      env:
        - {name: NS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
        - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
        - name: MEMORY
          valueFrom:
            resourceFieldRef: &memory {containerName: device, resource: requests.memory, divisor: 1Mi}
  shows:
    echo $NS $APP $ACCOUNT $MEMORY: <row> plugin plugin 32
    test "$POD" = "$(hostname)" && echo same: same
    echo $(ls /var/run/secrets/kubernetes.io/serviceaccount): ca.crt namespace token
    echo $$: 1
  covers: >-
    fieldRef apiVersion fieldPath resourceFieldRef containerName resource divisor resources
    requests namespace labels serviceAccount
- name: files
  objects: *sources
  pod:
    volumes:
      - name: map
        configMap:
          name: settings
          defaultMode: 0640
          items: [{key: colour, path: deep/colour}, {key: size, path: size, mode: 0600}]
      - {name: keys, secret: {secretName: keys, defaultMode: 0440, items: [{key: key, path: only}]}}
      - {name: no-map, configMap: {name: absent, optional: true}}
      - {name: no-keys, secret: {secretName: absent, optional: true}}
      - name: pod
        downwardAPI:
          defaultMode: 0444
          items:
            - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
            - {path: memory, resourceFieldRef: *memory, mode: 0400}
  containers:
    device: {resources: {requests: {memory: 32Mi}}}
    witness:
      volumeMounts:
        - {name: map, mountPath: /map}
        - {name: keys, mountPath: /keys}
        - {name: no-map, mountPath: /no-map}
        - {name: no-keys, mountPath: /no-keys}
        - {name: pod, mountPath: /pod}
  shows:
    cat /map/deep/colour /map/size /keys/* /pod/namespace /pod/memory: redbigsesame<row>32
    echo $(stat -Lc %a /map/deep/colour /map/size /keys/only /pod/*): 640 600 440 400 444
    ls /no-map; ls /no-keys: ""
    touch /map/file: "touch: /map/file: Read-only file system"
  covers: >-
    configMap secret downwardAPI name secretName defaultMode items key path mode optional fieldRef
    resourceFieldRef volumeMounts mountPath
- name: projected-files
  objects: *sources
  pod:
    automountServiceAccountToken: false
    volumes:
      - name: all
        projected:
          defaultMode: 0440
          sources:
            - configMap: {name: settings, items: [{key: size, path: a}]}
            - secret: {name: keys, items: [{key: key, path: b}]}
            - downwardAPI: {items: [{path: c, fieldRef: {fieldPath: metadata.namespace}}]}
            - serviceAccountToken: {path: token}
            - configMap: {name: absent, optional: true}
            - secret: {name: absent, optional: true}
  containers: {witness: {volumeMounts: [{name: all, mountPath: /all}]}}
  shows:
    echo $(ls /all): a b c token
    cat /all/a /all/b /all/c: bigsesame<row>
    stat -Lc %a /all/a: 440
    test -e /var/run/secrets || echo none: none
  covers: >-
    automountServiceAccountToken projected defaultMode sources configMap secret downwardAPI
    serviceAccountToken name items optional path
- name: sub-paths
  objects: *sources
  pod: {volumes: [{name: scratch, emptyDir: {}}, {name: map, configMap: {name: settings}}]}
  containers:
    witness:
      env: [{name: PART, value: two}]
      volumeMounts:
        - {name: scratch, mountPath: /whole, readOnly: true}
        - {name: scratch, mountPath: /first, subPath: one}
        - {name: scratch, mountPath: /second, subPathExpr: deep/$(PART)}
        - {name: map, mountPath: /etc/colour, subPath: colour}
  shows:
    touch /first/a /second/b; echo $(find /whole -type f | sort): /whole/deep/two/b /whole/one/a
    touch /whole/c: "touch: /whole/c: Read-only file system"
    cat /etc/colour: red
  covers: emptyDir subPath subPathExpr readOnly
- name: host-path-types
  pod:
    volumes:
      - {name: socket, hostPath: {path: /var/lib/kubelet/device-plugins/kubelet.sock, type: Socket}}
      - {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
      - {name: zero, hostPath: {path: /dev/zero, type: CharDevice}}
      - {name: file, hostPath: {path: /var/lib/<row>.conf, type: FileOrCreate}}
  containers:
    witness:
      volumeMounts:
        - {name: socket, mountPath: /socket}
        - {name: pods, mountPath: /pods, readOnly: true}
        - {name: zero, mountPath: /zero}
        - {name: file, mountPath: /file}
  shows:
    echo $(stat -c %F /socket /pods /zero /file): socket directory character special file regular empty file
  covers: hostPath path type
- name: working-directories
  images: {witness: {config: {WorkingDir: /tmp}}, device: {config: {WorkingDir: /usr}}}
  containers:
    witness: {workingDir: /made/here}
    device: {command: [sh, -ec, 'test $PWD = /usr; exec device "$@"', sh]}
  shows: {pwd: /made/here}
  covers: workingDir
- name: image-command
  images: {device: {config: {Cmd: [--resource=example.com/image-command]}}}
  containers: {device: {args: null}}
- name: host-name
  pod: {hostname: chosen}
  shows: {echo $(hostname) $HOSTNAME: chosen chosen}
  covers: hostname
- name: init-containers-in-order
  pod:
    volumes: &scratch [{name: scratch, emptyDir: {}}]
    initContainers:
      - name: first
        command: [sh, -c, echo first >>/scratch/order]
        volumeMounts: &scratch-mount [{name: scratch, mountPath: /scratch}]
      - name: sidecar
        restartPolicy: Always
        command: [sh, -c, "trap exit TERM; sleep 1; echo sidecar >>/scratch/order; sleep 999 & wait"]
        startupProbe:
          exec: {command: [grep, -q, sidecar, /scratch/order]}
          periodSeconds: 1
          timeoutSeconds: 30
          failureThreshold: 120
        volumeMounts: *scratch-mount
  containers: {witness: {volumeMounts: *scratch-mount}}
  shows:
    echo $(cat /scratch/order): first sidecar
    pidof sleep: ""
  covers: initContainers restartPolicy startupProbe exec command
- name: shared-processes
  pod:
    shareProcessNamespace: true
    initContainers:
      - name: sidecar
        restartPolicy: Always
        command: [sh, -c, "trap exit TERM; sleep 999 & wait"]
  shows:
    test $$ = 1 || echo other: other
    until ps | grep -q 'sleep 99[9]'; do sleep 0.1; done: ""
  covers: shareProcessNamespace
- name: host-processes
  pod: {hostPID: true}
  shows: {test $$ = 1 || echo other: other}
  covers: hostPID
- name: post-start-hooks
  pod:
    volumes: *scratch
    initContainers:
      - name: hooked
        restartPolicy: Always
        command: &idle [sh, -c, "trap exit TERM; sleep 999 & wait"]
        lifecycle: {postStart: {exec: {command: [sh, -c, sleep 1; echo ran >/scratch/hook]}}}
        volumeMounts: *scratch-mount
      - name: sleeper
        restartPolicy: Always
        command: *idle
        lifecycle: {postStart: {sleep: {seconds: 1}}}
  containers: {witness: {volumeMounts: *scratch-mount}}
  shows: {cat /scratch/hook: ran}
  covers: lifecycle postStart exec sleep seconds
- name: probes-pass
  pod: {hostNetwork: true}
  containers:
    device:
      args: ["--http-endpoint=:<port>", --grpc-port=<port2>]
      startupProbe:
        grpc: {port: <port2>, service: device}
        initialDelaySeconds: 1
        periodSeconds: 1
        failureThreshold: 120
      readinessProbe:
        httpGet: {path: /healthz, port: <port>, httpHeaders: [{name: X-Note, value: ready}]}
        periodSeconds: 1
        successThreshold: 2
  logs: ["answered /healthz with 200 X-Note: ready"]
  covers: grpc port service initialDelaySeconds httpHeaders name value successThreshold
# The mounter waits until the witness has started, so that only propagation can bring its mounts.
- name: propagation
  pod:
    volumes:
      - {name: scratch, emptyDir: {}}
      - {name: shared, hostPath: {path: /var/lib/<row>, type: DirectoryOrCreate}}
    initContainers:
      - name: mounter
        restartPolicy: Always
        securityContext: {privileged: true}
        command:
          - sh
          - -ec
          - |
            trap exit TERM
            until [ -e /scratch/asked ]; do sleep 0.1; done
            for way in both inward private; do
              mkdir -p /$way/$way; mount -t tmpfs none /$way/$way; touch /$way/$way/file
            done
            touch /scratch/done
            sleep 999 & wait
        volumeMounts:
          - {name: scratch, mountPath: /scratch}
          - {name: shared, mountPath: /both, mountPropagation: Bidirectional}
          - {name: shared, mountPath: /inward, mountPropagation: HostToContainer}
          - {name: shared, mountPath: /private, mountPropagation: None}
  containers:
    witness:
      volumeMounts:
        - {name: scratch, mountPath: /scratch}
        - {name: shared, mountPath: /receives, mountPropagation: HostToContainer}
        - {name: shared, mountPath: /isolated}
  shows:
    touch /scratch/asked; until [ -e /scratch/done ]; do sleep 0.1; done: ""
    find /receives /isolated -type f: /receives/both/file
  covers: mountPropagation
