//! Real drains, with the real eviction API, controllers and scheduler, and what came of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::objects::{self, merged};
use crate::support::{Cluster, NEW, PATIENCE, is_ready, items, key_of, poll, text, wait_until};

/// Belongs to no island, and is never drained.
pub const IDLE_NODE: &str = "idle";
const CORDON: &str = "node.kubernetes.io/unschedulable";
const AVOID: &str = "upkeel.io/not-upgraded";
const PDBS: &str = "/apis/policy/v1/poddisruptionbudgets";
const REPLICA_SETS: &str = "/apis/apps/v1/replicasets";

/// Namespace and `app` label.
pub type AppKey = (String, String);

pub fn app_of(pod: &Value) -> AppKey {
    (text(&pod["metadata"]["namespace"]).into(), text(&pod["metadata"]["labels"]["app"]).into())
}

pub fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

fn owner_kind(pod: &Value) -> &str {
    text(&pod["metadata"]["ownerReferences"][0]["kind"])
}

fn pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}

/// Sets a node's cordon, with the taint that the node controller would add, and the soft taint that a run uses.
pub fn mark(cluster: &Cluster, node: &str, cordoned: bool, avoided: bool) {
    let mut taints = items(&cluster.api.node(node)["spec"]["taints"]).to_vec();
    taints.retain(|taint| taint["key"] != CORDON && taint["key"] != AVOID);
    taints.extend(cordoned.then(|| json!({"key": CORDON, "effect": "NoSchedule"})));
    taints.extend(avoided.then(|| json!({"key": AVOID, "effect": "PreferNoSchedule"})));
    cluster
        .api
        .patch(&format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": cordoned, "taints": taints}}));
}

/// Returns once the scheduler has seen every change to nodes so far, and the ReplicaSet controller every pod.
pub fn catch_up(cluster: &Cluster) {
    let mark = format!("probe-{}", fastrand::u32(..));
    cluster.api.patch(&format!("/api/v1/nodes/{IDLE_NODE}"), &json!({"metadata": {"labels": {"probe": mark}}}));
    let set = merged(objects::deployment("probes", &mark, 1), json!({"kind": "ReplicaSet"}));
    cluster.deploy(&objects::with_pod(set, json!({"spec": {"nodeSelector": {"probe": mark}}})));
}

/// The pods, once the kubelets, the controllers and the scheduler have each had their say on all of them.
fn at_rest(cluster: &Cluster) -> Vec<Value> {
    let sets = cluster.api.list(REPLICA_SETS);
    let mut astir = String::new();
    let pods = poll(PATIENCE, || {
        let pods = cluster.api.pods();
        astir = unsettled(cluster, &sets, &pods).unwrap_or_default();
        astir.is_empty().then_some(pods)
    });
    pods.unwrap_or_else(|| panic!("this never came to rest: {astir}"))
}

fn unsettled(cluster: &Cluster, sets: &[Value], pods: &[Value]) -> Option<String> {
    let mut counts: BTreeMap<AppKey, (u64, u64)> = BTreeMap::new();
    for pod in pods {
        let refused = items(&pod["status"]["conditions"]).iter().any(|it| it["reason"] == "Unschedulable");
        let settled = if node_of(pod).is_empty() { refused } else { pod["status"]["phase"] == "Running" };
        if !settled || !pod["metadata"]["deletionTimestamp"].is_null() {
            return Some(pod.to_string());
        }
        let (owned, ready) = counts.entry(app_of(pod)).or_default();
        *owned += u64::from(owner_kind(pod) == "ReplicaSet");
        *ready += u64::from(is_ready(pod));
    }
    let selected = |object: &Value| -> AppKey {
        (text(&object["metadata"]["namespace"]).into(), text(&object["spec"]["selector"]["matchLabels"]["app"]).into())
    };
    let counted = |object: &Value| counts.get(&selected(object)).copied().unwrap_or_default();
    if let Some(set) = sets.iter().find(|set| set["spec"]["replicas"] != counted(set).0) {
        return Some(set.to_string());
    }
    for set in cluster.api.list("/apis/apps/v1/statefulsets") {
        for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap() {
            let name = format!("{}-{ordinal}", key_of(&set));
            match pods.iter().find(|pod| key_of(pod) == name && owner_kind(pod) == "StatefulSet") {
                None => return Some(name),
                Some(pod) if !is_ready(pod) && set["spec"]["podManagementPolicy"] != "Parallel" => break,
                Some(_) => {}
            }
        }
    }
    let pdbs = cluster.api.list(PDBS);
    // Of PDBs that overlap, the controller keeps only one up to date.
    let alone = |pdb: &&Value| pdbs.iter().filter(|other| selected(other) == selected(pdb)).count() == 1;
    let is_behind = |pdb: &&Value| {
        let status = &pdb["status"];
        status["observedGeneration"] != 1
            || !status["disruptedPods"].is_null()
            || status["currentHealthy"] != counted(pdb).1
    };
    pdbs.iter().filter(alone).find(is_behind).map(Value::to_string)
}

/// As [`at_rest`], and no pod that is left without a node could have one.
///
/// The scheduler retries a refused pod only after a back-off, and says nothing if it refuses again. A fresh
/// replacement is judged at once.
pub fn settle(cluster: &Cluster) -> Vec<Value> {
    let placed = |pods: &[Value]| pods.iter().filter(|pod| !node_of(pod).is_empty()).map(key_of).collect::<Vec<_>>();
    let mut pods = at_rest(cluster);
    loop {
        // One that has preempted others is about to take their place.
        let (nominees, refused): (Vec<_>, Vec<_>) = (pods.iter().filter(|pod| node_of(pod).is_empty()))
            .partition(|pod| !pod["status"]["nominatedNodeName"].is_null());
        for pod in if nominees.is_empty() { &refused } else { &nominees } {
            // The version makes sure that it has not been placed since.
            let unchanged = json!({"preconditions": {"resourceVersion": pod["metadata"]["resourceVersion"]}});
            cluster.api.request("DELETE", &pod_path(pod), Some(&unchanged));
        }
        let all_judged = nominees.is_empty();
        let before = std::mem::replace(&mut pods, at_rest(cluster));
        if all_judged && placed(&before) == placed(&pods) {
            return pods;
        }
    }
}

/// Scales each ReplicaSet down to the pods that found a node.
pub fn drop_unplaced(cluster: &Cluster) {
    let pods = settle(cluster);
    for set in cluster.api.list(REPLICA_SETS) {
        let app: AppKey = (text(&set["metadata"]["namespace"]).into(), text(&set["metadata"]["name"]).into());
        let placed = pods.iter().filter(|pod| app_of(pod) == app && !node_of(pod).is_empty()).count();
        if set["spec"]["replicas"] != placed {
            let path = format!("/apis/apps/v1/namespaces/{}/replicasets/{}", app.0, app.1);
            cluster.api.patch(&path, &json!({"spec": {"replicas": placed}}));
        }
    }
}

/// Drains a node of each island at once, upgrades them and puts them back.
/// Gives each app's outcomes there, sorted: which of two like replicas goes first is nobody's to foretell.
pub fn drain(cluster: &Cluster, nodes: &[String], before: &[Value]) -> BTreeMap<AppKey, Vec<&'static str>> {
    let stay_cordoned = cluster.api.cordoned();
    nodes.iter().for_each(|node| mark(cluster, node, true, true));
    catch_up(cluster);
    let drained = |pod: &&Value| nodes.iter().any(|node| node == node_of(pod));
    let mut left: Vec<&Value> = before.iter().filter(drained).filter(|pod| owner_kind(pod) != "DaemonSet").collect();
    left.sort_by_key(|pod| is_ready(pod));
    let mut after = before.to_vec();
    loop {
        let count = left.len();
        left.retain(|pod| !evict(cluster, pod));
        if left.len() == count {
            break;
        }
        after = settle(cluster);
    }

    let uid = |pod: &Value| text(&pod["metadata"]["uid"]).to_owned();
    let mut homeless: BTreeMap<AppKey, i32> = BTreeMap::new();
    for pod in before.iter().filter(|pod| !node_of(pod).is_empty()) {
        *homeless.entry(app_of(pod)).or_default() += 1;
    }
    for pod in after.iter().filter(|pod| !node_of(pod).is_empty()) {
        let came_back = drained(&pod) && !before.iter().any(|old| uid(old) == uid(pod));
        *homeless.entry(app_of(pod)).or_default() -= i32::from(!came_back);
    }
    let mut outcomes: BTreeMap<AppKey, Vec<&str>> = BTreeMap::new();
    for pod in before.iter().filter(drained) {
        let homeless = homeless.entry(app_of(pod)).or_default();
        let outcome = match (after.iter().any(|now| uid(now) == uid(pod)), owner_kind(pod)) {
            (true, "DaemonSet") => "stays",
            (true, _) => "blocked",
            (false, "") => "lost",
            (false, _) if *homeless > 0 => "stranded",
            (false, _) => "moves",
        };
        *homeless -= i32::from(outcome == "stranded");
        outcomes.entry(app_of(pod)).or_default().push(outcome);
    }
    outcomes.values_mut().for_each(|outcomes| outcomes.sort_unstable());

    for node in nodes {
        cluster
            .api
            .patch(&format!("/api/v1/nodes/{node}/status"), &json!({"status": {"nodeInfo": {"kubeletVersion": NEW}}}));
        mark(cluster, node, stay_cordoned.contains(node), false);
    }
    catch_up(cluster);
    outcomes
}

fn evict(cluster: &Cluster, pod: &Value) -> bool {
    let meta = &pod["metadata"];
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction",
                          "metadata": {"namespace": meta["namespace"], "name": meta["name"]}});
    let mut status = 0;
    wait_until("an answer to an eviction", || {
        let reply = cluster.api.request("POST", &format!("{}/eviction", pod_path(pod)), Some(&eviction));
        status = reply.status;
        // Anything else is throttling, or a conflict with the PDB's controller.
        matches!(status, 201 | 404)
            || reply.body["message"].to_string().to_lowercase().replace(' ', "").contains("disruptionbudget")
    });
    matches!(status, 201 | 404)
}
