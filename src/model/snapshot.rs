//! The whole cluster at one moment.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::ops::Deref;
use std::sync::Arc;

use imbl::OrdMap;

use super::kinds::Tables;
use super::objects::*;
use super::{
    Kind, KindSet, List, NamedKind, Object, Origin, ReadState, Reading, Role, Table, TableStatus, Text, Timestamp,
    Version,
};

/// Which pod an endpoint is matters only where a Service has few, and a large cluster has one for nearly every pod.
const SMALL_SLICE: usize = 3;

/// Updated in place by the watches. A copy costs nothing, so every reader takes its own.
///
/// The tables read as fields: `snapshot.nodes`, `snapshot.pods`.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    tables: Tables,
    pods_by_node: PodIndex<Text>,
    pods_by_controller: PodIndex<ObjectRef>,
    doubtful_pods: OrdMap<Key, ()>,
    servers: OrdMap<Key, ()>,
    /// The traffic probe's pods, apart so that no check, forecast or drain sees them. They are as current as `pods`.
    pub probes: Table<Pod>,
    /// The API server's clock, never ours: a bastion's may be minutes off.
    pub now: Timestamp,
    /// What `/version` said. It speaks for the one server that answered.
    pub server_version: Option<Version>,
    /// The checks of `/readyz` that fail.
    pub failing_readyz: Reading<List<Text>>,
    pub deprecated_calls: Reading<List<DeprecatedCall>>,
    pub helm_releases: Reading<List<HelmRelease>>,
    /// By pod, for a sample of the failing ones.
    pub logs: OrdMap<Key, LogTail>,
    /// By [`CustomKind::resource`].
    pub custom: OrdMap<Text, Table<Custom>>,
    pub names: OrdMap<NamedKind, Table<()>>,
    pub origin: Origin,
    /// Of a cluster that was read from files.
    pub gaps: List<super::Gap>,
    pub input: Option<Arc<super::InputSummary>>,
}

impl Deref for Snapshot {
    type Target = Tables;
    fn deref(&self) -> &Tables {
        &self.tables
    }
}

fn controller_ref(meta: &Meta) -> Option<ObjectRef> {
    let owner = meta.controller()?;
    Some(ObjectRef { kind: owner.kind.clone(), namespace: meta.namespace.clone(), name: owner.name.clone() })
}

pub type SlicesByService<'a> = std::collections::HashMap<Key, Vec<&'a EndpointSlice>>;

/// The table's own rows, in its order. Most entries have a few dozen, for which a tree would take kilobytes.
type PodIndex<K> = OrdMap<K, Arc<Vec<Arc<Pod>>>>;

/// `old` and `new` are copies of one pod, and `entry` says where a copy belongs.
fn reindex<K: Ord + Clone>(
    index: &mut PodIndex<K>,
    old: Option<&Arc<Pod>>,
    new: Option<&Arc<Pod>>,
    entry: fn(&Pod) -> Option<K>,
) {
    let Some(pod) = new.or(old).map(|pod| (&pod.metadata.namespace, &pod.metadata.name)) else { return };
    let place = |pods: &[Arc<Pod>]| pods.binary_search_by(|it| (&it.metadata.namespace, &it.metadata.name).cmp(&pod));
    let to = new.and_then(|pod| entry(pod));
    if let Some(from) = old.and_then(|pod| entry(pod)).filter(|from| Some(from) != to.as_ref())
        && let Some(pods) = index.get_mut(&from).map(Arc::make_mut)
    {
        if let Ok(at) = place(pods) {
            pods.remove(at);
        }
        if pods.is_empty() {
            index.remove(&from);
        }
    }
    if let Some((to, new)) = to.zip(new.cloned()) {
        let pods = Arc::make_mut(index.entry(to).or_default());
        match place(pods) {
            Ok(at) => pods[at] = new,
            Err(at) => pods.insert(at, new),
        }
    }
}

impl Snapshot {
    /// Adds or replaces an object.
    pub fn apply(&mut self, mut object: Object) {
        self.compact(&mut object);
        self.store(object);
    }

