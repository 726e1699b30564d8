//! The shapes of cluster, each of which leans on another part of upkeel.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::lean::{HOST, Lean, SERVERS, worker};
use super::scheduling::{
    self, apart, beside_the_network, crashing, everywhere, on_a_host_port, own, spread, spread_by,
};
use crate::fleet::Fleet;
use crate::support::{NEW, OLD, now, text};

const CSI_HOST: &str = "topology.topolvm.io/node";

#[derive(Clone, Copy)]
pub enum Work {
    /// `plan -o json`: it reads, checks and forecasts.
    Plan { to: &'static str },
    /// A rehearsal, until so many nodes are done.
    Run { nodes: usize },
}

pub struct Shape {
    pub name: &'static str,
    pub work: Work,
    /// What the output must have, or the shape has missed what it is meant to lean on.
    pub shows: &'static str,
    /// Given the dump's path and the number of nodes.
    pub write: fn(&Path, usize),
}

const fn plan(name: &'static str, shows: &'static str, write: fn(&Path, usize)) -> Shape {
    Shape { name, work: Work::Plan { to: NEW }, shows, write }
}

const fn run(name: &'static str, nodes: usize, write: fn(&Path, usize)) -> Shape {
    Shape { name, work: Work::Run { nodes }, shows: "evicted", write }
}

const MOVES: &str = "fits elsewhere";

pub const SHAPES: &[Shape] = &[
    plan("Production as JSON", MOVES, |path, nodes| {
        as_a_list(path, nodes, ["{\"items\":[", ",", "],\"kind\":\"List\"}"], Value::to_string)
    }),
    plan("Production as YAML", MOVES, |path, nodes| {
        let item = |object: &Value| serde_saphyr::to_string(object).unwrap().trim_end().replace('\n', "\n  ");
        as_a_list(path, nodes, ["apiVersion: v1\nitems:\n- ", "\n- ", "\nkind: List\n"], item)
    }),
    plan("Production as a bundle, logs first", "unneeded-log", as_a_bundle),
    plan("Undecodable pods", "undecodable", undecodable_pods),
    Shape { work: Work::Plan { to: "v1.25.3" }, ..plan("Helm releases", "removed-api", helm_releases) },
    plan("PDBs by expression", "\"budget\": \"app-", pdbs_by_expression),
    plan("PDBs, and one over them all", "budget-overlap", overlapping_pdbs),
    plan("PDBs that allow nothing, with autoscalers", "budget-never-allows", pdbs_that_allow_nothing),
    plan("Databases with an operator", "budget-operator-managed", databases),
    plan("One StatefulSet", MOVES, |path, nodes| everywhere(path, nodes, "StatefulSet", 1, 2, |_| json!({}))),
    plan("One StatefulSet whose first pod fails", "makes no replacement", scheduling::sick_stateful_set),
    plan("One StatefulSet, spread by host", "makes no replacement", |path, nodes| {
        everywhere(path, nodes, "StatefulSet", 1, 2, |app| json!({"topologySpreadConstraints": [spread_by(app, HOST)]}))
    }),
    plan("One StatefulSet on local volumes", "its volume is on", |path, nodes| {
        local_volumes(Lean::at(path, nodes), HOST)
    }),
    plan("kOps, with a CSI driver's local volumes", "local-volume", |path, nodes| {
        local_volumes(on_kops(path, nodes), CSI_HOST)
    }),
    plan("kOps, with volumes that name no node", "with no node affinity", unplaced_volumes),
    plan("kOps, with a label set by hand", "new machines will lack", label_set_by_hand),
    plan("Anti-affinity on every node", "anti-affinity", |path, nodes| {
        everywhere(path, nodes, "Deployment", 10, 1, apart)
    }),
    plan("Anti-affinity on every node of a pool", "anti-affinity", scheduling::anti_affinity_in_pools),
    plan("Anti-affinity across all namespaces", MOVES, scheduling::anti_affinity_across_namespaces),
    plan("Spread by host and zone", "topology spread", |path, nodes| {
        everywhere(path, nodes, "Deployment", 5, 2, spread)
    }),
    plan("Spread within tainted pools of ten", MOVES, scheduling::spread_in_pools),
    plan("A host port on every node", "host port", |path, nodes| {
        everywhere(path, nodes, "Deployment", 1, 1, on_a_host_port)
    }),
    plan("Affinity to a DaemonSet", MOVES, |path, nodes| {
        everywhere(path, nodes, "Deployment", 2, 2, beside_the_network)
    }),
    plan("Workloads that each shun a node", MOVES, scheduling::each_shuns_a_node),
    plan("A toleration for each tenant", MOVES, scheduling::own_tolerations),
    plan("Workloads that tolerate everything", "tolerates the cordon", scheduling::tolerating_everything),
    plan("Every GPU in use", "not enough nvidia.com/gpu", scheduling::busy_gpus),
    plan("Cordoned and dead nodes", "node-not-ready", scheduling::bad_nodes),
    plan("Full nodes", "preempting", scheduling::full_nodes),
    plan("Crashloops, with events", "CrashLoopBackOff", crashloops),
    plan("Crashloops on the upgraded half", "fails-on-one-version", crashloops_on_the_new_version),
    plan("Failed Jobs", "addon-job-failing", failed_jobs),
    plan("Replacements that would be refused", "pod-security-refuses", refused_replacements),
    plan("Webhooks and their Services", MOVES, |path, nodes| webhooks(path, nodes, true)),
    plan("Webhooks that are down", "webhook-unavailable", |path, nodes| webhooks(path, nodes, false)),
    run("A run's first node", 1, for_a_run),
    run("A run's first four nodes", 4, for_a_run),
    run("A run's first node, under one large PDB", 1, for_a_guarded_run),
];

fn production(nodes: usize) -> impl Iterator<Item = Value> {
    let fleet = Fleet::of(nodes);
    let nodes = (0..nodes).map(|number| crate::manifests::node(number, number < SERVERS));
    nodes.chain(fleet.into_objects())
}

fn as_a_list(path: &Path, nodes: usize, [opening, between, closing]: [&str; 3], item: fn(&Value) -> String) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    write!(file, "{opening}{}", json!({"gitVersion": OLD})).unwrap();
    production(nodes).for_each(|object| write!(file, "{between}{}", item(&object)).unwrap());
    write!(file, "{closing}").unwrap();
}

