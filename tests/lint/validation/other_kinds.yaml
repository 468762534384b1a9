# Objects other than workloads, by apiVersion and kind. A section's first row is a sound object, and
# each later row is a merge patch to it: [patch] if the server takes that, and otherwise
# [patch, the field to edit], with `since`, `before`, `only` or `except` if only some releases refuse it.
# $LONG stands for more than 10 KiB of text.

v1 ServiceAccount:
  - [{}]
  - [{metadata: {name: Node}}, metadata.name]
  - [{metadata: {name: null}}, metadata.name]
  - [{metadata: {namespace: a.b}}, metadata.namespace]
  - [{metadata: {labels: {a: b c}}}, metadata.labels.a]
  - [{metadata: {finalizers: [mine]}}, "metadata.finalizers[0]"]
  - [{metadata: {name: a.b, finalizers: [example.com/mine]}}]
  - [{metadata: {generation: -1}}, metadata.generation]

coordination.k8s.io/v1 Lease:
  - [{}]
  - [{metadata: {name: "a:b"}}, metadata.name]
  - [{metadata: {finalizers: [mine]}}]

v1 Namespace:
  - [{}]
  - [{metadata: {name: a.b}}, metadata.name]
  - [{spec: {finalizers: [mine]}}, "spec.finalizers[0]"]
  - [{metadata: {labels: {pod-security.kubernetes.io/enforce: Privileged}}}, metadata.labels.pod-security.kubernetes.io/enforce]
  - [{metadata: {labels: {pod-security.kubernetes.io/warn-version: "1.30"}}}, metadata.labels.pod-security.kubernetes.io/warn-version]
  - [{metadata: {namespace: A_B, labels: {pod-security.kubernetes.io/audit: baseline, pod-security.kubernetes.io/audit-version: v1.99}}}]
  - [{metadata: {generation: -1}}, metadata.generation]

v1 ConfigMap:
  - [{}]
  - [{data: {a/b: c}}, data.a/b]
  - [{data: {a: b}, binaryData: {a: Yg==}}, binaryData.a]
  - [{data: {.a_B-c: null}}]
  - [{metadata: {generation: -1}}, metadata.generation]

v1 Secret:
  - [{}]
  - [{stringData: {a b: c}}, stringData.a b]
  - [{type: kubernetes.io/tls, stringData: {tls.crt: ""}}, stringData]
  - [{type: kubernetes.io/ssh-auth, data: {ssh-privatekey: ""}}, data]
  - [{type: kubernetes.io/basic-auth}, data]
  - [{type: kubernetes.io/service-account-token}, metadata.annotations]
  - [{type: kubernetes.io/dockercfg, data: {.dockercfg: W10=}}, data..dockercfg]
  - [{type: kubernetes.io/dockercfg, data: {.dockercfg: W10=}, stringData: {.dockercfg: "{}"}}]
  - [{type: kubernetes.io/tls, data: {tls.crt: ""}, stringData: {tls.key: ""}}]
  - [{type: kubernetes.io/basic-auth, stringData: {password: ""}}]
  - [{metadata: {generation: -1}}, metadata.generation]

rbac.authorization.k8s.io/v1 Role:
  - [{}]
  - [{metadata: {name: a%b}}, metadata.name]
  - [{rules: [{apiGroups: [""], resources: [nodes]}]}, "rules[0].verbs"]
  - [{rules: [{resources: [nodes], verbs: [get]}]}, "rules[0].apiGroups"]
  - [{rules: [{apiGroups: [""], verbs: [get]}]}, "rules[0].resources"]
  - [{rules: [{nonResourceURLs: [/a], verbs: [get]}]}, "rules[0].nonResourceURLs"]
  - [{metadata: {name: "A b:c"}, rules: [{apiGroups: [""], resources: [X], verbs: [fly]}]}]
  - [{metadata: {generation: -1}}, metadata.generation]

rbac.authorization.k8s.io/v1 ClusterRole:
  - [{}]
  - [{rules: [{nonResourceURLs: [/a], apiGroups: [""], verbs: [get]}]}, "rules[0].apiGroups"]
  - [{aggregationRule: {clusterRoleSelectors: []}}, aggregationRule.clusterRoleSelectors]
  - [{rules: [{nonResourceURLs: [/a], verbs: [get]}]}]
  - [{metadata: {generation: -1}}, metadata.generation]

