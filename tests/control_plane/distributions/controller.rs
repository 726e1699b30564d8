//! system-upgrade-controller: the real one if the environment names it, else a stand-in that behaves as v0.20 does. The
//! upgrade images are always stand-ins. The Job controller and the scheduler are real.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha224};

use crate::support::objects::{self, merged, with_pod};
use crate::support::{Cluster, Process, is_ready, items, now, real_program, text, wait_until};

const NAME: &str = "system-upgrade-controller";
/// As the controller's own manifest sets it.
pub const STOCK_BACKOFF_LIMIT: u32 = 99;
/// The real one reads Plans from a cache, so it acts on one for a moment after its deletion.
const CACHE_LAG: Duration = Duration::from_millis(700);

pub struct Controller<'a> {
    cluster: &'a Cluster,
    namespace: &'static str,
    real: Option<PathBuf>,
    /// The real one runs while its pod is ready.
    process: Mutex<Option<Process>>,
    /// The stand-in's cache, with when each Plan was last listed.
    cached_plans: Mutex<Vec<(Instant, Value)>>,
    /// 0 spares a test the Job controller's back-off.
    pub backoff_limit: u32,
    /// The containers of this Plan run and do not end.
    pub hanging: Mutex<Option<&'static str>>,
    /// What the upgrade container prints before it exits 1, if it is to fail.
    pub failure: Mutex<Option<&'static str>>,
    /// Each upgrading Job's node, image and whether the node was cordoned, when its container ran.
    pub runs: Mutex<Vec<(String, String, bool)>>,
    /// Runs a script as root on a node, and gives its output.
    pub shell: fn(&str, &str) -> Result<String, String>,
}

