# Users, groups, owners and capabilities.
- name: pod-user
  base: csi
  pod: {securityContext: {runAsUser: 1000}}
  fails: start
  says: [&denied "driver/0: bind: Permission denied"]
  stand_ins: true
  one_id: fails
  covers: securityContext runAsUser
- name: pod-user-with-fs-group
  base: csi
  pod: {securityContext: {runAsUser: 1000, fsGroup: 1000}}
  fails: start
  says: [*denied]
  one_id: fails
- name: driver-image-user
  base: csi
  images: {driver: {config: {User: "1000"}}}
  fails: start
  says: [*denied]
  one_id: fails
- name: device-user
  containers: {device: {securityContext: {runAsUser: 1000}}}
  fails: register
  says: ["bind: Permission denied"]
  one_id: fails
- name: device-user-adds-capability
  containers: {device: {securityContext: {runAsUser: 1000, capabilities: {add: [DAC_OVERRIDE]}}}}
  fails: register
  says: ["bind: Permission denied"]
  one_id: agrees
- name: non-root-with-root-images
  base: csi
  pod: {securityContext: {runAsNonRoot: true}}
  fails: start
  says: [CreateContainerConfigError, image will run as root]
  stand_ins: true
  one_id: fails
  covers: runAsNonRoot
- name: non-root-with-named-user
  images:
    device:
      config: {User: app}
      files: &accounts
        /etc/passwd:
          text: |
            root:x:0:0::/root:/bin/sh
            app:x:1000:2000::/home/app:/bin/sh
        /etc/group:
          text: |
            root:x:0:
            wheel:x:10:root
            app:x:2000:
            extra:x:3000:app
            other:x:4000:
  containers: {device: {securityContext: {runAsNonRoot: true}}}
  fails: start
  says: [image has non-numeric user]
  one_id: fails
  covers: runAsNonRoot
- name: non-root-as-root
  containers: {device: {securityContext: {runAsNonRoot: true, runAsUser: 0}}}
  fails: start
  says: [runAsUser breaks non-root policy]
- name: named-user-without-passwd
  base: csi
  images: {driver: {config: {User: nobody}}}
  fails: start
  says: [CreateContainerError, "etc/passwd: no such file"]
  one_id: fails
- name: named-user-not-in-passwd
  images: {device: {config: {User: nobody}, files: *accounts}}
  fails: start
  says: [no users found]
- name: program-of-another-user
  images: {device: &private {files: {/bin/device: {mode: 0700, uid: 1000}}}}
  containers: {device: {securityContext: {capabilities: {drop: [ALL]}}}}
  fails: start
  says: ["(?i)/bin/device.*permission denied"]
  one_id: fails
  covers: capabilities drop

# These are sound.
- name: root-runs-anybodys-program
  images: {device: *private}
  one_id: agrees
- name: image-user-overridden
  base: csi
  pod: {securityContext: {runAsUser: 0}}
  images: {driver: {config: {User: "1000"}}}
  one_id: agrees
- name: init-container-chowns
  base: csi
  pod:
    initContainers:
      - name: prepare
        command: [chown, "1000", /csi, /data]
        volumeMounts: &folders [{name: socket, mountPath: /csi}, {name: data, mountPath: /data}]
  containers: {driver: &non-root {securityContext: {runAsUser: 1000}}, liveness: *non-root}
  stand_ins: true
  one_id: agrees
- name: init-container-chmods
  base: csi
  pod: {initContainers: [{name: prepare, command: [chmod, "777", /csi, /data], volumeMounts: *folders}]}
  containers: {driver: *non-root}
  one_id: agrees
- name: socket-open-to-all
  base: csi
  containers: {driver: {args: [--umask=0]}, liveness: *non-root}
  logs: [answered /healthz with 200]
  one_id: agrees
- name: socket-open-to-group
  base: csi
  containers: {driver: {args: [--umask=007]}, liveness: *non-root}
  logs: [answered /healthz with 200]
  one_id: agrees

# What a container is.
- name: root-without-passwd
  shows:
    id: uid=0 gid=0 groups=0
    echo $HOME: /
    umask: "0022"
    &capabilities echo $(awk '/^Cap(Eff|Bnd)/ {print $2}' /proc/self/status): 00000000a80425fb 00000000a80425fb
    &no-new-privileges awk '/^NoNewPrivs/ {print $2}' /proc/self/status: 0
- name: root-with-passwd
  images: {witness: {files: *accounts}}
  shows:
    id: uid=0(root) gid=0(root) groups=0(root),10(wheel)
    echo $HOME: /root
- name: user-not-in-passwd
  images: {witness: {files: *accounts}}
  containers: {witness: {securityContext: {runAsUser: 1234, runAsNonRoot: true}}}
  shows:
    id: uid=1234 gid=0(root) groups=0(root)
    echo $HOME: /
    *capabilities : 0000000000000000 00000000a80425fb
    setuid-id -u: 0
  covers: runAsUser
- name: user-by-name
  images: {witness: {config: {User: app}, files: *accounts}}
  shows: &app
    id: uid=1000(app) gid=2000(app) groups=2000(app),3000(extra)
    echo $HOME: /home/app
- name: user-by-number
  images: {witness: {config: {User: "1000"}, files: *accounts}}
  containers: {witness: {securityContext: {runAsNonRoot: true}}}
  shows: *app
# The kubelet hands the runtime only the user.
- name: image-group-is-ignored
  images: {witness: {config: {User: "app:other"}, files: *accounts}}
  shows: *app
