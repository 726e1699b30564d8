# The role for applying fixes, beside look.yaml, for the group `upkeel:fixers`. Whoever may change a DaemonSet can be
# root on every node, so give it to administrators. Take out a rule to rule out its fixes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: upkeel-fix
rules:
  # Replace a pod, delete one whose node is gone, take finalizers off.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, patch]
  # Uncordon, and give a role label back.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # Add a replica, roll back, restart, narrow tolerations.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [patch]
  # Delete a leftover twin, and undo that.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [delete, create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [patch]
  - apiGroups: [upgrade.cattle.io]
    resources: [plans]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: upkeel-fix
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: upkeel-fix}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "upkeel:fixers"}