    fn store(&mut self, object: Object) {
        if let Object::Node(node) = &object {
            match node.role() {
                Role::Worker => self.servers.remove(&node.metadata.key()),
                Role::ControlPlane | Role::Etcd => self.servers.insert(node.metadata.key(), ()),
            };
        }
        let Object::Pod(mut pod) = object else { return self.tables.insert(object) };
        // A cloud's node names are long, so the pods of a node share one copy.
        if let Some((name, _)) = self.pods_by_node.get_key_value(&pod.spec.node_name) {
            pod.spec.node_name = name.clone();
        }
        let key = pod.metadata.key();
        if pod.is_probe() {
            // A label can be put on or taken off, which moves the pod between the tables.
            if self.pods.get(&key).is_some() || self.pods.status.undecodable.contains_key(&key) {
                self.remove(Kind::Pod, &key);
            }
            self.probes.insert(key, pod);
        } else {
            self.probes.remove(&key);
            let old = self.pods.shared(&key);
            self.tables.insert(Object::Pod(pod));
            self.index_pod(&key, old.as_ref(), self.pods.shared(&key).as_ref());
        }
    }

    fn probe(&self, kind: Kind, key: &Key) -> Option<&Pod> {
        self.probes.get(key).filter(|_| kind == Kind::Pod)
    }

    /// Of all that the API lists under this kind, so of probes too. The same goes for `meta` and `object`.
    pub fn metas(&self, kind: Kind) -> impl Iterator<Item = &Meta> {
        self.tables.metas(kind).chain(self.probes.iter().filter(move |_| kind == Kind::Pod).map(|pod| &pod.metadata))
    }

    pub fn meta(&self, kind: Kind, key: &Key) -> Option<&Meta> {
        self.tables.meta(kind, key).or_else(|| Some(&self.probe(kind, key)?.metadata))
    }

    /// A copy of one object.
    pub fn object(&self, kind: Kind, key: &Key) -> Option<Object> {
        self.tables.object(kind, key).or_else(|| self.probe(kind, key).cloned().map(Object::Pod))
    }

    fn holds(&self, object: &Object) -> bool {
        match object {
            Object::Pod(pod) if pod.is_probe() => self.probes.get(&pod.metadata.key()) == Some(pod),
            _ => self.tables.holds(object),
        }
    }

    /// Has the kinds that come in their thousands use the storage of what is here already.
    fn compact(&self, object: &mut Object) {
        let share_name = |name: &mut Text| self.node(name).into_iter().for_each(|node| name.clone_from(node.name()));
        match object {
            Object::Pod(pod) => {
                self.pods.neighbour(&pod.metadata.key()).into_iter().for_each(|sibling| pod.share(sibling));
                share_name(&mut pod.spec.node_name);
            }
            Object::ReplicaSet(set) => set.slim_template(self.replica_sets.neighbour(&set.metadata.key())),
            Object::EndpointSlice(slice) => {
                let mut endpoints = slice.endpoints.to_vec();
                for endpoint in &mut endpoints {
                    share_name(&mut endpoint.node_name);
                    endpoint.target_ref.take_if(|_| slice.endpoints.len() > SMALL_SLICE);
                }
                slice.endpoints = endpoints.into();
            }
            _ => {}
        }
    }

    /// [`Self::apply`] for an object from a server. Returns whether it is news.
    ///
    /// Most writes, such as a kubelet's heartbeat, touch nothing that is kept. They raise no revision.
    pub fn update(&mut self, mut object: Object) -> bool {
        self.compact(&mut object);
        let kind = object.kind();
        let Some(known) = self.meta(kind, &object.meta().key()).map(|known| known.resource_version.clone()) else {
            self.store(object);
            return true;
        };
        let latest = std::mem::replace(&mut object.meta_mut().resource_version, known.clone());
        let (is_news, revision) = (!self.holds(&object), self.status(kind).revision);
        // After an outage nearly all of a list is as it was, and a second copy would double the memory.
        if is_news || latest != known {
            object.meta_mut().resource_version = latest;
            self.store(object);
        }
        self.status_mut(kind).revision = revision + u64::from(is_news);
        is_news
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        if kind == Kind::Pod {
            if self.probes.remove(key).is_some() {
                return;
            }
            self.index_pod(key, self.pods.shared(key).as_ref(), None);
            self.logs.remove(key);
        } else if kind == Kind::Node {
            self.servers.remove(key);
        }
        self.tables.remove(kind, key);
    }

