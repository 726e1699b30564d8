# Optional: lets the group `upkeel:operators` run the traffic probe. Whoever may create any pod is root on every node,
# so the permission is given only in a namespace that admits nothing but restricted pods.
apiVersion: v1
kind: Namespace
metadata:
  name: upkeel-probe
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: upkeel-probe
  name: upkeel-probe
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: upkeel-probe
  name: upkeel-probe
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: upkeel-probe}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "upkeel:operators"}
