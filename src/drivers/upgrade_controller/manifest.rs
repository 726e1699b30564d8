//! The Plan that upgrades one node, and where it has to go.

use serde_json::{Value, json};

use super::PlanSettings;
use crate::cluster::ApiPath;
use crate::drivers::script::Script;
use crate::drivers::short_digest;
use crate::model::PLAN_LABEL;
use crate::model::{Distribution, Kind, Labels, Pod, PodSpec, Snapshot, Text, Version, k3os};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
const CONTROLLER_LABEL: &str = "upgrade.cattle.io/controller";
/// On our Plans, with the node's name as its value.
pub const NODE_LABEL: &str = "upkeel.io/node";

/// The node label by which the controller records a Plan as applied, and by which a Plan is disabled.
pub fn node_label(plan: &str) -> String {
    format!("plan.upgrade.cattle.io/{plan}")
}

/// The name is the task's claim. It is short because the controller puts it into labels and the Job's name.
pub fn plan_name(task: &str) -> String {
    format!("upkeel-{}", short_digest(task))
}

pub fn is_our_name(plan: &str) -> bool {
    plan.strip_prefix("upkeel-").is_some_and(|rest| rest.len() == 12 && rest.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// The controller gives its own label to the pods of its Jobs too.
fn is_controller(labels: &Labels) -> bool {
    labels.has(CONTROLLER_LABEL) && !labels.has(PLAN_LABEL)
}

/// A system-upgrade-controller. It acts only on Plans in its own namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Controller {
    pub namespace: Text,
    pub service_account: Text,
}

impl Controller {
    /// Rancher's own comes last: Rancher may remove it.
    pub fn find(snapshot: &Snapshot, settings: &PlanSettings) -> Option<Self> {
        let templates = (snapshot.deployments.iter())
            .map(|it| (&it.metadata.namespace, &it.spec.template.metadata.labels, &it.spec.template.spec));
        let pods = snapshot.pods.iter().map(|pod| (&pod.metadata.namespace, &pod.metadata.labels, &*pod.spec));
        let is_wanted = |namespace: &Text| settings.namespace.as_ref().is_none_or(|wanted| wanted == namespace);
        let (namespace, _, spec): (_, _, &PodSpec) = (templates.chain(pods))
            .filter(|(namespace, labels, _)| is_controller(labels) && is_wanted(namespace))
            .min_by_key(|(namespace, ..)| **namespace == "cattle-system")?;
        Some(Self { namespace: namespace.clone(), service_account: spec.service_account_name.clone() })
    }

    pub fn pods<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Pod> + use<'a> {
        snapshot.pods.in_namespace(&self.namespace).filter(|pod| is_controller(&pod.metadata.labels))
    }

    pub fn plans_path(&self) -> ApiPath {
        ApiPath::collection(Kind::Plan, &self.namespace)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    K3s,
    Rke2,
    K3os,
}

impl Preset {
    pub fn of(distribution: Distribution) -> Option<Self> {
        match distribution {
            Distribution::K3s => Some(Self::K3s),
            Distribution::Rke2 => Some(Self::Rke2),
            Distribution::K3os => Some(Self::K3os),
            _ => None,
        }
    }

    /// It has no tag: the controller adds the version.
    pub fn image(self, settings: &PlanSettings) -> &str {
        settings.image.as_deref().unwrap_or(match self {
            Self::K3s => "rancher/k3s-upgrade",
            Self::Rke2 => "rancher/rke2-upgrade",
            Self::K3os => "rancher/k3os",
        })
    }

    pub fn version(self, to: &Version) -> String {
        match (self, k3os::tag(to)) {
            (Self::K3os, Some(tag)) => tag.into(),
            // Forks have gone on with k3OS's naming.
            (Self::K3os, None) => format!("v0.{}.{}-k3s{}r0", to.minor, to.patch, to.revision().unwrap_or(1)),
            _ => to.to_string(),
        }
    }
}

const K3OS_ARGS: [&str; 9] = [
    "upgrade",
    "--kernel",
    "--rootfs",
    "--remount",
    "--sync",
    "--reboot",
    "--lock-file=/host/run/k3os/upgrade.lock",
    "--source=/k3os/system",
    "--destination=/host/k3os/system",
];

/// It has neither `cordon` nor `drain`: with either, the controller would uncordon the node with no health check.
pub fn spec(preset: Preset, settings: &PlanSettings, controller: &Controller, node: &str, to: &Version) -> Value {
    let image = preset.image(settings);
    let upgrade = match preset {
        Preset::K3os => json!({"image": image, "command": ["k3os", "--debug"], "args": K3OS_ARGS}),
        Preset::K3s | Preset::Rke2 => json!({"image": image}),
    };
    let mut spec = json!({
        "concurrency": 1,
        "version": preset.version(to),
        "serviceAccountName": controller.service_account,
        "nodeSelector": {"matchLabels": {HOSTNAME: node}},
        "tolerations": [{"operator": "Exists"}],
        "upgrade": upgrade,
    });
    if !settings.image_pull_secrets.is_empty() {
        spec["imagePullSecrets"] = settings.image_pull_secrets.iter().map(|name| json!({"name": name})).collect();
    }
    spec
}

/// Where a script that takes the place of the image's own runs.
#[derive(Clone, Copy)]
pub enum Root {
    Image,
    Node,
}

/// Makes a spec run `script`, and upgrade nothing.
pub fn with_script(mut spec: Value, root: Root, script: &Script) -> Value {
    spec["upgrade"]["command"] = match root {
        Root::Image => json!(["sh", "-c"]),
        Root::Node => json!(["chroot", "/host", "sh", "-c"]),
    };
    // The kubelet expands `$(NAME)` in arguments, and makes `$$` one sign.
    spec["upgrade"]["args"] = json!([script.text().replace('$', "$$")]);
    spec
}

/// A script in [`Root::Image`] only reads the node.
pub fn is_preparation(spec: &Value) -> bool {
    spec["upgrade"]["command"][0] == "sh"
}

pub fn plan(name: &str, node: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "upgrade.cattle.io/v1",
        "kind": "Plan",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "upkeel", NODE_LABEL: node}},
        "spec": spec,
    })
}