    fn index_pod(&mut self, key: &Key, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        reindex(&mut self.pods_by_node, old, new, |pod| pod.node().cloned());
        reindex(&mut self.pods_by_controller, old, new, |pod| controller_ref(&pod.metadata));
        match (old.is_some_and(|pod| pod.is_doubtful()), new.is_some_and(|pod| pod.is_doubtful())) {
            (false, true) => drop(self.doubtful_pods.insert(key.clone(), ())),
            (true, false) => drop(self.doubtful_pods.remove(key)),
            _ => {}
        }
    }

    /// Differs whenever an object, or anything else that the checks read, has changed.
    pub fn revision(&self) -> u64 {
        let tables = Kind::ALL.iter().map(|kind| self.status(*kind)).chain(self.other_statuses());
        let mut digest = DefaultHasher::new();
        tables.for_each(|status| {
            (status.revision, status.undecodable.len(), discriminant(&status.state)).hash(&mut digest)
        });
        (self.logs.len(), self.server_version.as_ref().map(Version::numbers), &self.failing_readyz.value)
            .hash(&mut digest);
        (self.deprecated_calls.value.len(), self.helm_releases.value.len()).hash(&mut digest);
        digest.finish()
    }

    /// Of the custom resources and the names.
    pub fn other_statuses(&self) -> impl Iterator<Item = &TableStatus> {
        self.custom.values().map(|table| &table.status).chain(self.names.values().map(|table| &table.status))
    }

    /// [`Self::update`] for a custom resource.
    pub fn update_custom(&mut self, resource: Text, mut object: Custom) -> bool {
        let (table, key) = (self.custom.entry(resource).or_default(), object.metadata.key());
        // Nothing writes to these, so nothing needs their versions.
        object.metadata.resource_version = Text::default();
        let is_news = table.get(&key) != Some(&object);
        if is_news {
            table.insert(key, object);
        }
        is_news
    }

    /// The kinds that have been read from this copy since this was last asked.
    pub fn take_reads(&self) -> KindSet {
        KindSet::of(|kind| self.tables.take_read(kind) | (kind == Kind::Pod && self.probes.take_read()))
    }

    /// The kinds whose objects have changed since an earlier copy was taken.
    pub fn changed_since(&self, earlier: &Self) -> KindSet {
        KindSet::of(|kind| {
            self.status(kind).revision != earlier.status(kind).revision
                || (kind == Kind::Pod && self.probes.status.revision != earlier.probes.status.revision)
        })
    }

    pub fn status_mut(&mut self, kind: Kind) -> &mut TableStatus {
        self.tables.status_mut(kind)
    }

    pub fn set_state(&mut self, kind: Kind, state: ReadState) {
        self.status_mut(kind).state = state;
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.find("", name)
    }