fn as_a_bundle(path: &Path, nodes: usize) {
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(path).unwrap(), flate2::Compression::fast()));
    let mut add = |name: String, contents: String| {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, name, contents.as_bytes()).unwrap();
    };
    add("version.json".into(), json!({"gitVersion": OLD}).to_string());
    for pod in production(nodes).filter(|object| object["kind"] == "Pod") {
        let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        add(format!("logs/{namespace}/{name}/main.log"), "served a request in 12 ms\n".repeat(100));
    }
    production(nodes)
        .enumerate()
        .for_each(|(number, object)| add(format!("objects/{number}.json"), object.to_string()));
    archive.into_inner().unwrap().finish().unwrap();
}

fn undecodable_pods(path: &Path, nodes: usize) {
    let odd = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "plenty"}}}]}});
    Lean::at(path, nodes).each_app(5, |cluster, name| cluster.app("Deployment", name, 2, &odd));
}

fn helm_releases(path: &Path, nodes: usize) {
    let old = "v1.24.3";
    Lean::with_nodes(path, nodes, old, |_| json!({"status": {"nodeInfo": {"kubeletVersion": old}}})).each_app(
        20,
        |cluster, name| {
            let manifest =
                format!("apiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata:\n  name: {name}\n");
            let release = BASE64.encode(BASE64.encode(json!({"name": name, "manifest": manifest}).to_string()));
            let labels = json!({"owner": "helm", "status": "deployed", "name": name});
            cluster.object("v1", "Secret", name, json!({"metadata": {"labels": labels}, "data": {"release": release}}));
        },
    );
}

