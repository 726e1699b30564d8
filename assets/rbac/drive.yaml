# The operator's role: what a run needs beside look.yaml, for the group `upkeel:operators`. It cannot delete a pod outright.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: upkeel-drive
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: upkeel-drive
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: upkeel-drive}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "upkeel:operators"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: upkeel-drive
rules:
  # RBAC cannot limit `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [upkeel]
    verbs: [update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: upkeel-drive
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: upkeel-drive}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "upkeel:operators"}
---
# A node's Lease shows that its kubelet is alive after a step.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  name: upkeel-drive
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-node-lease
  name: upkeel-drive
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: upkeel-drive}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "upkeel:operators"}
