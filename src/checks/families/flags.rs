//! Flags, feature gates and admission plugins with which the target's components will not start.

use crate::checks::Severity::*;
use crate::checks::context::{Context, pod_ref};
use crate::checks::fold::distinct;
use crate::checks::observation::Observation;
use crate::checks::{Id, data};
use crate::model::{Distribution, Pod, component_version, is_component};

const COMPONENTS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

pub fn check(cx: &Context, found: &mut Vec<Observation>) {
    if cx.target.is_none() || cx.is_managed() {
        return;
    }
    let Some(present) = cx.present_minor() else { return };
    for pod in cx.pods.in_namespace("kube-system").filter(|pod| !pod.is_finished()) {
        if let Some(component) = COMPONENTS.into_iter().find(|name| is_component(pod, name)) {
            let minor = component_version(pod, component)
                .filter(|version| version.major == 1)
                .map_or(present, |version| version.minor);
            found.extend(removed(cx, pod, component, minor));
        }
    }
}

fn refusals(cx: &Context, component: &str, (flag, value): (&str, &str)) -> Vec<data::Refusal> {
    // These installers write the whole command line anew for each version, so a flag there need not be the operator's.
    let is_installers = match cx.distribution {
        Distribution::Kubeadm => data::is_written_by_kubeadm(flag),
        Distribution::Unknown => false,
        _ => true,
    };
    let mut refused = data::refusals(component, flag, value);
    refused.retain(|refusal| !is_installers || refusal.what != flag);
    refused
}

fn removed(cx: &Context, pod: &Pod, component: &str, from: u32) -> Option<Observation> {
    let containers = &pod.spec.containers;
    let container = containers.iter().find(|container| container.name == component).or(containers.first())?;
    let mut refused = distinct(container.flags().flat_map(|flag| refusals(cx, component, flag)));
    refused.retain(|refusal| cx.crosses(from, refusal.minor));
    refused.sort();
    let data::Refusal { what: first, minor, .. } = refused.first()?;
    let (severity, place) = match cx.distribution {
        Distribution::Kubeadm => (Blocker, "the manifest and from the kubeadm-config ConfigMap"),
        Distribution::Unknown if !data::is_written_by_kubeadm(first) => (Blocker, "the component's configuration"),
        _ => (Warning, "your installer's configuration, if it is set there"),
    };
    let title = format!("{component} 1.{minor} will not start with {first}");
    Some(
        Observation::new(Id::RemovedFlag, severity, cx.workload_of(pod), &title)
            .evidences(refused.iter().map(|it| format!("{}: {} is {}", pod_ref(pod), it.what, it.why())))
            .objects([pod_ref(pod)])
            .with_a_run(true)
            .shared(title)
            .fix(format!("Remove it from {place}.")),
    )
}