rbac.authorization.k8s.io/v1 RoleBinding:
  - [{roleRef: {kind: Role, name: a}}]
  - [{roleRef: null}, roleRef]
  - [{roleRef: {kind: role}}, roleRef.kind]
  - [{roleRef: {apiGroup: rbac.authorization.k8s.io/v1}}, roleRef.apiGroup]
  - [{subjects: [{kind: Serviceaccount, name: a}]}, "subjects[0].kind"]
  - [{subjects: [{kind: ServiceAccount, name: A}]}, "subjects[0].name"]
  - [{subjects: [{kind: ServiceAccount, name: a, apiGroup: v1}]}, "subjects[0].apiGroup"]
  - [{subjects: [{kind: Group}]}, "subjects[0].name"]
  - [{subjects: [{kind: ServiceAccount, name: a, apiGroup: ""}, {kind: User, name: A B}]}]
  - [{metadata: {generation: -1}}, metadata.generation]

rbac.authorization.k8s.io/v1 ClusterRoleBinding:
  - [{roleRef: {kind: ClusterRole, name: a}}]
  - [{roleRef: {kind: Role}}, roleRef.kind]
  - [{subjects: [{kind: ServiceAccount, name: a}]}, "subjects[0].namespace"]
  - [{metadata: {generation: -1}}, metadata.generation]

storage.k8s.io/v1 CSIDriver:
  - [{spec: {attachRequired: false}}]
  - [{metadata: {name: Disk.example.com}}, metadata.name]
  - [{spec: {fsGroupPolicy: none}}, spec.fsGroupPolicy]
  - [{spec: {volumeLifecycleModes: [persistent]}}, "spec.volumeLifecycleModes[0]"]
  - [{spec: {tokenRequests: [{audience: ""}, {audience: ""}]}}, "spec.tokenRequests[1].audience"]
  - [{spec: {tokenRequests: [{audience: a, expirationSeconds: 599}]}}, "spec.tokenRequests[0].expirationSeconds"]
  - [{spec: {nodeAllocatableUpdatePeriodSeconds: 9}}, spec.nodeAllocatableUpdatePeriodSeconds, {since: "1.35"}]
  - [{spec: {serviceAccountTokenInSecrets: false}}, spec.serviceAccountTokenInSecrets, {since: "1.35"}]
  - [{spec: {fsGroupPolicy: None, volumeLifecycleModes: [Ephemeral, Ephemeral]}}]
  - [{metadata: {generation: -1}}, metadata.generation]

storage.k8s.io/v1 StorageClass:
  - [{provisioner: Example.com/Disk}]
  - [{provisioner: null}, provisioner]
  - [{reclaimPolicy: Recycle}, reclaimPolicy]
  - [{volumeBindingMode: ""}, volumeBindingMode]
  - [{parameters: {"": a}}, parameters]
  - [{allowedTopologies: [{}]}, "allowedTopologies[0].matchLabelExpressions"]
  - [{allowedTopologies: [&term {matchLabelExpressions: [{key: a, values: [b]}]}, *term]}, "allowedTopologies[1]"]
  - [{allowedTopologies: [{matchLabelExpressions: [{key: a, values: [b, b]}]}]}, "allowedTopologies[0].matchLabelExpressions[0].values[1]"]
  - [{metadata: {generation: -1}}, metadata.generation]

storage.k8s.io/v1 VolumeAttributesClass:
  - [{driverName: a, parameters: {a: b}}]
  - [{driverName: a b}, driverName]
  - [{parameters: null}, parameters]
  - [{metadata: {generation: -1}}, metadata.generation]

v1 PersistentVolume:
  - [{spec: {capacity: {storage: 1}, accessModes: [ReadOnlyMany], csi: {driver: a, volumeHandle: a}}}]
  - [{spec: {capacity: {storage: 0}}}, spec.capacity.storage]
  - [{spec: {capacity: {cpu: 1}}}, spec.capacity.cpu]
  - [{spec: {accessModes: []}}, spec.accessModes]
  - [{spec: {csi: null}}, spec]
  - [{spec: {csi: {volumeHandle: ""}}}, spec.csi.volumeHandle]
  - [{spec: {csi: {nodePublishSecretRef: {name: a}}}}, spec.csi.nodePublishSecretRef.namespace]
  - [{spec: {csi: null, local: {path: /a}}}, spec.nodeAffinity]
  - [{spec: {nodeAffinity: {}}}, spec.nodeAffinity.required]
  - [{spec: {persistentVolumeReclaimPolicy: retain}}, spec.persistentVolumeReclaimPolicy]
  - [{spec: {volumeAttributesClassName: ""}}, spec.volumeAttributesClassName, {since: "1.34"}]
  - [{spec: {storageClassName: "", csi: {nodeStageSecretRef: {name: A}}}}]
  - [{metadata: {generation: -1}}, metadata.generation]

v1 PersistentVolumeClaim:
  - [{spec: {accessModes: [ReadOnlyMany], resources: {requests: {storage: 1}}}}]
  - [{spec: {volumeMode: block}}, spec.volumeMode]
  - [{metadata: {generation: -1}}, metadata.generation]