- name: image-group-without-passwd
  images: {witness: {config: {User: "1000:4000"}}}
  shows: {id: uid=1000 gid=0 groups=0}
- name: container-group
  pod: {securityContext: {runAsUser: 0, runAsGroup: 6}}
  images: {witness: {files: *accounts}}
  containers: {witness: {securityContext: {runAsUser: 1000, runAsGroup: 5}}}
  shows: {id: "uid=1000(app) gid=5 groups=5,3000(extra)"}
  covers: runAsGroup
- name: supplemental-groups
  pod:
    securityContext:
      runAsUser: 1000
      runAsGroup: 6
      supplementalGroups: [7, 8]
      supplementalGroupsPolicy: Merge
      fsGroup: 9
  images: {witness: {files: *accounts}}
  containers: {device: {securityContext: {runAsUser: 0}}}
  shows: {id: "uid=1000(app) gid=6 groups=6,7,8,9,3000(extra)"}
  covers: runAsGroup supplementalGroups supplementalGroupsPolicy
- name: owners-in-the-image
  images:
    witness:
      config: {User: "1000"}
      files:
        /own/: {uid: 1000, gid: 2000, mode: 0750}
        /secret: {text: x, mode: 0600}
  containers: {witness: {workingDir: /made/here}}
  shows:
    echo $(stat -c %a:%u:%g /own /secret /bin/setuid-id .): 750:1000:2000 600:0:0 4755:0:0 755:0:0
    touch /own/file /tmp/file: ""
    touch /file: "touch: /file: Permission denied"
    cat /secret: "cat: can't open '/secret': Permission denied"
- name: no-escalation
  containers: {witness: {securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false}}}
  shows:
    setuid-id -u: 1000
    *no-new-privileges : 1
  covers: allowPrivilegeEscalation
- name: capabilities-only
  containers: {witness: {securityContext: {capabilities: {drop: [ALL], add: [NET_ADMIN]}}}}
  shows:
    *capabilities : 0000000000001000 0000000000001000
    chroot / true: "chroot: can't change root directory to '/': Operation not permitted"
  one_id: agrees
  covers: add drop
# A name is upper-cased, and one with the prefix CAP_ is ignored.
- name: capability-names
  containers:
    witness:
      securityContext:
        capabilities: {add: [net_admin, CAP_SYS_ADMIN, SYS_TIME], drop: [CAP_KILL, CHOWN, SYS_TIME]}
  shows:
    *capabilities : 00000000a80435fa 00000000a80435fa
- name: privileged-keeps-all
  containers: {witness: {securityContext: {privileged: true, capabilities: {drop: [ALL]}}}}
  shows:
    # Later kernels have more, so only the first 32 are compared.
    awk '/^CapEff/ {print substr($2, 9)}' /proc/self/status: ffffffff
    mount -t tmpfs none /tmp: ""
- name: privileged-user-has-none
  containers: {witness: {securityContext: {privileged: true, runAsUser: 1000}}}
  shows:
    awk '/^CapEff/ {print $2}' /proc/self/status: "0000000000000000"
- name: read-only-root-files
  containers: {witness: {securityContext: {readOnlyRootFilesystem: true}, workingDir: /made}}
  shows:
    touch /tmp/file: "touch: /tmp/file: Read-only file system"
    touch /dev/shm/file: ""
    pwd: /made

# What the node's directories are.
- name: kubelet-directories
  pod:
    volumes:
      - {name: root, hostPath: {path: /var/lib/kubelet}}
      - {name: made, hostPath: {path: /var/lib/<row>/made, type: DirectoryOrCreate}}
      - {name: untyped, hostPath: {path: /var/lib/<row>/untyped}}
      - {name: file, hostPath: {path: /var/lib/<row>.conf, type: FileOrCreate}}
  containers:
    witness:
      securityContext: {runAsUser: 1000}
      volumeMounts:
        - {name: root, mountPath: /kubelet, readOnly: true}
        - {name: made, mountPath: /made}
        - {name: untyped, mountPath: /untyped}
        - {name: file, mountPath: /file}
  shows:
    echo $(cd /kubelet; stat -c %a:%u:%g plugins plugins_registry pods): "750:0:0 750:0:0 750:0:0"
    echo $(cd /kubelet/device-plugins; stat -c %a:%u:%g . kubelet.sock): "755:0:0 755:0:0"
    echo $(stat -c %a:%u:%g /made /untyped /file): "755:0:0 755:0:0 644:0:0"
- name: volumes-of-a-user
  objects: &secret [{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {key: sesame}}]
  pod:
    securityContext: {runAsUser: 1000}
    volumes: &volumes
      - {name: scratch, emptyDir: {}}
      - {name: keys, secret: {secretName: keys, defaultMode: 0400}}
  containers: &mounted
    device: {securityContext: {runAsUser: 0}}
    witness: {volumeMounts: [{name: scratch, mountPath: /scratch}, {name: keys, mountPath: /keys}]}
  shows:
    &modes echo $(stat -Lc %a:%u:%g /scratch /keys/key): "777:0:0 400:0:0"
    &made touch /scratch/file; stat -c %u:%g /scratch/file: "1000:0"
    &read cat /keys/key >/dev/null: "cat: can't open '/keys/key': Permission denied"
- name: volumes-of-a-group
  objects: *secret
  pod: {securityContext: {runAsUser: 1000, fsGroup: 9}, volumes: *volumes}
  containers: *mounted
  shows:
    *modes : "2777:0:9 440:0:9"
    *made : "1000:9"
    *read : ""
  covers: fsGroup
