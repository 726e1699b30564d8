//! The list of kinds that upkeel reads. Adding a line here adds a table, a watch and a snapshot file.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::control_plane::has_checked_flags;
use super::objects::*;
use super::{List, Table, TableStatus};

/// Where the API serves a kind.
#[derive(Clone, Copy, Debug)]
pub struct Resource {
    pub kind: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    /// The best first.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
}

impl Resource {
    /// As kubectl takes it, whatever other groups have a kind of that name: `deployments.apps`.
    pub fn qualified_plural(self) -> String {
        [self.plural, self.group].join(".").trim_end_matches('.').to_owned()
    }
}

macro_rules! kinds {
    ($($kind:ident in $table:ident: $type:ty = $group:literal $versions:tt $plural:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind {$($kind),*}

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind),*];

            pub fn resource(self) -> Resource {
                match self {$(
                    Self::$kind => Resource { kind: stringify!($kind), group: $group, versions: &$versions, plural: $plural },
                )*}
            }

            /// Only from text: each other source would compile every type's decoder once more.
            pub fn decode(self, json: &str) -> serde_json::Result<Object> {
                let source = &mut serde_json::Deserializer::from_str(json);
                match self {$(Self::$kind => <$type>::deserialize(source).map(Object::$kind),)*}
                    .map(Object::without_unread_flags)
            }
        }

        /// An object on its way into or out of a snapshot. It serializes without `kind` and `apiVersion`.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Object {$($kind($type)),*}

        impl Object {
            pub fn kind(&self) -> Kind {
                match self {$(Self::$kind(_) => Kind::$kind,)*}
            }

            pub fn meta(&self) -> &Meta {
                match self {$(Self::$kind(object) => &object.metadata,)*}
            }

            pub fn meta_mut(&mut self) -> &mut Meta {
                match self {$(Self::$kind(object) => &mut object.metadata,)*}
            }
        }

        #[derive(Clone, Debug, Default)]
        pub struct Tables {$(pub $table: Table<$type>),*}

        impl Tables {
            pub fn status(&self, kind: Kind) -> &TableStatus {
                match kind {$(Kind::$kind => &self.$table.status,)*}
            }

            pub(super) fn take_read(&self, kind: Kind) -> bool {
                match kind {$(Kind::$kind => self.$table.take_read(),)*}
            }

            pub(super) fn metas(&self, kind: Kind) -> Box<dyn Iterator<Item = &Meta> + '_> {
                match kind {$(Kind::$kind => Box::new(self.$table.iter().map(|object| &object.metadata)),)*}
            }

            pub(super) fn meta(&self, kind: Kind, key: &Key) -> Option<&Meta> {
                match kind {$(Kind::$kind => self.$table.get(key).map(|object| &object.metadata),)*}
            }

            pub(super) fn holds(&self, object: &Object) -> bool {
                let key = object.meta().key();
                match object {$(Object::$kind(object) => self.$table.get(&key) == Some(object),)*}
            }

            pub(super) fn object(&self, kind: Kind, key: &Key) -> Option<Object> {
                match kind {$(Kind::$kind => self.$table.get(key).cloned().map(Object::$kind),)*}
            }

            pub(super) fn status_mut(&mut self, kind: Kind) -> &mut TableStatus {
                match kind {$(Kind::$kind => &mut self.$table.status,)*}
            }

            pub(super) fn insert(&mut self, object: Object) {
                let key = object.meta().key();
                match object {$(Object::$kind(object) => drop(self.$table.insert(key, object)),)*}
            }

            pub(super) fn remove(&mut self, kind: Kind, key: &Key) {
                match kind {$(Kind::$kind => drop(self.$table.remove(key)),)*}
            }
        }
    };
}