v1 Service:
  - [{spec: {ports: [{port: 80}]}}]
  - [{metadata: {name: 1st}}, metadata.name, {before: "1.36"}]
  - [{metadata: {name: a.b}}, metadata.name]
  - [{spec: {ports: null}}, spec.ports]
  - [{spec: {ports: [{name: a, port: 1}, {port: 2}]}}, "spec.ports[1].name"]
  - [{spec: {ports: [{name: a, port: 1}, {name: b, port: 1}]}}, "spec.ports[1].port"]
  - [{spec: {ports: [{port: 1, targetPort: "80"}]}}, "spec.ports[0].targetPort"]
  - [{spec: {ports: [{port: 1, nodePort: 30001}]}}, "spec.ports[0].nodePort"]
  - [{spec: {type: Headless}}, spec.type]
  - [{spec: {type: NodePort, clusterIP: None}}, spec.clusterIP]
  - [{spec: {clusterIP: none}}, spec.clusterIP]
  - [{spec: {clusterIPs: [None]}}, spec.clusterIPs]
  - [{spec: {ipFamilies: [IPv4, IPv6]}}, "spec.ipFamilies[1]"]
  - [{spec: {type: ExternalName}}, spec.externalName]
  - [{spec: {externalIPs: [127.0.0.1]}}, "spec.externalIPs[0]"]
  - [{spec: {externalIPs: [192.0.2.01]}}, "spec.externalIPs[0]", {since: "1.36"}]
  - [{spec: {externalTrafficPolicy: Local}}, spec.externalTrafficPolicy]
  - [{spec: {healthCheckNodePort: 30001}}, spec.healthCheckNodePort]
  - [{spec: {allocateLoadBalancerNodePorts: false}}, spec.allocateLoadBalancerNodePorts]
  - [{spec: {type: LoadBalancer, loadBalancerSourceRanges: [192.0.2.1]}}, "spec.loadBalancerSourceRanges[0]"]
  - [{spec: {trafficDistribution: PreferSameNode}}, spec.trafficDistribution, {before: "1.34"}]
  - [{spec: {clusterIP: None, ports: null, type: ""}}]
  - [{spec: {ports: [{name: a, port: 1, targetPort: 0}, {name: b, port: 1, protocol: UDP}]}}]
  - [{spec: {type: ExternalName, externalName: example.com., ports: null}}]
  - [{spec: {type: LoadBalancer, loadBalancerSourceRanges: [" 192.0.2.0/24 "]}}]
  - [{spec: {externalIPs: ["2001:db8::1"], externalTrafficPolicy: Local}}]
  - [{metadata: {generation: -1}}, metadata.generation]

networking.k8s.io/v1 NetworkPolicy:
  - [{spec: {podSelector: {}}}]
  - [{spec: {policyTypes: [ingress]}}, "spec.policyTypes[0]"]
  - [{spec: {egress: [{ports: [{port: 9, endPort: 8}]}]}}, "spec.egress[0].ports[0].endPort"]
  - [{spec: {ingress: [{from: [{}]}]}}, "spec.ingress[0].from[0]"]
  - [{spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/16]}}]}]}}, "spec.ingress[0].from[0].ipBlock.except[0]"]
  - [{spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.1/8}}]}]}}, "spec.ingress[0].from[0].ipBlock.cidr", {since: "1.36"}]
  - [{spec: {ingress: [{from: [{podSelector: {}, namespaceSelector: {}}]}]}}]
  - [{metadata: {generation: -1}}]

v1 ResourceQuota:
  - [{spec: {hard: {pods: 1}}}]
  - [{spec: {hard: {storage: 1}}}, spec.hard.storage]
  - [{spec: {hard: {pods: 1500m}}}, spec.hard.pods]
  - [{spec: {scopes: [Terminating, NotTerminating]}}, "spec.scopes[0]"]
  - [{spec: {hard: {cpu: 1}, scopes: [BestEffort]}}, "spec.scopes[0]"]
  - [{spec: {hard: null, scopes: [VolumeAttributesClass]}}, "spec.scopes[0]", {before: "1.33"}]
  - [{spec: {scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In}]}}}, "spec.scopeSelector.matchExpressions[0].values"]
  - [{spec: {hard: {requests.example.com/gpu: 4, cpu: 1500m}, scopes: [NotBestEffort]}}]
  - [{metadata: {generation: -1}}, metadata.generation]

scheduling.k8s.io/v1 PriorityClass:
  - [{value: 1000000000}]
  - [{value: 1000000001}, value]
  - [{metadata: {name: system-mine}}, metadata.name]
  - [{metadata: {name: system-node-critical}}, value]
  - [{preemptionPolicy: ""}, preemptionPolicy]
  - [{metadata: {name: system-node-critical}, value: 2000001000}]
  - [{metadata: {generation: -1}}]