fn pdbs_by_expression(path: &Path, nodes: usize) {
    Lean::at(path, nodes).each_app(10, |cluster, name| {
        cluster.app("Deployment", name, 2, &json!({}));
        cluster.pdb(name, json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [name]}]}), 2, 1);
    });
}

fn pdbs_that_allow_nothing(path: &Path, nodes: usize) {
    Lean::at(path, nodes).each_app(5, |cluster, name| {
        cluster.app("Deployment", name, 1, &json!({}));
        cluster.pdb(name, own(name), 1, 0);
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": name}, "maxReplicas": 3});
        cluster.object("autoscaling/v1", "HorizontalPodAutoscaler", name, json!({"spec": spec}));
    });
}

fn overlapping_pdbs(path: &Path, nodes: usize) {
    let mut cluster = Lean::at(path, nodes);
    cluster.pdb("all", json!({}), 10 * cluster.workers, 1);
    cluster.each_app(5, |cluster, name| {
        cluster.app("Deployment", name, 2, &json!({}));
        cluster.pdb(name, own(name), 2, 1);
    });
}

/// Every other one has no replica.
fn databases(path: &Path, nodes: usize) {
    let mut instances = 1;
    Lean::at(path, nodes).each_app(2, |cluster, name| {
        instances = 3 - instances;
        cluster.app("StatefulSet", name, instances, &json!({"metadata": {"labels": {"cnpg.io/cluster": name}}}));
        cluster.pdb(name, json!({"matchLabels": {"cnpg.io/cluster": name}}), instances, 0);
    });
}

fn on_kops(path: &Path, nodes: usize) -> Lean {
    Lean::with_nodes(
        path,
        nodes,
        OLD,
        |number| json!({"metadata": {"labels": {"kops.k8s.io/instancegroup": "nodes", CSI_HOST: worker(number)}}}),
    )
}

fn unplaced_volumes(path: &Path, nodes: usize) {
    on_kops(path, nodes).each_app(1, |cluster, name| {
        let csi = json!({"driver": "driver.longhorn.io", "volumeAttributes": {"numberOfReplicas": "1"}});
        let spec = json!({"csi": csi, "claimRef": {"namespace": "shop", "name": name}});
        cluster.object("v1", "PersistentVolume", name, json!({"metadata": {"namespace": null}, "spec": spec}));
    });
}

fn label_set_by_hand(path: &Path, nodes: usize) {
    let labels = |number: usize| {
        let labels = json!({"kops.k8s.io/instancegroup": number / 10, "ssd": (number % 10 < 5).then_some("yes")});
        json!({"metadata": {"labels": labels}})
    };
    let picky = json!({"spec": {"nodeSelector": {"ssd": "yes"}}});
    Lean::with_nodes(path, nodes, OLD, labels).each_app(1, |cluster, name| cluster.app("Deployment", name, 2, &picky));
}

fn local_volumes(mut cluster: Lean, host_label: &str) {
    cluster.workload("StatefulSet", "store", 2 * cluster.workers, json!({}));
    for replica in 0..2 * cluster.workers {
        let (name, node) = (format!("data-{replica}"), worker(replica % cluster.workers));
        let here = json!({"matchExpressions": [{"key": host_label, "operator": "In", "values": [node]}]});
        let spec = json!({"local": {"path": "/data"}, "claimRef": {"namespace": "shop", "name": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}});
        cluster.object("v1", "PersistentVolume", &name, json!({"metadata": {"namespace": null}, "spec": spec}));
        cluster.object("v1", "PersistentVolumeClaim", &name, json!({"spec": {"volumeName": name}}));
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        cluster.pod("StatefulSet", "store", replica, replica, json!({"spec": {"volumes": volumes}}));
    }
}

fn crashloops_on_the_new_version(path: &Path, nodes: usize) {
    let (half, mut number) = (nodes / 2 - SERVERS, 0);
    let version = |number| json!({"status": {"nodeInfo": {"kubeletVersion": if number < half { NEW } else { OLD }}}});
    Lean::with_nodes(path, nodes, NEW, version).each_app(3, |cluster, name| {
        number = (number + 1) % half;
        cluster.workload("Deployment", name, 3, json!({}));
        (0..2).for_each(|replica| cluster.pod("Deployment", name, replica, number, json!({"status": crashing()})));
        cluster.pod("Deployment", name, 2, half + number, json!({}));
    });
}

