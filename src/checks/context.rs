//! What the checks share during one pass.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::time::Duration;

use super::add_ons::AddOn;
use super::pdb_index::PdbIndex;
use super::{CheckInputs, Settings, UnhealthyStorage, unhealthy_storage};
use crate::model::time::{brief, elapsed};
use crate::model::{
    ApiRange, ApiServer, Custom, Distribution, DistributionInfo, Endpoint, Event, Key, KindSet, LabelIndex, Mark, Meta,
    NamedKind, Node, ObjectRef, Origin, Pod, ReadState, SlicesByService, Snapshot, Table, Taint, Text, Timestamp,
    UpgradeOwner, Version,
};

pub const MINUTE: Duration = Duration::from_secs(60);

pub struct CheckContext<'a> {
    /// A copy that nothing else reads, since its tables record what is read.
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub target: Option<&'a Version>,
    pub replaces_nodes: bool,
    /// It hides the snapshot's, so that no check reads the time unnoticed.
    pub now: Clock,
    /// Left here by the family that judges them, for the diagnosis.
    pub surveyed: Cell<Vec<AddOn>>,
    pub(super) facts: ClusterFacts,
    read_for_facts: Cell<KindSet>,
    read_others: Cell<bool>,
    events: OnceCell<HashMap<&'a ObjectRef, Vec<&'a Event>>>,
    nodes_by_name: OnceCell<HashMap<&'a str, &'a Node>>,
    nodes_by_version: OnceCell<BTreeMap<Version, Vec<&'a Node>>>,
    /// For the namespaces that a check has asked about.
    pods_by_label: RefCell<HashMap<&'a Text, PodsByLabel<'a>>>,
    slices: OnceCell<SlicesByService<'a>>,
    pdb_index: OnceCell<PdbIndex<'a>>,
    autoscalers_by_target: OnceCell<HashMap<ObjectRef, &'a Meta>>,
}

type PodsByLabel<'a> = (Vec<&'a Pod>, LabelIndex<'a>);

/// What many checks ask, worked out once. It changes far less often than the tables that it comes from.
#[derive(Clone, PartialEq)]
pub(super) struct ClusterFacts {
    distribution: Fact<Distribution>,
    manager: Fact<Option<UpgradeOwner>>,
    api_servers: Fact<Vec<ApiServer>>,
    api: Fact<Option<ApiRange>>,
    mid_run: Fact<bool>,
}

#[derive(Clone, PartialEq)]
struct Fact<T> {
    value: T,
    read_from: KindSet,
}

impl<T> Fact<T> {
    fn of(snapshot: &Snapshot, work_out: impl FnOnce(&Snapshot) -> T) -> Self {
        let value = work_out(snapshot);
        Self { value, read_from: snapshot.take_reads() }
    }
}

/// What a check has looked at. Nothing else can have had a part in its result.
#[derive(Clone, Copy)]
pub struct Reads {
    pub tables: KindSet,
    /// The tables behind the [`ClusterFacts`] that it asked for.
    pub for_facts: KindSet,
    pub clock: bool,
    /// Custom resources or names, whose tables do not record it themselves.
    pub others: bool,
}

/// What a check finds without a look at the clock stays true for as long as the objects stay the same.
pub struct Clock {
    now: Timestamp,
    was_read: Cell<bool>,
}

impl Clock {
    pub fn read(&self) -> Timestamp {
        self.was_read.set(true);
        self.now
    }
}

impl Deref for CheckContext<'_> {
    type Target = Snapshot;
    fn deref(&self) -> &Snapshot {
        self.snapshot
    }
}

impl<'a> CheckContext<'a> {
    pub fn new(snapshot: &'a Snapshot, inputs: CheckInputs<'a>) -> Self {
        Self {
            snapshot,
            settings: inputs.settings,
            target: inputs.target,
            replaces_nodes: inputs.replaces_nodes,
            facts: ClusterFacts {
                distribution: Fact::of(snapshot, Distribution::of),
                manager: Fact::of(snapshot, UpgradeOwner::of),
                api_servers: Fact::of(snapshot, Snapshot::api_servers),
                api: Fact::of(snapshot, Snapshot::api_range),
                mid_run: Fact::of(snapshot, |snapshot| snapshot.nodes.iter().any(is_in_progress)),
            },
            read_for_facts: Cell::default(),
            read_others: Cell::default(),
            surveyed: Cell::default(),
            now: Clock { now: snapshot.now, was_read: Cell::new(false) },
            events: OnceCell::new(),
            nodes_by_name: OnceCell::new(),
            nodes_by_version: OnceCell::new(),
            pods_by_label: RefCell::default(),
            slices: OnceCell::new(),
            pdb_index: OnceCell::new(),
            autoscalers_by_target: OnceCell::new(),
        }
    }