kinds! {
    Node in nodes: Node = "" ["v1"] "nodes";
    Pod in pods: Pod = "" ["v1"] "pods";
    Namespace in namespaces: MetadataOnly = "" ["v1"] "namespaces";
    Event in events: Event = "" ["v1"] "events";
    Service in services: Service = "" ["v1"] "services";
    Endpoints in endpoints: Endpoints = "" ["v1"] "endpoints";
    ConfigMap in config_maps: ConfigMap = "" ["v1"] "configmaps";
    PersistentVolume in volumes: PersistentVolume = "" ["v1"] "persistentvolumes";
    PersistentVolumeClaim in claims: PersistentVolumeClaim = "" ["v1"] "persistentvolumeclaims";
    ResourceQuota in quotas: ResourceQuota = "" ["v1"] "resourcequotas";
    LimitRange in limit_ranges: LimitRange = "" ["v1"] "limitranges";
    Deployment in deployments: Workload = "apps" ["v1"] "deployments";
    ReplicaSet in replica_sets: Workload = "apps" ["v1"] "replicasets";
    StatefulSet in stateful_sets: Workload = "apps" ["v1"] "statefulsets";
    DaemonSet in daemon_sets: Workload = "apps" ["v1"] "daemonsets";
    ControllerRevision in revisions: ControllerRevision = "apps" ["v1"] "controllerrevisions";
    Job in jobs: Workload = "batch" ["v1"] "jobs";
    CronJob in cron_jobs: MetadataOnly = "batch" ["v1", "v1beta1"] "cronjobs";
    Ingress in ingresses: MetadataOnly = "networking.k8s.io" ["v1", "v1beta1"] "ingresses";
    HorizontalPodAutoscaler in autoscalers: HorizontalPodAutoscaler = "autoscaling" ["v1"] "horizontalpodautoscalers";
    FlowSchema in flow_schemas: MetadataOnly = "flowcontrol.apiserver.k8s.io" ["v1"] "flowschemas";
    PodSecurityPolicy in security_policies: MetadataOnly = "policy" ["v1beta1"] "podsecuritypolicies";
    PodDisruptionBudget in pdbs: PodDisruptionBudget = "policy" ["v1", "v1beta1"] "poddisruptionbudgets";
    EndpointSlice in endpoint_slices: EndpointSlice = "discovery.k8s.io" ["v1"] "endpointslices";
    VolumeAttachment in attachments: VolumeAttachment = "storage.k8s.io" ["v1"] "volumeattachments";
    CSIDriver in csi_drivers: MetadataOnly = "storage.k8s.io" ["v1"] "csidrivers";
    CustomResourceDefinition in crds: CustomResourceDefinition = "apiextensions.k8s.io" ["v1"] "customresourcedefinitions";
    MutatingWebhookConfiguration in mutating_webhooks: WebhookConfiguration =
        "admissionregistration.k8s.io" ["v1"] "mutatingwebhookconfigurations";
    ValidatingWebhookConfiguration in validating_webhooks: WebhookConfiguration =
        "admissionregistration.k8s.io" ["v1"] "validatingwebhookconfigurations";
    APIService in api_services: ApiService = "apiregistration.k8s.io" ["v1"] "apiservices";
    CertificateSigningRequest in certificate_requests: CertificateSigningRequest =
        "certificates.k8s.io" ["v1", "v1beta1"] "certificatesigningrequests";
    Plan in upgrade_plans: UpgradePlan = "upgrade.cattle.io" ["v1"] "plans";
    Lease in leases: Lease = "coordination.k8s.io" ["v1"] "leases";
}

impl Kind {
    pub fn decode_value(self, value: &serde_json::Value) -> serde_json::Result<Object> {
        self.decode(&value.to_string()).map_err(|error| {
            // The place is in a text that nobody has seen.
            let place = format!(" at line {} column {}", error.line(), error.column());
            serde::de::Error::custom(error.to_string().trim_end_matches(&place))
        })
    }