    /// The control-plane and etcd nodes. A run asks for them many times a turn, among thousands of workers.
    pub fn servers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.note_read();
        self.servers.keys().filter_map(|key| self.nodes.get(key))
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods.note_read();
        self.pods_by_node.get(node).into_iter().flat_map(|pods| pods.iter()).map(Arc::as_ref)
    }

    /// Whether nothing has been written to the node's pods since that copy was taken.
    pub fn shares_pods_on(&self, node: &str, earlier: &Self) -> bool {
        self.pods_by_node.get(node).map(Arc::as_ptr) == earlier.pods_by_node.get(node).map(Arc::as_ptr)
    }

    /// The pods of a workload. A Deployment's are those of all its ReplicaSets.
    pub fn pods_of(&self, workload: &ObjectRef) -> Vec<&Pod> {
        self.pods.note_read();
        if workload.kind == "Pod" {
            return self.pods.get(&workload.key()).into_iter().collect();
        }
        let pods: Vec<&Arc<Pod>> = if workload.kind == "Deployment" {
            let is_its = |pod| self.workload_of(pod) == *workload;
            let first = ObjectRef { kind: "ReplicaSet".into(), ..workload.clone() };
            (self.pods_by_controller.range(first.clone()..))
                .take_while(|(set, _)| {
                    set.kind == first.kind && set.namespace == first.namespace && set.name.starts_with(&*first.name)
                })
                .filter(|(_, pods)| pods.first().map(Arc::as_ref).is_some_and(is_its))
                .flat_map(|(_, pods)| pods.iter())
                .collect()
        } else {
            self.pods_by_controller.get(workload).into_iter().flat_map(|pods| pods.iter()).collect()
        };
        pods.into_iter().map(Arc::as_ref).collect()
    }

    /// The pods of this one's controller, itself among them.
    pub fn siblings(&self, pod: &Pod) -> impl Iterator<Item = &Pod> {
        self.pods.note_read();
        let pods = controller_ref(&pod.metadata).and_then(|controller| self.pods_by_controller.get(&controller));
        pods.into_iter().flat_map(|pods| pods.iter()).map(Arc::as_ref)
    }

    /// Those that may be failing or have failed, which are few among tens of thousands.
    pub fn doubtful_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.note_read();
        self.doubtful_pods.keys().filter_map(|key| self.pods.get(key))
    }

    /// The pods of each controller, which are made from one template or nearly so.
    pub fn pods_by_controller(&self) -> impl Iterator<Item = impl Iterator<Item = &Pod> + Clone> {
        self.pods.note_read();
        self.pods_by_controller.values().map(|pods| pods.iter().map(Arc::as_ref))
    }

    /// What an operator would call the pod: its Deployment, its other controller, or itself if it is static or has
    /// none.
    pub fn workload_of(&self, pod: &Pod) -> ObjectRef {
        let Some(controller) = controller_ref(&pod.metadata).filter(|_| !pod.is_static()) else {
            return ObjectRef::new("Pod", &pod.metadata);
        };
        if controller.kind != "ReplicaSet" {
            return controller;
        }
        // Without the ReplicaSet, its name still tells: a Deployment appends the template's hash to its own.
        let deployment = match self.replica_sets.get(&controller.key()) {
            Some(set) => set.metadata.controller().filter(|owner| owner.kind == "Deployment").map(|owner| &*owner.name),
            None => (pod.metadata.labels.get("pod-template-hash"))
                .and_then(|hash| controller.name.strip_suffix(hash.as_str())?.strip_suffix('-')),
        };
        match deployment {
            Some(name) => {
                ObjectRef { kind: "Deployment".into(), namespace: controller.namespace.clone(), name: name.into() }
            }
            None => controller,
        }
    }

    pub fn workload(&self, workload: &ObjectRef) -> Option<&Workload> {
        let table = match workload.kind.as_str() {
            "Deployment" => &self.deployments,
            "ReplicaSet" => &self.replica_sets,
            "StatefulSet" => &self.stateful_sets,
            "DaemonSet" => &self.daemon_sets,
            "Job" => &self.jobs,
            _ => return None,
        };
        table.get(&workload.key())
    }

    pub fn pdbs_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a PodDisruptionBudget> {
        self.pdbs.in_namespace(&pod.metadata.namespace).filter(|pdb| pdb.covers(pod))
    }

    /// The volumes bound to the pod's claims.
    pub fn volumes_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a PersistentVolume> {
        let claims = pod.spec.claims().filter_map(|claim| self.claims.find(&pod.metadata.namespace, claim));
        claims.filter_map(|claim| self.volumes.find("", &claim.spec.volume_name))
    }

    /// Only warnings are watched.
    pub fn events_about<'a>(&'a self, object: &'a ObjectRef) -> impl Iterator<Item = &'a Event> {
        // Events of cluster-wide objects are filed under `default`.
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        self.events.in_namespace(namespace).filter(move |event| event.involved_object == *object)
    }

    pub fn slices_by_service(&self) -> SlicesByService<'_> {
        let mut index = SlicesByService::new();
        for slice in self.endpoint_slices.iter() {
            if let Some(name) = slice.metadata.labels.get("kubernetes.io/service-name") {
                index.entry(Key::new(slice.metadata.namespace.clone(), name.clone())).or_default().push(slice);
            }
        }
        index
    }

    /// The ready endpoints of a Service, or `None` if endpoints were not read.
    pub fn ready_endpoints<'a>(&'a self, service: &Key, slices: &SlicesByService<'a>) -> Option<Vec<&'a Endpoint>> {
        if let Some(slices) = slices.get(service) {
            let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
            return Some(endpoints.filter(|endpoint| endpoint.conditions.ready != Some(false)).collect());
        }
        if let Some(endpoints) = self.endpoints.get(service) {
            return Some(endpoints.subsets.iter().flat_map(|subset| &subset.addresses).collect());
        }
        let read = |kind| matches!(self.status(kind).state, ReadState::Live | ReadState::Stale);
        (read(Kind::EndpointSlice) || read(Kind::Endpoints)).then(Vec::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn node(version: &str, heartbeat: &str, ready: &str) -> Object {
        let condition = json!({"type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat});
        let node =
            json!({"metadata": {"name": "a", "resourceVersion": version}, "status": {"conditions": [condition]}});
        Kind::Node.decode_value(&node).unwrap()
    }

    proptest::proptest! {
        #[test]
        fn the_indexes_hold_each_pod_as_the_table_now_does(
            writes in proptest::collection::vec(("[abc]", proptest::option::of(("[xy]?", "[xy]"))), 0..12),
        ) {
            let mut snapshot = Snapshot::default();
            for (number, (name, place)) in writes.into_iter().enumerate() {
                let Some((node, owner)) = place else {
                    snapshot.remove(Kind::Pod, &Key::new("", name));
                    continue;
                };
                let owners = json!([{"kind": "Job", "name": owner, "controller": true}]);
                let metadata = json!({"name": name, "uid": number, "ownerReferences": owners});
                snapshot.update(Kind::Pod.decode_value(&json!({"metadata": metadata, "spec": {"nodeName": node}})).unwrap());
            }
            for name in ["x", "y"] {
                let job = ObjectRef { kind: "Job".into(), name: name.into(), ..ObjectRef::default() };
                let all = |is_wanted: &dyn Fn(&&Pod) -> bool| Vec::from_iter(snapshot.pods.iter().filter(is_wanted));
                assert_eq!(Vec::from_iter(snapshot.pods_on(name)), all(&|pod| pod.spec.node_name == name));
                assert_eq!(snapshot.pods_of(&job), all(&|pod| snapshot.workload_of(pod) == job));
            }
        }
    }

    #[test]
    fn a_node_is_among_the_servers_for_as_long_as_it_has_their_role() {
        let labelled = |labels| Kind::Node.decode_value(&json!({"metadata": {"name": "a", "labels": labels}})).unwrap();
        let (mut snapshot, server) = (Snapshot::default(), json!({"node-role.kubernetes.io/etcd": "true"}));
        for (labels, servers) in [(json!({}), 0), (server.clone(), 1), (json!({}), 0), (server, 1)] {
            snapshot.update(labelled(labels));
            assert_eq!(snapshot.servers().count(), servers);
        }
        snapshot.remove(Kind::Node, &Key::new("", "a"));
        assert_eq!(snapshot.servers().count(), 0);
    }

    #[test]
    fn a_heartbeat_is_no_news_but_its_resource_version_is_kept_for_the_next_write() {
        let mut snapshot = Snapshot::default();
        assert!(snapshot.update(node("1", "2025-01-01T00:00:00Z", "True")));
        let revision = snapshot.revision();

        assert!(!snapshot.update(node("2", "2025-01-01T00:05:00Z", "True")));
        assert_eq!(snapshot.revision(), revision);
        assert_eq!(snapshot.node("a").unwrap().metadata.resource_version, "2");

        assert!(snapshot.update(node("3", "2025-01-01T00:05:00Z", "False")));
        assert_ne!(snapshot.revision(), revision);
        assert!(!snapshot.node("a").unwrap().is_ready());
    }
}