node.k8s.io/v1 RuntimeClass:
  - [{handler: runc}]
  - [{handler: a.b}, handler]
  - [{overhead: {podFixed: {cpu: -1}}}, overhead.podFixed.cpu]
  - [{scheduling: {tolerations: [{key: a}, {key: a}]}}, "scheduling.tolerations[1]"]
  - [{metadata: {generation: -1}}, metadata.generation]

policy/v1 PodDisruptionBudget:
  - [{spec: {minAvailable: 1}}]
  - [{spec: {maxUnavailable: 0}}, spec.maxUnavailable]
  - [{spec: {minAvailable: "1"}}, spec.minAvailable]
  - [{spec: {minAvailable: 101%}}, spec.minAvailable]
  - [{spec: {unhealthyPodEvictionPolicy: Always}}, spec.unhealthyPodEvictionPolicy]
  - [{metadata: {name: A_b}, spec: {minAvailable: 100%}}]
  - [{metadata: {generation: -1}}]

admissionregistration.k8s.io/v1 MutatingWebhookConfiguration:
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.example.com/v"}}]}]
  - [{webhooks: [{name: a.b, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.example.com/v"}}]}, "webhooks[0].name"]
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "http://a.example.com"}}]}, "webhooks[0].clientConfig.url"]
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {name: a, namespace: a, path: mutate}}}]}, "webhooks[0].clientConfig.service.path"]
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.example.com/v"}, timeoutSeconds: 31}]}, "webhooks[0].timeoutSeconds"]
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.example.com/v"}, rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*", a]}]}]}, "webhooks[0].rules[0].resources[1]"]
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.example.com/v"}, rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: [a, "*", a/b, a/*]}]}]}]
  - [{webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {name: a, namespace: a, path: /a.b/c/}}}]}]
  - [{metadata: {generation: -1}}]

resource.k8s.io/v1 DeviceClass:
  - [{spec: {}}]
  - [{spec: {selectors: [{}]}}, "spec.selectors[0].cel.expression"]
  - [{spec: {selectors: [{cel: {expression: " "}}]}}, "spec.selectors[0].cel.expression"]
  - [{spec: {selectors: [{cel: {expression: true // $LONG}}]}}, "spec.selectors[0].cel.expression", {since: "1.32"}]
  - [{spec: {selectors: [{cel: {expression: "device.driver = 'a'"}}]}}, "spec.selectors[0].cel.expression"]
  - [{spec: {selectors: [{cel: {expression: "device.attributes['a.io'].?b.hasValue()"}}]}}]
  - [{spec: {config: [{}]}}, "spec.config[0].opaque"]
  - [{spec: {config: [{opaque: {driver: a_b, parameters: {}}}]}}, "spec.config[0].opaque.driver"]
  - [{spec: {config: [{opaque: {driver: a, parameters: []}}]}}, "spec.config[0].opaque.parameters"]
  - [{spec: {config: [{opaque: {driver: a, parameters: {a: $LONG}}}]}}, "spec.config[0].opaque.parameters", {since: "1.32"}]
  - [{spec: {extendedResourceName: gpu}}, spec.extendedResourceName, {since: "1.36"}]
  - [{metadata: {generation: -1}}]

resource.k8s.io/v1 ResourceClaim:
  - [{spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}]
  - [{spec: {devices: {requests: [{name: a, firstAvailable: []}]}}}, "spec.devices.requests[0].exactly"]
  - [{spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}, {name: a, exactly: {deviceClassName: a}}]}}}, "spec.devices.requests[1].name"]
  - [{spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a, allocationMode: All, count: 2}}]}}}, "spec.devices.requests[0].exactly.count"]
  - [{spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a, tolerations: [{operator: In}]}}]}}}, "spec.devices.requests[0].exactly.tolerations[0].operator", {except: "1.35"}]
  - [{spec: {devices: {requests: [{name: a, firstAvailable: [{name: b, deviceClassName: a}]}]}}}, "spec.devices.requests[0].firstAvailable", {before: "1.34"}]
  - [{spec: {devices: {constraints: [{matchAttribute: numa}]}}}, "spec.devices.constraints[0].matchAttribute"]
  - [{spec: {devices: {constraints: [{matchAttribute: a/b/c}]}}}]
  - [{spec: {devices: {constraints: [{distinctAttribute: a/b}]}}}, "spec.devices.constraints[0].distinctAttribute", {only: "1.35"}]
  - [{spec: {devices: {constraints: [{requests: [b], matchAttribute: a/b}]}}}, "spec.devices.constraints[0].requests[0]"]
  - [{spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a, count: 0}}]}}}]
  - [{metadata: {generation: -1}}, metadata.generation]

resource.k8s.io/v1 ResourceClaimTemplate:
  - [{spec: {spec: {}}}]
  - [{spec: {metadata: {name: a}}}, spec.metadata.name]
  - [{metadata: {generation: -1}}, metadata.generation]