    pub fn name(self) -> &'static str {
        self.resource().kind
    }

    pub fn qualified_plural(self) -> String {
        self.resource().qualified_plural()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KindSet(u64);

const _: () = assert!(Kind::ALL.len() <= u64::BITS as usize);

impl KindSet {
    pub fn of(is_member: impl Fn(Kind) -> bool) -> Self {
        Self(Kind::ALL.iter().filter(|kind| is_member(**kind)).map(|kind| 1 << *kind as u32).sum())
    }

    pub fn contains(self, kind: Kind) -> bool {
        self.0 & (1 << kind as u32) != 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl Object {
    /// In a program that upkeel does not know, even what looks like a flag's name may be a secret.
    fn without_unread_flags(mut self) -> Self {
        let spec = match &mut self {
            Self::Pod(pod) if !has_checked_flags(pod) => &mut *pod.spec,
            Self::Deployment(it)
            | Self::ReplicaSet(it)
            | Self::StatefulSet(it)
            | Self::DaemonSet(it)
            | Self::Job(it) => &mut Arc::make_mut(&mut it.spec.template).spec,
            _ => return self,
        };
        let bare = |it: &Container| {
            let read = it.flags().filter(|(flag, _)| *flag == super::kured::LOCK_FLAG);
            let args = read.map(|(flag, value)| format!("{flag}={value}").into()).collect();
            Container { command: List::default(), args, ..it.clone() }
        };
        for containers in [&mut spec.containers, &mut spec.init_containers] {
            if containers.iter().any(|container| container.flags().next().is_some()) {
                *containers = containers.iter().map(bare).collect();
            }
        }
        self
    }
}

/// Whether `resource` is what the API calls objects of this kind, as `networkpolicies` is for `NetworkPolicy`.
pub fn is_plural_of(resource: &str, kind: &str) -> bool {
    let singular = kind.to_lowercase();
    let of_y = singular.strip_suffix('y').is_some_and(|stem| resource.strip_prefix(stem) == Some("ies"));
    of_y || matches!(resource.strip_prefix(&singular), Some("s" | "es"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn of_command_lines_only_the_names_of_the_components_flags_are_kept() {
        let spec =
            |command: &[&str]| json!({"containers": [{"command": command}], "initContainers": [{"args": command}]});
        let component = |command| json!({"metadata": {"namespace": "kube-system", "labels": {"component": "kube-apiserver"}}, "spec": spec(command)});
        let args = r#"["agent","--key:hunter2","--kubelet-arg","key:hunter2","--motd"]"#;
        let config = "scheduler: {extraArgs: {'key:hunter2': a, motd: a}}";
        for (kind, object, keeps_a_name) in [
            (Kind::Pod, component(&["--key:hunter2", "--motd=a --hunter2", "--banner", "a --hunter2"]), true),
            (Kind::Pod, component(&["sh", "-c", "exec it --motd='a --hunter2' \"b --hunter2\""]), true),
            (Kind::Node, json!({"metadata": {"annotations": {"k3s.io/node-args": args}}}), true),
            (Kind::ConfigMap, json!({"data": {"ClusterConfiguration": config}}), true),
            (Kind::Pod, json!({"spec": spec(&["--motd", "--hunter2"])}), false),
            (Kind::Job, json!({"spec": {"template": {"spec": spec(&["--motd", "--hunter2"])}}}), false),
        ] {
            let kept = json!(kind.decode_value(&object).unwrap()).to_string();
            assert!(!kept.contains("hunter2") && kept.contains("--motd") == keeps_a_name, "{kept}");
        }
    }

    proptest! {
        #[test]
        fn a_plural_belongs_to_its_own_kind_alone([one, other] in prop::array::uniform2(prop::sample::select(Kind::ALL))) {
            // Its kind is a plural already.
            prop_assume!(one != Kind::Endpoints);
            prop_assert!(is_plural_of(one.resource().plural, one.name()));
            prop_assert_eq!(is_plural_of(one.resource().plural, other.name()), one == other);
        }
    }
}
