//! Whether each kubelet is alive, and which pods fail under it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::pods::crashlooping;
use super::simulator::{Later, Simulator};
use crate::model::{Key, LogTail, Pod, Text, Timestamp};

pub struct Kubelets {
    /// Those that died and left their node Ready, each with the work that waits for it.
    pub dead: BTreeMap<Text, Vec<Later>>,
    pub lease_pace: Duration,
    renewed: BTreeMap<Text, Timestamp>,
    /// By app, the kubelet version under which it cannot run.
    pub fatal_versions: BTreeMap<Text, Text>,
    /// The pods that have failed for that.
    pub failing: BTreeSet<Key>,
    /// What they log.
    pub last_words: Option<LogTail>,
}

impl Default for Kubelets {
    fn default() -> Self {
        Self {
            dead: BTreeMap::new(),
            lease_pace: Duration::from_secs(1),
            renewed: BTreeMap::new(),
            fatal_versions: BTreeMap::new(),
            failing: BTreeSet::new(),
            last_words: None,
        }
    }
}

impl Simulator {
    pub fn kubelet_is_alive(&self, node: &str) -> bool {
        self.state.node(node).is_some_and(|node| node.is_ready()) && !self.kubelets.dead.contains_key(node)
    }

    /// The `renewTime` of the node's Lease.
    pub fn renewal(&mut self, node: &str) -> Timestamp {
        let (now, pace) = (self.state.now, self.kubelets.lease_pace.as_millis().max(1) as i64);
        let latest = Timestamp::from_millisecond(now.as_millisecond() / pace * pace).unwrap_or(now);
        let is_alive = self.kubelet_is_alive(node);
        let renewed = self.kubelets.renewed.entry(node.into()).or_insert(latest);
        if is_alive {
            *renewed = latest.max(*renewed);
        }
        *renewed
    }

    /// [`Self::after`] for a kubelet's work, which a dead one does only once it is revived.
    pub fn kubelet_after(&mut self, node: Text, delay: Duration, work: impl FnOnce(&mut Simulator) + Send + 'static) {
        self.after(delay, move |simulator| match simulator.kubelets.dead.get_mut(&node) {
            Some(waiting) => waiting.push(Box::new(work)),
            None => work(simulator),
        });
    }

    pub fn revive_kubelet(&mut self, node: &str) {
        self.kubelets.dead.remove(node).into_iter().flatten().for_each(|work| work(self));
    }

    fn version_is_fatal(&self, pod: &Pod) -> bool {
        let version = self.state.node(&pod.spec.node_name).map(|node| &node.status.node_info.kubelet_version);
        let apps = ["app", "k8s-app"].into_iter().filter_map(|label| pod.metadata.labels.get(label));
        apps.filter_map(|app| self.kubelets.fatal_versions.get(app)).any(|fatal| Some(fatal) == version)
    }

    /// Makes the pod crashloop if its node's version is fatal to it, and returns whether it is.
    pub fn fail_if_version_is_fatal(&mut self, key: &Key) -> bool {
        let pod = self.state.pods.get(key).filter(|pod| self.version_is_fatal(pod));
        let Some(status) = pod.and_then(|pod| crashlooping(pod, self.state.now).ok()) else { return false };
        self.kubelets.failing.insert(key.clone());
        self.state.logs.extend(self.kubelets.last_words.clone().map(|log| (key.clone(), log)));
        self.edit_pod(key, |pod| pod.status = status);
        true
    }

    /// Heals the pods that a version struck and no longer does.
    pub fn heal_where_version_is_not_fatal(&mut self) {
        for key in self.kubelets.failing.clone() {
            let pod = self.state.pods.get(&key);
            if pod.is_some_and(|pod| !self.version_is_fatal(pod) && !pod.is_terminating()) {
                self.kubelets.failing.remove(&key);
                self.heal(&key);
            }
        }
    }

    /// A restarted kubelet is alive, and its DaemonSets' pods meet its version.
    pub fn restart_kubelet(&mut self, node: &str) {
        self.revive_kubelet(node);
        self.heal_where_version_is_not_fatal();
        for pod in self.state.clone().pods_on(node).filter(|pod| pod.is_daemon()) {
            self.fail_if_version_is_fatal(&pod.metadata.key());
        }
    }
}