    /// What has been read since this was last asked.
    pub fn take_reads(&self) -> Reads {
        Reads {
            tables: self.snapshot.take_reads(),
            for_facts: self.read_for_facts.take(),
            clock: self.now.was_read.take(),
            others: self.read_others.take(),
        }
    }

    fn ask<'f, T>(&self, fact: &'f Fact<T>) -> &'f T {
        self.read_for_facts.set(self.read_for_facts.get().union(fact.read_from));
        &fact.value
    }

    pub fn distribution(&self) -> Distribution {
        *self.ask(&self.facts.distribution)
    }

    pub fn traits(&self) -> DistributionInfo {
        self.distribution().traits()
    }

    pub fn manager(&self) -> Option<UpgradeOwner> {
        *self.ask(&self.facts.manager)
    }

    pub fn api_servers(&self) -> &[ApiServer] {
        self.ask(&self.facts.api_servers).as_slice()
    }

    pub fn api(&self) -> Option<&ApiRange> {
        self.ask(&self.facts.api).as_ref()
    }

    /// Whether a node is cordoned by upkeel.
    pub fn mid_run(&self) -> bool {
        *self.ask(&self.facts.mid_run)
    }

    pub fn unhealthy_storage(&self) -> Vec<UnhealthyStorage> {
        self.read_others.set(true);
        // A status goes stale as time passes.
        if self.custom.values().any(|table| !table.is_empty()) {
            self.now.read();
        }
        unhealthy_storage(self.snapshot, self.settings)
    }

    pub fn custom_objects(&self, resource: &str) -> impl Iterator<Item = &'a Custom> + use<'a> {
        self.read_others.set(true);
        self.snapshot.custom.get(resource).into_iter().flat_map(|table| table.iter())
    }

    /// `None` if it cannot be told.
    pub fn exists(&self, kind: NamedKind, namespace: &Text, name: &str) -> Option<bool> {
        self.read_others.set(true);
        let is_read = |names: &&Table<()>| names.status.state == ReadState::Live && names.status.undecodable.is_empty();
        let names = self.snapshot.names.get(&kind).filter(is_read)?;
        let has = |name: &str| {
            names.contains(&Key::new(if kind.is_namespaced() { namespace.clone() } else { Text::default() }, name))
        };
        let is_dump = self.origin == Origin::Dump;
        let is_listed = || match kind {
            // Each namespace gets these two from the controller manager. Where one is missing, so may anything be.
            NamedKind::ServiceAccount => has("default"),
            NamedKind::ConfigMap => !is_dump || has("kube-root-ca.crt"),
            NamedKind::Secret => !is_dump || names.in_namespace(namespace).next().is_some(),
            // The API server makes its own again.
            NamedKind::PriorityClass => !name.starts_with("system-"),
            NamedKind::RuntimeClass => true,
        };
        if has(name) { Some(true) } else { is_listed().then_some(false) }
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.note_read();
        let index = || self.snapshot.nodes.iter().map(|node| (node.name().as_str(), node)).collect();
        self.nodes_by_name.get_or_init(index).get(name).copied()
    }

    /// Those of the versions that are wanted, the oldest first.
    pub fn nodes_at(&self, is_wanted: impl Fn(&Version) -> bool) -> impl Iterator<Item = &'a Node> {
        self.nodes.note_read();
        let index = || {
            let mut index: BTreeMap<_, Vec<_>> = BTreeMap::new();
            let versions = self.snapshot.nodes.iter().filter_map(|node| Some((node.version()?, node)));
            versions.for_each(|(version, node)| index.entry(version).or_default().push(node));
            index
        };
        let wanted = self.nodes_by_version.get_or_init(index).iter().filter(move |(version, _)| is_wanted(version));
        wanted.flat_map(|(_, nodes)| nodes).copied()
    }

    /// Their names, in order.
    pub fn pdbs_covering(&self, pod: &Pod) -> Vec<&'a Text> {
        self.pdbs.note_read();
        self.pdb_index.get_or_init(|| PdbIndex::of(&self.snapshot.pdbs)).covering(pod)
    }

    pub fn pods_behind(&self, service: &Key) -> Vec<&'a Pod> {
        self.pods.note_read();
        let Some(service) = self.snapshot.services.get(service) else { return Vec::new() };
        let (namespace, selector) = (&service.metadata.namespace, &service.spec.selector);
        let mut indexes = self.pods_by_label.borrow_mut();
        let (pods, index) = indexes.entry(namespace).or_insert_with(|| {
            let pods = Vec::from_iter(self.snapshot.pods.in_namespace(namespace));
            let index = LabelIndex::of(pods.iter().map(|pod| &pod.metadata.labels).enumerate());
            (pods, index)
        });
        let places = index.candidates(selector.required()).into_iter().flat_map(|(_, places)| places);
        places.filter_map(|at| pods.get(at).copied()).filter(|pod| pod.metadata.labels.include(selector)).collect()
    }

    pub fn ready_endpoints(&self, service: &Key) -> Option<Vec<&'a Endpoint>> {
        self.endpoint_slices.note_read();
        self.snapshot.ready_endpoints(service, self.slices.get_or_init(|| self.snapshot.slices_by_service()))
    }

    pub fn autoscaler_of(&self, workload: &ObjectRef) -> Option<&'a Meta> {
        self.autoscalers.note_read();
        let index = || {
            let mut index = HashMap::new();
            for it in self.snapshot.autoscalers.iter() {
                let target = ObjectRef { namespace: it.metadata.namespace.clone(), ..it.spec.scale_target_ref.clone() };
                index.entry(target).or_insert(&it.metadata);
            }
            index
        };
        self.autoscalers_by_target.get_or_init(index).get(workload).copied()
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&'a Node> {
        self.node(pod.node()?)
    }

    /// Whether a node of this name is known not to exist.
    pub fn lacks_node(&self, name: &str) -> bool {
        self.nodes.is_complete() && self.node(name).is_none() && self.nodes.status.undecodable.is_empty()
    }

    pub fn control_plane_nodes(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.snapshot.servers()
    }

    pub fn is_system(&self, pod: &Pod) -> bool {
        pod.is_system(&self.settings.system_namespaces)
    }

    /// The minor that the upgrade starts from: the oldest API server's, or else the oldest kubelet's.
    pub fn present_minor(&self) -> Option<u32> {
        let of_kubelets = || self.nodes.iter().filter_map(Node::version).map(|version| version.minor).min();
        self.api().map(|api| api.oldest.minor).or_else(of_kubelets)
    }

    /// Whether something at minor `from` gets to `minor` on the way to the target.
    pub fn crosses(&self, from: u32, minor: u32) -> bool {
        from < minor && self.target.is_some_and(|target| minor <= target.minor)
    }

    /// Whether something has been so for `at_least`. What has no time is taken to be old.
    pub fn lasted(&self, since: Option<Timestamp>, at_least: Duration) -> bool {
        since.is_none_or(|since| elapsed(since, self.now.read()) >= at_least)
    }

    /// ` for 3m`, or nothing if it is not known.
    pub fn for_how_long(&self, since: Option<Timestamp>) -> String {
        since.map(|since| format!(" for {}", self.ago(since))).unwrap_or_default()
    }

    pub fn ago(&self, then: Timestamp) -> String {
        brief(elapsed(then, self.now.read()))
    }

    pub fn is_recent(&self, event: &Event, within: Duration) -> bool {
        !self.lasted(event.last_seen(), within)
    }

    /// When the node was cordoned, if its taint or its kubelet's event says.
    pub fn cordoned_at(&self, node: &Node) -> Option<Timestamp> {
        let taint = node.spec.taints.iter().find(|taint| taint.key == Taint::cordon().key);
        taint.and_then(|taint| taint.time_added).or_else(|| {
            let events = self.events_of(&ObjectRef::node(node.name()));
            events.iter().find(|event| event.reason == "NodeNotSchedulable")?.last_seen()
        })
    }

    /// The object's events, the newest first.
    pub fn events_of(&self, object: &ObjectRef) -> &[&'a Event] {
        self.snapshot.events.note_read();
        let index = self.events.get_or_init(|| {
            let mut events: Vec<&Event> = self.snapshot.events.iter().collect();
            events.sort_by_key(|event| std::cmp::Reverse(event.last_seen()));
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            for event in events {
                index.entry(&event.involved_object).or_default().push(event);
            }
            index
        });
        index.get(object).map_or(&[], Vec::as_slice)
    }
}