/// It has only the fields that we use.
fn small_definition() -> Value {
    let (string, free) =
        (json!({"type": "string"}), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let list = |item: &Value| json!({"type": "array", "items": item});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let spec = object(json!({
        "concurrency": {"type": "integer"}, "version": string, "channel": string, "serviceAccountName": string,
        "nodeSelector": free, "tolerations": list(&free), "imagePullSecrets": list(&object(json!({"name": string}))),
        "upgrade": object(json!({"image": string, "command": list(&string), "args": list(&string)})),
    }));
    let mut definition = objects::definition("upgrade.cattle.io/v1", "Plan", true);
    definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = object(json!({"spec": spec, "status": free}));
    definition
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |rule: &Value| {
        let value = &labels[text(&rule["key"])];
        match text(&rule["operator"]) {
            "Exists" => !value.is_null(),
            "NotIn" => !items(&rule["values"]).contains(value),
            other => panic!("the stand-in has no operator {other}"),
        }
    };
    selector.is_object()
        && selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}

impl<'a> Controller<'a> {
    /// Deploys the controller's pod, which like the real one runs only on a server.
    pub fn install(cluster: &'a Cluster, namespace: &'static str) -> Self {
        let role = "node-role.kubernetes.io/control-plane";
        let term = json!({"matchExpressions": [{"key": role, "operator": "Exists"}]});
        let on_a_server = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        let pod = json!({
            "metadata": {"labels": {"upgrade.cattle.io/controller": NAME}},
            "spec": {"serviceAccountName": "the-account", "affinity": {"nodeAffinity": on_a_server},
                     "tolerations": [{"key": role, "operator": "Exists"}], "volumes": [{"name": "tmp", "emptyDir": {}}]}});
        cluster.deploy(&with_pod(objects::deployment(namespace, NAME, 1), pod));
        let controller = Self {
            cluster,
            namespace,
            real: real_program("UPKEEL_TEST_UPGRADE_CONTROLLER", "has a stand-in for the controller"),
            process: Mutex::default(),
            cached_plans: Mutex::default(),
            backoff_limit: 0,
            hanging: Mutex::default(),
            failure: Mutex::default(),
            runs: Mutex::default(),
            shell: |node, _| Ok(format!("a script ran on {node}")),
        };
        match controller.start_real() {
            Some(_registering) => wait_until("the controller to register its CRD", || {
                cluster.api.request("GET", &controller.path("apis/upgrade.cattle.io", "plans"), None).is_ok()
            }),
            None => drop(cluster.api.create(&small_definition())),
        }
        controller
    }

    fn start_real(&self) -> Option<Process> {
        let mut command = std::process::Command::new(self.real.as_ref()?);
        command.args(["--name", NAME, "--namespace", self.namespace, "--kubeconfig"]);
        command.arg(self.cluster.controllers_kubeconfig()).env_clear();
        command.env("SYSTEM_UPGRADE_JOB_BACKOFF_LIMIT", self.backoff_limit.to_string());
        Some(self.cluster.beside(NAME, &mut command))
    }

    pub fn path(&self, group: &str, resource: &str) -> String {
        format!("/{group}/v1/namespaces/{}/{resource}", self.namespace)
    }

    pub fn plans(&self) -> Vec<Value> {
        self.cluster.api.list(&self.path("apis/upgrade.cattle.io", "plans"))
    }

    pub fn jobs(&self) -> Vec<Value> {
        self.cluster.api.list(&self.path("apis/batch", "jobs"))
    }

    pub fn act(&self) {
        let pods = self.cluster.api.list(&self.path("api", "pods"));
        let is_open = |pod: &&Value| {
            matches!(text(&pod["status"]["phase"]), "Pending" | "Running")
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        pods.iter().filter(is_open).for_each(|pod| self.run_container(pod));
        let mut process = self.process.lock().unwrap();
        if !pods.iter().any(|pod| pod["metadata"]["labels"]["app"] == NAME && is_ready(pod)) {
            *process = None;
        } else if self.real.is_none() {
            let (listed, mut cached) = (self.plans(), self.cached_plans.lock().unwrap());
            let is_listed = |plan: &Value| listed.iter().any(|it| it["metadata"]["name"] == plan["metadata"]["name"]);
            cached.retain(|(seen, plan)| seen.elapsed() < CACHE_LAG && !is_listed(plan));
            cached.extend(listed.into_iter().map(|plan| (Instant::now(), plan)));
            cached.iter().for_each(|(_, plan)| self.reconcile(plan));
        } else if process.is_none() {
            *process = self.start_real();
        }
    }

    fn reconcile(&self, plan: &Value) {
        let (api, spec, name) = (&self.cluster.api, &plan["spec"], text(&plan["metadata"]["name"]));
        // A channel that does not redirect names the version by the end of its own address.
        let version = spec["version"].as_str().or(text(&spec["channel"]).rsplit('/').next()).unwrap().replace('+', "-");
        let digest = Sha224::digest(format!("{version}{}", text(&spec["serviceAccountName"])));
        let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let label = format!("plan.upgrade.cattle.io/{name}");
        let is_due = |node: &Value| {
            let labels = &node["metadata"]["labels"];
            selects(&spec["nodeSelector"], labels) && labels[&label] != "disabled" && labels[&label] != hash
        };
        // The real order is by a hash. Workers first is the worst that it can be.
        let mut due = Vec::from_iter(api.nodes().into_iter().filter(is_due));
        let is_begun = |node: &Value| items(&plan["status"]["applying"]).contains(&node["metadata"]["name"]);
        // A node that has been begun is seen through, at any concurrency.
        due.retain(|node| spec["concurrency"].as_u64() > Some(0) || is_begun(node));
        let node = due.into_iter().max_by_key(is_begun);
        let applying: Vec<&Value> =
            node.iter().map(|node| &node["metadata"]["labels"]["kubernetes.io/hostname"]).collect();
        let complete = json!({"type": "Complete", "status": if node.is_some() { "False" } else { "True" }});
        let status =
            json!({"latestVersion": version, "latestHash": hash, "applying": applying, "conditions": [complete]});
        if status != plan["status"] {
            let path = format!("{}/{name}/status", self.path("apis/upgrade.cattle.io", "plans"));
            api.request("PATCH", &path, Some(&json!({"status": status})));
        }
        let Some(node) = node else { return };
        let node = text(&node["metadata"]["name"]);
        let job = self.job(plan, node, &version, &hash);
        let jobs = self.path("apis/batch", "jobs");
        let found = api.request("GET", &format!("{jobs}/{}", text(&job["metadata"]["name"])), None);
        if found.status == 404 {
            let made = api.request("POST", &jobs, Some(&job));
            assert!(made.is_ok(), "{}", made.body);
        } else if items(&found.body["status"]["conditions"]).iter().any(|it| it["type"] == "Complete") {
            let mut patch = json!({"metadata": {"labels": {label: hash}}});
            if spec["cordon"] == true || spec["drain"].is_object() {
                patch["spec"] = json!({"unschedulable": false});
            }
            api.patch(&format!("/api/v1/nodes/{node}"), &patch);
        }
    }

    fn job(&self, plan: &Value, node: &str, version: &str, hash: &str) -> Value {
        let (spec, name) = (&plan["spec"], text(&plan["metadata"]["name"]));
        let labels = merged(
            plan["metadata"]["labels"].clone(),
            json!({"upgrade.cattle.io/controller": NAME, "upgrade.cattle.io/node": node, "upgrade.cattle.io/plan": name,
                   "upgrade.cattle.io/version": version, format!("plan.upgrade.cattle.io/{name}"): hash}),
        );
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"});
        let image = format!("{}:{version}", text(&spec["upgrade"]["image"]));
        json!({
            "metadata": {"name": format!("apply-{name}-on-{node}-with-{}", &hash[..8]), "labels": labels},
            "spec": {"backoffLimit": self.backoff_limit, "template": {
                "metadata": {"labels": labels},
                "spec": {"restartPolicy": "Never", "hostNetwork": true, "serviceAccountName": spec["serviceAccountName"],
                         "nodeSelector": {"kubernetes.io/hostname": node},
                         "tolerations": ([&[cordon], items(&spec["tolerations"])].concat()),
                         "containers": [merged(spec["upgrade"].clone(), json!({"name": "upgrade", "image": image}))]}}},
        })
    }

    fn run_container(&self, pod: &Value) {
        let (node, container) = (text(&pod["spec"]["nodeName"]), &pod["spec"]["containers"][0]);
        if node.is_empty() || container["name"] != "upgrade" {
            return;
        }
        let (name, image) = (text(&pod["metadata"]["name"]), text(&container["image"]));
        assert_eq!(pod["spec"]["serviceAccountName"], "the-account");
        let is_hanging =
            self.hanging.lock().unwrap().is_some_and(|it| pod["metadata"]["labels"]["upgrade.cattle.io/plan"] == it);
        let status = if is_hanging {
            ("Running", json!({"running": {"startedAt": pod["metadata"]["creationTimestamp"]}}))
        } else if is_published(image) {
            let result = self.result_of(node, container);
            let (phase, code, log) = result.map_or_else(|log| ("Failed", 1, log), |log| ("Succeeded", 0, log));
            self.cluster.kubelets.set_log(&format!("{}/{name}", self.namespace), format!("{log}\n"));
            (phase, json!({"terminated": {"exitCode": code, "finishedAt": now()}}))
        } else {
            ("Pending", json!({"waiting": {"reason": "ErrImagePull", "message": format!("{image}: not found")}}))
        };
        let status = json!({"phase": status.0, "containerStatuses": [
            {"name": "upgrade", "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": status.1}]});
        self.cluster.api.request(
            "PATCH",
            &format!("{}/{name}/status", self.path("api", "pods")),
            Some(&json!({"status": status})),
        );
    }

    /// What the container prints, as an error if it exits 1.
    fn result_of(&self, node: &str, container: &Value) -> Result<String, String> {
        let (found, image) = (self.cluster.api.node(node), text(&container["image"]));
        let to = kubelet_version(image, container);
        let months = month_of(text(&found["status"]["nodeInfo"]["kubeletVersion"])).zip(month_of(&to));
        let refusal = months
            .filter(|(old, new)| old > new)
            .map(|(old, new)| format!("Error: Current build date {old} is more recent than {new}"));
        // As the kubelet expands it.
        let script = text(&container["args"][0]).replace("$$", "$");
        match text(&container["command"][0]) {
            "chroot" => return (self.shell)(node, &script),
            "sh" => return refusal.filter(|_| script.contains("buildDate")).map_or(Ok(String::new()), Err),
            _ => {}
        }
        self.runs.lock().unwrap().push((node.to_owned(), image.to_owned(), found["spec"]["unschedulable"] == true));
        if let Some(failure) = refusal.or(self.failure.lock().unwrap().map(String::from)) {
            return Err(failure);
        }
        self.cluster.kubelets.upgrade(node, &to);
        Ok("[INFO]  K3s binary has been replaced successfully".into())
    }
}

/// Some went to paying customers only, and no minor has had a patch 99.
fn is_published(image: &str) -> bool {
    !["v1.30.14-rke2r4", "v1.31.14-rke2r2", "v1.32.13-rke2r2", ".99-"].iter().any(|tag| image.contains(tag))
}

/// When these releases of k3s were built.
fn month_of(release: &str) -> Option<&'static str> {
    match release {
        "v1.33.4+k3s1" => Some("2025-08"),
        "v1.34.3+k3s1" => Some("2025-12"),
        "v1.33.7+k3s3" => Some("2026-02"),
        _ => None,
    }
}

/// What a node reports once the image has run on it.
fn kubelet_version(image: &str, container: &Value) -> String {
    match image.rsplit_once(':').unwrap() {
        ("rancher/k3s-upgrade", tag) => tag.replace("-k3s", "+k3s"),
        ("rancher/rke2-upgrade", tag) => tag.replace("-rke2", "+rke2"),
        ("rancher/k3os", tag) => {
            let needed =
                ["upgrade", "--rootfs", "--reboot", "--source=/k3os/system", "--destination=/host/k3os/system"];
            assert!(needed.iter().all(|arg| items(&container["args"]).contains(&json!(arg))), "{container}");
            tag.replace("v0.", "v1.").replace("-k3s", "+k3s").rsplit_once('r').unwrap().0.to_owned()
        }
        _ => panic!("there is no image {image}"),
    }
}
