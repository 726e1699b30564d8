//! What a plan means for the findings: which it resolves, and what is wrong with the plan itself.

use std::collections::{BTreeSet, HashSet};

use super::node_versions::ClusterVersions;
use super::{Components, Plan, order_rule};
use crate::checks::{Diagnosis, Finding, Fix, Id, ResolvedWhen, Severity};
use crate::model::text::some_of;
use crate::model::{ApiRange, ObjectRef, Role, Skew, Snapshot, Text, UpgradeOwner, Version};

/// Sets `resolved_by_upgrade` on the findings that the plan puts right, and adds the plan's own findings.
pub fn review(snapshot: &Snapshot, plan: &Plan, diagnosis: &mut Diagnosis) {
    let walk = PlanReplay::along(snapshot, plan);
    let own = [walk.out_of_order(), walk.left_behind(), walk.hosted(plan)];
    for finding in &mut diagnosis.findings {
        finding.resolved_by_upgrade = walk.refused.is_none() && !walk.visited.is_empty() && walk.resolves(finding);
    }
    for finding in own.into_iter().flatten() {
        diagnosis.findings.retain(|earlier| earlier.id != finding.id);
        let place = diagnosis.findings.partition_point(|other| other.severity >= finding.severity);
        diagnosis.findings.insert(place, finding);
    }
}

/// The plan, followed step by step.
struct PlanReplay<'a> {
    snapshot: &'a Snapshot,
    start: ClusterVersions<'a>,
    end: ClusterVersions<'a>,
    end_api: Option<ApiRange>,
    visited: HashSet<&'a Text>,
    /// The first step that the rule of order would refuse, and why.
    refused: Option<(&'a Text, String)>,
}

impl<'a> PlanReplay<'a> {
    fn along(snapshot: &'a Snapshot, plan: &'a Plan) -> Self {
        let (start, etcd) = (ClusterVersions::of(snapshot), snapshot.etcd());
        let (mut end, mut visited, mut refused) = (start.clone(), HashSet::new(), None);
        for hop in &plan.hops {
            let Some(to) = &hop.to else { continue };
            end.raise_hosted(to);
            for node in &hop.nodes {
                let Some(at) = end.position(&node.name) else { continue };
                if refused.is_none() {
                    let ruling = order_rule::keeps_order(&end, &etcd, &end.nodes[at], Components::EVERYTHING, to);
                    refused = ruling.err().map(|why| (&node.name, why));
                }
                end.raise(at, to);
                visited.insert(&node.name);
            }
        }
        Self { snapshot, start, end_api: end.api(), end, visited, refused }
    }

    fn resolves(&self, finding: &Finding) -> bool {
        let Some(api) = &self.end_api else { return false };
        let named = |kind: &'static str| finding.objects.iter().filter(move |object| object.kind == kind);
        let every_kubelet = |holds: &dyn Fn(&Version) -> bool| {
            let at_the_end = |node: &ObjectRef| self.end.get(&node.name)?.kubelet.as_ref();
            named("Node").next().is_some() && named("Node").all(|node| at_the_end(node).is_some_and(holds))
        };
        match finding.id.resolved_when() {
            ResolvedWhen::KubeletsSupported => every_kubelet(&|at| !Skew::of(at, api).is_violation()),
            ResolvedWhen::KubeletsClearOfLimit => {
                every_kubelet(&|at| matches!(Skew::of(at, api), Skew::Level | Skew::Behind(_)))
            }
            ResolvedWhen::ApiServersCatchUp => every_kubelet(&|at| api.oldest.reaches(at)),
            ResolvedWhen::ApiServersLevel => api.oldest.minor == api.newest.minor,
            ResolvedWhen::KubeletsLevel => {
                self.end.nodes.iter().all(|node| node.kubelet.as_ref().is_some_and(|at| at.minor == api.oldest.minor))
            }
            ResolvedWhen::ComponentsLevel => {
                named("Pod").next().is_some() && named("Pod").all(|pod| self.levels_component(pod, api))
            }
            ResolvedWhen::Never => false,
        }
    }

    /// Whether the API servers catch up with a component's pod, or it is replaced along with them.
    fn levels_component(&self, pod: &ObjectRef, api: &ApiRange) -> bool {
        let Some(pod) = self.snapshot.pods.get(&pod.key()) else { return false };
        let version = pod.spec.containers.first().and_then(|container| Version::of_image(&container.image));
        match (version, self.start.api()) {
            (Some(version), Some(start)) if version.minor > start.oldest.minor => version.minor <= api.oldest.minor,
            _ if pod.is_static() => self.visited.contains(&pod.spec.node_name),
            // `kubeadm upgrade` replaces kube-proxy's DaemonSet. Elsewhere that is an add-on with a life of its own.
            _ => self.start.traits.is_kubeadm() && self.start.floor() < self.end.floor(),
        }
    }

    fn out_of_order(&self) -> Option<Finding> {
        let (node, why) = self.refused.as_ref()?;
        Some(Finding {
            evidence: vec![why.clone()],
            fix: Fix::advice(
                "Include every control-plane node that is not yet at the target, or stop after those that are included.",
            ),
            objects: vec![ObjectRef::node(node)],
            ..Finding::new(Id::PlanOutOfOrder, Severity::Blocker, "The nodes that are left out must go first")
        })
    }

    fn left_behind(&self) -> Option<Finding> {
        let (start, end) = (self.start.api()?, self.end_api.as_ref()?);
        let unsupported = |kubelet: &Version, api| matches!(Skew::of(kubelet, api), Skew::Unsupported(_));
        let behind: Vec<_> = (self.end.nodes.iter())
            .filter_map(|node| Some((node.node.name(), node.kubelet.as_ref()?)))
            .filter(|(_, kubelet)| unsupported(kubelet, end) && !unsupported(kubelet, &start))
            .collect();
        let versions: BTreeSet<_> = behind.iter().map(|(_, kubelet)| kubelet).collect();
        let title = format!("Nodes that are left out would be too far behind {}", end.newest);
        (!behind.is_empty()).then(|| Finding {
            evidence: vec![format!(
                "{} would stay at {}",
                some_of(behind.iter().map(|(name, _)| name), 5),
                some_of(versions, 3)
            )],
            fix: Fix::advice("Include them, remove them from the cluster, or ask for a nearer version."),
            objects: behind.iter().map(|(name, _)| ObjectRef::node(name)).collect(),
            ..Finding::new(Id::PlanLeavesBehind, Severity::Blocker, title)
        })
    }

    fn hosted(&self, plan: &Plan) -> Option<Finding> {
        let api = self.start.api().filter(|_| self.start.is_hosted() && UpgradeOwner::of(self.snapshot).is_none())?;
        let has_workers = |hop: &&super::Hop| hop.nodes.iter().any(|node| node.role == Role::Worker);
        let to = plan.hops.iter().filter(has_workers).filter_map(|hop| hop.to.as_ref());
        let to = { to }.find(|to| to.minor > api.oldest.minor)?;
        Some(Finding {
            evidence: vec![format!("no node has a control-plane role, and the API server runs {}", api.oldest)],
            fix: Fix::advice(format!(
                "Take the control plane to {to} where it is hosted. Until then no worker goes to that minor."
            )),
            ..Finding::new(Id::ControlPlaneElsewhere, Severity::Info, "The control plane runs outside these nodes")
        })
    }
}
