# Overrides, builtins, `enabledIf`, each operation and each kind of selector. The test fills in SUBNET.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxClusterTemplate
metadata: {name: base}
spec:
  template:
    metadata:
      labels: {from: template}
    spec:
      credentialsRef: {name: proxmox}
      controlPlaneEndpoint: {host: SUBNET.10, port: 6443}
      ipv4Config: {addresses: [SUBNET.20-SUBNET.29], prefix: 24, gateway: SUBNET.1}
      dnsServers: [SUBNET.2, SUBNET.3]
      allowedNodes: [pve1]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata: {name: base}
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      description: from the template
      tags: [one, two]
      network:
        networkDevices: [{name: net0, bridge: vmbr0}]
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata: {name: base}
spec:
  template:
    spec:
      machineTemplate:
        metadata:
          labels: {from: template, only: template}
      kubeadmConfigSpec:
        preKubeadmCommands: [first]
        initConfiguration: &kubelet
          nodeRegistration:
            kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
        joinConfiguration: *kubelet
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: base}
spec:
  template:
    spec:
      preKubeadmCommands: [first]
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: patches}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxClusterTemplate, name: base}
  controlPlane:
    metadata:
      labels: {from: class, tier: control}
      annotations: {note: class}
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: base}
    machineInfrastructure: &machine
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: base}
  workers:
    machineDeployments:
      - class: small
        metadata:
          labels: {from: class, tier: work}
          annotations: {note: class}
        bootstrap: &bootstrap
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: base}
        infrastructure: *machine
        rollout:
          strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 1}}
      - {class: gpu-large, failureDomain: east, bootstrap: *bootstrap, infrastructure: *machine}

  variables:
    - name: size
      required: true
      schema:
        openAPIV3Schema:
          type: object
          default: {}
          properties:
            cores: {type: integer, default: 2}
            memory: {type: integer, default: 4096}
    - name: nodes
      required: true
      schema:
        openAPIV3Schema: {type: array, items: {type: string}}
    - name: nics
      required: false
      schema:
        openAPIV3Schema:
          type: array
          items:
            type: object
            properties:
              bridge: {type: string, default: vmbr1}
              vlan: {type: integer}
    - name: storage
      required: false
      schema:
        openAPIV3Schema: {type: string}
    - name: unset
      required: false
      schema:
        openAPIV3Schema: {type: string}
    - name: full
      required: true
      schema:
        openAPIV3Schema: {type: boolean, default: false}
    - name: ratio
      required: true
      schema:
        openAPIV3Schema: {type: number, default: 1.5}
    - name: large
      required: true
      schema:
        openAPIV3Schema: {type: integer, default: 21000000}
    - name: teams
      required: false
      schema:
        openAPIV3Schema:
          type: object
          additionalProperties:
            type: object
            properties:
              size: {type: integer, default: 3}

  patches:
    - name: cluster
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/allowedNodes, valueFrom: {variable: nodes}}
            - {op: add, path: /spec/template/spec/ipv4Config/addresses/-, value: SUBNET.40-SUBNET.49}
            - {op: add, path: /spec/template/spec/dnsServers/0, value: SUBNET.4}
            - op: add
              path: /spec/template/spec/zoneConfig
              valueFrom:
                template: |
                  - zone: east
                    nodes: [{{ last .nodes }}]
                    dnsServers: [SUBNET.2]
    - name: every-machine
      definitions:
        - selector: &machines
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass: {names: ["*"]}
          jsonPatches:
            - {op: add, path: /spec/template/spec/numCores, valueFrom: {variable: size.cores}}
            - {op: add, path: /spec/template/spec/memoryMiB, valueFrom: {template: "{{ mul .size.memory 2 }}"}}
            - {op: add, path: /spec/template/spec/tags/-, valueFrom: {variable: builtin.cluster.name}}
            - {op: add, path: /spec/template/spec/tags/-, valueFrom: {variable: "nodes[1]"}}
            - {op: add, path: /spec/template/spec/pool, valueFrom: {template: "{{ if not .unset }}k8s{{ end }}"}}
    - name: storage
      enabledIf: "{{ if and .storage .full }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/storage, valueFrom: {variable: storage}}
            - {op: add, path: /spec/template/spec/full, valueFrom: {variable: full}}
    - name: never
      enabledIf: "{{ .unset }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/description, valueFrom: {variable: unset}}
    - name: by-version
      enabledIf: '{{ semverCompare ">= 1.34.0-0" .builtin.cluster.topology.version }}'
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - {op: remove, path: /spec/template/spec/description}
    - name: by-prefix
      enabledIf: "{{ not (empty .nics) }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxMachineTemplate
            matchResources:
              machineDeploymentClass: {names: ["gpu-*"]}
          jsonPatches:
            - op: replace
              path: /spec/template/spec/network/networkDevices
              valueFrom:
                template: |
                  {{- range $index, $nic := .nics }}
                  - name: net{{ $index }}
                    bridge: {{ $nic.bridge }}
                    {{- with $nic.vlan }}
                    vlan: {{ . }}
                    {{- end }}
                  {{- end }}
    - name: by-suffix
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxMachineTemplate
            matchResources:
              machineDeploymentClass: {names: ["*-large"]}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/description, valueFrom: {variable: builtin.machineDeployment.name}}
            - {op: add, path: /spec/template/metadata, value: {labels: {patched: "yes"}}}
    - name: builtins
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/postKubeadmCommands
              valueFrom:
                template: |
                  - {{ .builtin.controlPlane | toJson | quote }}
                  - {{ omit .builtin.cluster "uid" "network" | toJson | quote }}
                  - {{ pick .builtin.cluster.network "pods" "services" "serviceDomain" | toJson | quote }}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass: {names: [small, gpu-large]}
          jsonPatches:
            - op: add
              path: /spec/template/spec/preKubeadmCommands/0
              valueFrom: {template: "{{ .builtin.machineDeployment | toJson | quote }}"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
  labels: {team: blue}
  annotations: {note: cluster}
spec:
  clusterNetwork:
    serviceDomain: example.test
    pods: {cidrBlocks: [10.244.0.0/16]}
    services: {cidrBlocks: [10.96.0.0/12]}
  topology:
    classRef: {name: patches}
    version: v1.34.3
    variables:
      - {name: size, value: {cores: 4, memory: 8192}}
      - {name: nodes, value: [pve1, pve2, pve3]}
      - {name: storage, value: ceph}
      - {name: nics, value: [{}]}
      - {name: teams, value: {red: {}, blue: {size: 5}}}
    controlPlane:
      replicas: 1
      metadata:
        labels: {from: topology}
      variables:
        overrides: [{name: size, value: {cores: 6}}]
    workers:
      machineDeployments:
        - class: small
          name: plain
          replicas: 1
          metadata:
            labels: {from: topology}
            annotations: {more: topology}
        - class: small
          name: overridden
          replicas: 0
          failureDomain: east
          rollout:
            strategy: {type: OnDelete}
          variables:
            overrides:
              - {name: size, value: {memory: 1024}}
              - {name: full, value: true}
        - class: gpu-large
          name: scaled-by-others
          variables:
            overrides: [{name: nics, value: [{bridge: tenants, vlan: 7}]}]