pub fn is_in_progress(node: &Node) -> bool {
    node.is_cordoned() && Mark::Cordon.is_ours(node)
}

/// Whether a drain would evict the pod.
pub fn is_evictable(pod: &Pod) -> bool {
    pod.node().is_some() && !pod.is_finished() && !pod.is_terminating() && !pod.is_daemon() && !pod.is_static()
}

pub fn pod_ref(pod: &Pod) -> ObjectRef {
    ObjectRef::new("Pod", &pod.metadata)
}

pub fn system_config_map(name: &str) -> ObjectRef {
    ObjectRef { kind: "ConfigMap".into(), namespace: "kube-system".into(), name: name.into() }
}

/// ` on NODE`, or nothing for a pod that has none.
pub fn on(node: Option<&Text>) -> String {
    node.map(|node| format!(" on {node}")).unwrap_or_default()
}

/// A word that is safe to paste into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// `kubectl -n NAMESPACE VERB KIND/NAME`.
pub fn kubectl(verb: &str, object: &ObjectRef) -> String {
    let name = quoted(&format!("{}/{}", object.kind.to_lowercase(), object.name));
    match object.namespace.as_str() {
        "" => format!("kubectl {verb} {name}"),
        namespace => format!("kubectl -n {} {verb} {name}", quoted(namespace)),
    }
}