fn crashloops(path: &Path, nodes: usize) {
    let status = crashing();
    Lean::at(path, nodes).each_app(3, |cluster, name| {
        cluster.app("Deployment", name, 2, &json!({"status": status}));
        let pod = json!({"kind": "Pod", "namespace": "shop", "name": format!("{name}-abc-0")});
        let event = json!({"type": "Warning", "reason": "BackOff", "involvedObject": pod, "lastTimestamp": now()});
        cluster.object("v1", "Event", name, event);
    });
}

fn failed_jobs(path: &Path, nodes: usize) {
    let mut node = 0;
    Lean::at(path, nodes).each_app(5, |cluster, name| {
        let name = &if node % 2 == 0 { format!("helm-install-{name}") } else { name.into() };
        let owner = json!([{"kind": "CronJob", "name": format!("nightly-{}", node / 3), "controller": true}]);
        let status =
            json!({"failed": 1, "conditions": [{"type": "Failed", "status": "True", "lastTransitionTime": now()}]});
        cluster.object("batch/v1", "Job", name, json!({"metadata": {"ownerReferences": owner}, "status": status}));
        cluster.pod("Job", name, 0, node, json!({"status": {"phase": "Failed", "conditions": []}}));
        node += 1;
    });
}

fn refused_replacements(path: &Path, nodes: usize) {
    let mut cluster = Lean::at(path, nodes);
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.add(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels}}));
    cluster.object("v1", "ServiceAccount", "default", json!({}));
    let full = json!({"hard": {"requests.cpu": "1"}, "used": {"requests.cpu": "9"}});
    cluster.object("v1", "ResourceQuota", "cpu", json!({"spec": {"hard": full["hard"]}, "status": full}));
    cluster.each_app(5, |cluster, name| {
        cluster.app("Deployment", name, 2, &json!({"spec": {"serviceAccountName": name, "hostNetwork": true}}));
    });
}

fn webhooks(path: &Path, nodes: usize, are_ready: bool) {
    let mut number = 0;
    Lean::at(path, nodes).each_app(5, |cluster, name| {
        cluster.app("Deployment", name, 2, &json!({}));
        let spec = json!({"selector": {"app": name}, "externalTrafficPolicy": "Local"});
        cluster.object("v1", "Service", name, json!({"spec": spec}));
        let endpoint = json!({"conditions": {"ready": are_ready}, "nodeName": worker(number % cluster.workers),
            "targetRef": {"kind": "Pod", "namespace": "shop", "name": format!("{name}-abc-0")}});
        let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": name}}, "endpoints": [endpoint]});
        cluster.object("discovery.k8s.io/v1", "EndpointSlice", name, slice);
        // One for every twenty nodes.
        if number % 100 == 0 {
            let rules = json!([{"apiGroups": [""], "operations": ["CREATE"], "resources": ["pods"]}]);
            let webhook = json!({"name": name, "failurePolicy": "Fail", "rules": rules,
                "clientConfig": {"service": {"namespace": "shop", "name": name}}});
            let body = json!({"metadata": {"namespace": null}, "webhooks": [webhook]});
            cluster.object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, body);
        }
        number += 1;
    });
}

fn for_a_run(path: &Path, nodes: usize) {
    Lean::with_servers_done(path, nodes).each_app(2, |cluster, name| {
        cluster.app("Deployment", name, 2, &json!({}));
        cluster.pdb(name, own(name), 2, 1);
    });
}

fn for_a_guarded_run(path: &Path, nodes: usize) {
    let mut cluster = Lean::with_servers_done(path, nodes);
    cluster.app("Deployment", "web", 4 * cluster.workers, &json!({}));
    cluster.pdb("web", own("web"), 4 * cluster.workers, 1);
}
