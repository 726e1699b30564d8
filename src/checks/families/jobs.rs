//! The Jobs that install add-ons or upgrade a node.

use std::collections::BTreeMap;

use super::pods::log_line;
use super::upgrade_plans;
use crate::checks::Finding;
use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, MINUTE, kubectl, pod_ref};
use crate::checks::observation::Observation;
use crate::checks::{Edit, FailingPod, Fix, Id, Remedy, data};
use crate::model::PLAN_LABEL;
use crate::model::text::count;
use crate::model::{Failure, FailureKind, Key, ObjectRef, Pod, Text, Workload};

fn is_addon(job: &str) -> bool {
    job.starts_with("helm-install-") || (job.starts_with("rke-") && job.ends_with("-deploy-job"))
}

/// Whether the pod's crashes count as its Job's failures, and not as a crashloop.
pub fn judges(pod: &Pod) -> bool {
    let job = pod.metadata.controller().filter(|owner| owner.kind == "Job");
    job.is_some_and(|job| is_addon(&job.name) || pod.metadata.labels.has(PLAN_LABEL))
}

/// A Job, as far as it and its pods were read.
#[derive(Default)]
struct Attempts<'a> {
    job: Option<&'a Workload>,
    pods: Vec<&'a Pod>,
}

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let mut jobs: BTreeMap<Key, Attempts> = BTreeMap::new();
    for job in cx.jobs.iter().filter(|job| is_addon(&job.metadata.name) || job.metadata.labels.has(PLAN_LABEL)) {
        jobs.entry(job.metadata.key()).or_default().job = Some(job);
    }
    for pod in cx.pods.iter().filter(|pod| judges(pod)) {
        let Some(owner) = pod.metadata.controller() else { continue };
        let attempts = jobs.entry(Key::new(pod.metadata.namespace.clone(), owner.name.clone())).or_default();
        // A Job is made anew under the same name for each upgrade, and the last one's pods can linger.
        let replaced =
            |job: &Workload| !job.metadata.uid.is_empty() && !owner.uid.is_empty() && job.metadata.uid != owner.uid;
        if attempts.job.map_or(!cx.jobs.is_complete(), |job| !replaced(job)) {
            attempts.pods.push(pod);
        }
    }
    found.extend(jobs.into_iter().filter_map(|(key, attempts)| failing(cx, key, &attempts)));
}

impl Attempts<'_> {
    fn succeeded(&self) -> bool {
        self.job.is_some_and(|job| job.status.succeeded > 0 || job.status.conditions.is_true("Complete"))
            || self.pods.iter().any(|pod| pod.status.phase == "Succeeded")
    }

    fn failures(&self) -> u32 {
        let of_pods = self.pods.iter().map(|pod| pod.restarts().saturating_add((pod.status.phase == "Failed").into()));
        of_pods.fold(0, u32::saturating_add).max(self.job.map_or(0, |job| job.status.failed))
    }

    fn label(&self, key: &str) -> Option<&Text> {
        let metas = self.job.map(|job| &job.metadata).into_iter().chain(self.pods.iter().map(|pod| &pod.metadata));
        metas.filter_map(|meta| meta.labels.get(key)).next()
    }
}

