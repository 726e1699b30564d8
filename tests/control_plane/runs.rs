//! What the tests of whole runs share.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Cluster, NEW, items, key_of, text};

/// `upkeel upgrade --yes` to [`NEW`] with this node step, a short soak, and then `more`.
pub fn upgrade<'a>(step: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["upgrade", "--to", NEW, "--yes", "--soak", "1s", "--driver", "command", "--command", step], more].concat()
}

pub fn versions(cluster: &Cluster) -> Vec<String> {
    cluster.api.nodes().iter().map(|node| text(&node["status"]["nodeInfo"]["kubeletVersion"]).to_owned()).collect()
}

/// Every node is at [`NEW`], and its step ran exactly once.
#[track_caller]
pub fn assert_each_upgraded_once(cluster: &Cluster) {
    let mut stepped = cluster.kubelets.stepped();
    stepped.sort();
    assert_eq!(stepped, cluster.api.nodes().iter().map(key_of).collect::<Vec<_>>());
    assert!(versions(cluster).iter().all(|version| version == NEW));
}

/// All that a run could leave behind on the nodes, by name.
pub fn marks(cluster: &Cluster) -> Value {
    let of = |node: &Value| {
        json!({"labels": node["metadata"]["labels"], "annotations": node["metadata"]["annotations"],
               "taints": items(&node["spec"]["taints"]), "cordoned": node["spec"]["unschedulable"] == true})
    };
    cluster.api.nodes().iter().map(|node| (key_of(node), of(node))).collect()
}

/// A node step that waits, once it has begun, until the test lets it go on.
pub struct SlowStep {
    directory: PathBuf,
    pub line: String,
}

impl SlowStep {
    pub fn new(cluster: &Cluster) -> Self {
        let directory = cluster.directory().join("slow-step");
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join("shut"), "").unwrap();
        let line = format!(
            r#"cd '{}' && echo "$UPKEEL_NODE" >>begun && while [ -e shut ]; do sleep 0.1; done && {}"#,
            directory.display(),
            cluster.kubelets.upgrade_command()
        );
        Self { directory, line }
    }

    /// The node of each step that has begun.
    pub fn begun(&self) -> Vec<String> {
        std::fs::read_to_string(self.directory.join("begun")).unwrap_or_default().lines().map(String::from).collect()
    }

    pub fn release(&self) {
        std::fs::remove_file(self.directory.join("shut")).unwrap();
    }
}
