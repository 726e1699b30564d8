//! Small clusters and a real shell, for the drivers' tests.

use serde_json::json;

use super::script::Script;
use super::{Driver, Progress, Step, Task, TaskKind, TaskState};
use crate::model::{Kind, Node, Object, Pod, ReadState, Snapshot};
use crate::plan::{self, DrainOptions, Hop};

/// Leaves a file if a shell reads it as code, whether bare or within either kind of quotes.
pub const SHELL_SYNTAX: &str = r#"$(: >ran)`: >ran`'$(: >ran)'"$(: >ran)";: >ran;"#;

/// Whether a real shell, which is given no program to find, takes [`SHELL_SYNTAX`] in this line for code.
pub fn runs_something_planted(line: &str) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let mut shell = std::process::Command::new("/bin/sh");
    let done = shell.args(["-c", line]).env("PATH", directory.path()).current_dir(directory.path()).output().unwrap();
    directory.path().join("ran").exists()
        || String::from_utf8_lossy(&done.stderr).to_lowercase().contains("syntax error")
}

/// What a script prints in a real shell on this machine.
pub fn output_of(script: &Script) -> String {
    let done = std::process::Command::new("sh").args(["-c", &script.text()]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&done.stderr), "");
    String::from_utf8(done.stdout).unwrap()
}

/// Nodes by name and kubelet version. Those named `cp…` are control-plane nodes.
pub fn cluster(nodes: &[(&str, &str)]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for (name, version) in nodes {
        let labels =
            if name.starts_with("cp") { json!({"node-role.kubernetes.io/control-plane": ""}) } else { json!({}) };
        let node: Node = serde_json::from_value(json!({
            "metadata": {"name": name, "labels": labels},
            "status": {
                "nodeInfo": {"kubeletVersion": version, "architecture": "amd64"},
                "addresses": [{"type": "InternalIP", "address": "127.0.0.5"}],
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }))
        .unwrap();
        snapshot.apply(Object::Node(node));
    }
    snapshot.set_state(Kind::Node, ReadState::Live);
    snapshot
}

pub fn add_static_pod(snapshot: &mut Snapshot, node: &str, component: &str, tag: &str) {
    let pod: Pod = serde_json::from_value(json!({
        "metadata": {
            "name": format!("{component}-{node}"),
            "namespace": "kube-system",
            "labels": {"component": component},
            "annotations": {"kubeadm.kubernetes.io/x": ""},
        },
        "spec": {"nodeName": node, "containers": [{"name": component, "image": format!("{component}:{tag}")}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .unwrap();
    snapshot.apply(Object::Pod(pod));
}

/// A hop over every node, by name.
pub fn hop(snapshot: &Snapshot, to: Option<&str>) -> Hop {
    let nodes = snapshot.nodes.iter().map(|node| plan::forecast_node(snapshot, node, &DrainOptions::default()));
    Hop { to: to.map(|to| to.parse().unwrap()), note: None, nodes: nodes.collect() }
}

/// The step with this payload, read back as a journal or a Lease has it.
pub fn stored_with(step: &Step, payload: serde_json::Value) -> Step {
    let mut stored = json!(step);
    stored["values"] = payload;
    serde_json::from_value(stored).unwrap()
}

/// Starts a stage and waits for its end.
pub async fn perform(driver: &dyn Driver, id: &str, step: &Step, stage: TaskKind) -> Progress {
    let task = Task { id: id.into(), step: step.clone(), stage, first: false };
    driver.start(&task).await.unwrap();
    let mut all = Progress::new(TaskState::Running, Vec::new(), 0);
    for _ in 0..6000 {
        let next = driver.poll(&task, all.offset).await.unwrap();
        all = Progress { lines: [all.lines, next.lines].concat(), ..next };
        if all.state != TaskState::Running {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    all
}