fn failing(cx: &CheckContext, key: Key, attempts: &Attempts) -> Option<Observation> {
    let failures = attempts.failures();
    let gave_up = attempts.job.and_then(|job| job.status.conditions.of_type("Failed")).filter(|c| c.status == "True");
    let started = match attempts.job {
        Some(job) => job.status.start_time.or(job.metadata.creation_timestamp),
        None => attempts.pods.iter().filter_map(|pod| pod.metadata.creation_timestamp).min(),
    };
    // A chart often fails a few times in its first minutes, while the chart with its CRDs installs.
    let may_be_early = key.name.starts_with("helm-") && failures < 5 && !cx.lasted(started, 3 * MINUTE);
    if attempts.succeeded() || (gave_up.is_none() && (failures < 2 || may_be_early)) {
        return None;
    }
    let job = ObjectRef { kind: "Job".into(), namespace: key.namespace, name: key.name };
    let logged = attempts.pods.iter().filter_map(|pod| Some((*pod, log_line(cx, pod)?)));
    let (pod, line) = logged.max_by_key(|(pod, _)| pod.metadata.creation_timestamp).unzip();
    let mut seen = match attempts.label(PLAN_LABEL) {
        Some(plan) => upgrade_job(cx, &job, plan, attempts.label("upgrade.cattle.io/node")),
        None => addon_job(cx, &job, line.as_ref()),
    };
    let latest = pod.or_else(|| attempts.pods.iter().copied().max_by_key(|pod| pod.metadata.creation_timestamp));
    seen.failing_pod = latest.and_then(|pod| last_try(cx, pod, line.clone()));
    // Nothing tries again for RKE1 until the next `rke up`, which this finding would itself keep from starting.
    let clear = job.name.starts_with("rke-").then(|| {
        [
            Fix::advice("Once the cause is fixed, delete the Job. The next `rke up` makes it anew."),
            Fix::action(kubectl("delete", &job)),
        ]
    });
    let again =
        (job.name.starts_with("rke-") || (gave_up.is_some() && attempts.label(PLAN_LABEL).is_none())).then(|| {
            Remedy::new(cx, format!("Delete Job {job}, so that it is made anew"), &job, Edit::Delete)
                .caution("Its pods and their logs go with it. Fix the cause first, or the next one fails too.")
        });
    let seen = seen
        .remedies(again)
        .evidence(format!("{job}: {}, no success{}", count(failures as usize, "failure"), cx.for_how_long(started)))
        .evidences(gave_up.map(|condition| super::nodes::quote(cx, &job.name, condition)))
        .evidences(line.map(Finding::quote))
        .objects(attempts.pods.iter().map(|pod| pod_ref(pod)))
        .fix(Fix::inspect(kubectl("logs", &pod.map_or(job, pod_ref))));
    Some(clear.into_iter().flatten().fold(seen, Observation::fix))
}

/// The pod that stands for the Job among the failing pods. It may have ended, unlike the others there.
fn last_try(cx: &CheckContext, pod: &Pod, error_line: Option<Text>) -> Option<FailingPod> {
    let ended = || {
        let (status, exit) = (pod.container_statuses()).find_map(|status| {
            Some((status, status.state.terminated.as_deref().filter(|exit| exit.exit_code != 0)?))
        })?;
        Some(Failure {
            kind: FailureKind::Crashloop,
            container: status.name.clone(),
            reason: exit.reason.clone(),
            message: exit.message.clone(),
            restarts: status.restart_count,
            last_exit: Some(exit.clone()),
        })
    };
    let failure = pod.failure(cx.now.read()).filter(|failure| failure.kind == FailureKind::Crashloop).or_else(ended)?;
    Some(FailingPod { pod: pod.metadata.key(), node: pod.node().cloned(), failure, error_line, only_on: None })
}

fn addon_job(cx: &CheckContext, job: &ObjectRef, line: Option<&Text>) -> Observation {
    let is_system = job.namespace == "kube-system" || cx.settings.system_namespaces.contains(&job.namespace);
    let named_crds = (line.into_iter().flat_map(|line| line.split(['"', '\\', ' '])))
        .filter_map(|word| cx.crds.find("", word))
        .map(|crd| ObjectRef::new("CustomResourceDefinition", &crd.metadata));
    let advice = line.and_then(|line| data::signature(line)).map(|signature| signature.advice.as_str());
    Observation::new(
        Id::AddonJob,
        if is_system { Blocker } else { Warning },
        job.clone(),
        format!("Add-on Job {job} is failing"),
    )
    .objects(named_crds)
    .fix(Fix::advice(advice.unwrap_or("Fix what its log names, and the add-on is installed at its next try.")))
}

fn upgrade_job(cx: &CheckContext, job: &ObjectRef, plan: &Text, node: Option<&Text>) -> Observation {
    let cordoned = node.and_then(|name| cx.node(name)).filter(|node| node.is_cordoned());
    let title = match (node, cordoned) {
        (Some(node), Some(_)) => format!("Plan {plan} failed on {node} and left it cordoned"),
        (Some(node), None) => format!("Plan {plan} is failing on {node}"),
        _ => format!("A Job of Plan {plan} is failing"),
    };
    Observation::new(Id::UpgradeJob, Warning, job.clone(), title)
        .objects(node.map(ObjectRef::node))
        .on_node(node)
        .expected_during_upgrade(cx.upgrade_plans.find(&job.namespace, plan).is_some_and(upgrade_plans::is_ours))
        .explains_here(&[Id::NodeCordoned])
        .fix(Fix::advice("Fix what its log names. A Job that has given up is tried again only once it is deleted."))
        .fix(cordoned.map(|_| Fix::advice("Uncordon the node once it is sound.")).unwrap_or_default())
}
