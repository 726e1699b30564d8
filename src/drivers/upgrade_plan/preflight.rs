//! What would keep the controller from upgrading a node.

use super::Settings;
use super::manifest::{Controller, HOSTNAME, Preset};
use crate::checks::Finding;
use crate::drivers::blocker;
use crate::drivers::script::quote;
use crate::drivers::steps::nodes_of;
use crate::model::{Node, ObjectRef, ReadState, Snapshot, image, k3os};
use crate::plan::Hop;

const LONGEST_LABEL: usize = 63;

pub fn findings(snapshot: &Snapshot, hop: &Hop, preset: Preset, settings: &Settings) -> Vec<Finding> {
    let nodes = || nodes_of(snapshot, hop);
    let about_nodes = |title: &str, fault: fn(&Node) -> Option<String>, fix: &str| {
        let faults = nodes().filter_map(|node| Some((ObjectRef::node(node.name()), fault(node)?)));
        let (objects, evidence): (Vec<_>, Vec<_>) = faults.unzip();
        (!objects.is_empty()).then(|| Finding { objects, ..blocker("plan-cannot-reach-node", title, evidence, fix) })
    };
    [
        controller(snapshot, settings),
        release(hop, preset, settings),
        about_nodes(
            "The controller cannot run a Job on some nodes",
            unreachable,
            "Upgrade them over SSH with --driver k3s or --driver rke2, or leave them out with --skip.",
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn unreachable(node: &Node) -> Option<String> {
    let (name, labels) = (node.name(), &node.metadata.labels);
    let fault = if name.len() > LONGEST_LABEL {
        "its name is too long for the label that the controller puts on the Job".into()
    } else if !labels.is(HOSTNAME, name) {
        let label = labels.get(HOSTNAME).map_or("missing", |value| value.as_str());
        format!("its {HOSTNAME} label is {label}, and the controller deletes a Job unless that is the node's name")
    } else if labels.is("k3os.io/mode", "live") {
        "it runs k3OS from a live image, which an upgrade does not outlast".into()
    } else if labels.is("kubernetes.io/os", "windows") {
        "it runs Windows".into()
    } else if !node.is_ready() && node.status.conditions.of_type("Ready").is_none_or(|it| it.status == "Unknown") {
        "its kubelet is silent, so no pod will start there".into()
    } else {
        return None;
    };
    Some(format!("{name}: {fault}"))
}

fn controller(snapshot: &Snapshot, settings: &Settings) -> Option<Finding> {
    let missing = |evidence: String| {
        let fix = "Install system-upgrade-controller and its CRD, from the manifests of a release at \
                   github.com/rancher/system-upgrade-controller, or use --driver k3s or --driver rke2.";
        Some(blocker("plan-controller", "No system-upgrade-controller is ready to act on a Plan", [evidence], fix))
    };
    if snapshot.upgrade_plans.status.state == ReadState::NotServed {
        return missing("the API server does not serve plans.upgrade.cattle.io".into());
    }
    let Some(controller) = Controller::find(snapshot, settings) else {
        let place = settings.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        return missing(format!("no Deployment or pod{place} has the label upgrade.cattle.io/controller"));
    };
    let namespace = &controller.namespace;
    missing(format!("the controller in {namespace} has no ready pod"))
        .filter(|_| !controller.pods(snapshot).any(|pod| pod.is_serving()))
        .map(|finding| Finding { fix: format!("kubectl -n {} describe deployments,pods", quote(namespace)), ..finding })
}

fn release(hop: &Hop, preset: Preset, settings: &Settings) -> Option<Finding> {
    let (to, image) = (hop.to.as_ref()?, preset.image(settings));
    let unavailable =
        |title: String, evidence: String, fix: String| blocker("target-unavailable", title, [evidence], fix);
    if image::is_pinned(image) {
        let evidence = format!("the controller would run {image} whatever the version");
        let fix = "Give `image` under [drivers.plan] with no tag or digest.".into();
        return Some(unavailable("The upgrade image is pinned".into(), evidence, fix));
    }
    (preset == Preset::K3os && settings.image.is_none() && k3os::tag(to).is_none()).then(|| {
        let fix = match k3os::latest(to.minor) {
            Some(latest) => format!("Use --to {latest}, the last of that minor that k3OS shipped."),
            None => "k3OS ended with k3s v1.22.2+k3s2. For a fork, set `image` under [drivers.plan].".into(),
        };
        let evidence = format!("{image} has no tag {}", preset.version(to));
        unavailable(format!("No k3OS release has k3s {to}"), evidence, fix)
    })
}
