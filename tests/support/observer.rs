//! Follows every change to nodes and pods, to tell the worst moment of a run.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{Api, Change, Watch, is_ready, key_of, text, wait_until};

pub struct Observer {
    record: Arc<Mutex<Record>>,
    _watches: [Watch; 2],
}

#[derive(Default)]
struct Record {
    lists_seen: usize,
    cordoned: BTreeSet<String>,
    most_cordoned: BTreeSet<String>,
    cordons: Vec<String>,
    /// The `app` label of each ready pod that has not been told to stop, by UID.
    serving: HashMap<String, String>,
    fewest_ready: HashMap<String, usize>,
}

impl Observer {
    pub(super) fn start(api: &Api) -> Self {
        let record = Arc::new(Mutex::new(Record::default()));
        let follow = |path, see: fn(&mut Record, Change)| {
            let record = record.clone();
            api.watch(path, move |change| see(&mut record.lock().unwrap(), change))
        };
        let watches = [follow("/api/v1/nodes", Record::see_node), follow("/api/v1/pods", Record::see_pod)];
        wait_until("the observer's first lists", || record.lock().unwrap().lists_seen >= 2);
        Self { record, _watches: watches }
    }

    /// The largest set of nodes that were cordoned at one time, sorted.
    pub fn most_cordoned(&self) -> Vec<String> {
        self.record.lock().unwrap().most_cordoned.iter().cloned().collect()
    }

    /// The node of each cordon, in order, starting with those that were cordoned already.
    pub fn cordons(&self) -> Vec<String> {
        self.record.lock().unwrap().cordons.clone()
    }

    /// The fewest pods labelled `app` that were ready and not stopping, since the first was.
    pub fn fewest_ready(&self, app: &str) -> usize {
        self.record.lock().unwrap().fewest_ready.get(app).copied().unwrap_or(0)
    }
}

impl Record {
    fn see_node(&mut self, change: Change) {
        match change {
            Change::Listed(nodes) => {
                self.lists_seen += 1;
                let (cordoned, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(is_cordoned);
                others.into_iter().chain(cordoned).for_each(|node| self.see_node(Change::Applied(node)));
            }
            Change::Applied(node) if is_cordoned(&node) => {
                if self.cordoned.insert(key_of(&node)) {
                    self.cordons.push(key_of(&node));
                }
                if self.cordoned.len() > self.most_cordoned.len() {
                    self.most_cordoned = self.cordoned.clone();
                }
            }
            Change::Applied(node) | Change::Deleted(node) => drop(self.cordoned.remove(&key_of(&node))),
        }
    }

    fn see_pod(&mut self, change: Change) {
        match change {
            Change::Listed(pods) => {
                self.lists_seen += 1;
                self.serving = pods.iter().filter(|pod| is_serving(pod)).map(uid_and_app).collect();
            }
            Change::Applied(pod) if is_serving(&pod) => self.serving.extend([uid_and_app(&pod)]),
            Change::Applied(pod) | Change::Deleted(pod) => drop(self.serving.remove(&uid_and_app(&pod).0)),
        }
        for app in self.serving.values() {
            self.fewest_ready.entry(app.clone()).or_insert(usize::MAX);
        }
        for (app, fewest) in &mut self.fewest_ready {
            *fewest = self.serving.values().filter(|other| *other == app).count().min(*fewest);
        }
    }
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

fn is_serving(pod: &Value) -> bool {
    is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()
}

fn uid_and_app(pod: &Value) -> (String, String) {
    (text(&pod["metadata"]["uid"]).to_owned(), text(&pod["metadata"]["labels"]["app"]).to_owned())
}
