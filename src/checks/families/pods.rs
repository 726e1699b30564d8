//! Pods that crash, cannot pull or stay Pending. The system's stop an upgrade; an application's are worth knowing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{jobs, nodes};
use crate::checks::Finding;
use crate::checks::Severity::*;
use crate::checks::add_ons::{Program, Role};
use crate::checks::context::{CheckContext, MINUTE, is_in_progress, kubectl, on, pod_ref, quoted};
use crate::checks::error_line::lines_before;
use crate::checks::observation::{Observation, SymptomScope};
use crate::checks::{Edit, FailingPod, Fix, Id, Remedy, data, disruptors, error_line};
use crate::model::PLAN_LABEL;
use crate::model::text::count;
use crate::model::time::elapsed;
use crate::model::{Failure, FailureKind, LogTail, Node, ObjectRef, Pod, Text, Timestamp, Version};

/// What follows from one eviction happens within this time.
const AT_ONCE: Duration = Duration::from_secs(15);

type Failing<'a> = (&'a Pod, Failure);

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let autoscaled = std::cell::LazyCell::new(|| !disruptors::autoscalers(cx).is_empty());
    let mut by_workload: BTreeMap<ObjectRef, Vec<Failing>> = BTreeMap::new();
    for pod in cx.doubtful_pods() {
        let Some(failure) = pod.failure(cx.now.read()) else { continue };
        let excused = match failure.kind {
            FailureKind::Unschedulable => *autoscaled && !cx.lasted(pod.metadata.creation_timestamp, 10 * MINUTE),
            FailureKind::Crashloop => jobs::judges(pod),
            // An agent's upgrade pod waits in its init container for the servers.
            FailureKind::StuckPending => {
                is_upgrader(pod) && pod.container_statuses().any(|s| s.state.running.is_some())
            }
            // A Job's pod is never expected to serve.
            FailureKind::Unready => pod.is_controlled_by("Job"),
            FailureKind::ImagePull | FailureKind::CannotStart => false,
        };
        if !excused {
            by_workload.entry(family_of(cx, pod)).or_default().push((pod, failure));
        }
    }
    for (family, failing) in by_workload {
        let only_on = only_on(cx, &family, &failing);
        if failing.iter().any(|(pod, _)| cx.is_system(pod) || is_upgrader(pod)) {
            found.extend(
                failing.into_iter().map(|(pod, failure)| system_pod(cx, &family, pod, failure, only_on.as_ref())),
            );
        } else {
            found.extend(application(cx, family, &failing, only_on));
        }
    }
}

fn is_upgrader(pod: &Pod) -> bool {
    pod.metadata.labels.has("upgrade.cattle.io/controller") || pod.metadata.labels.has(PLAN_LABEL)
}

/// The workload, or for a static pod what it shares with its like on other nodes.
fn family_of(cx: &CheckContext, pod: &Pod) -> ObjectRef {
    match pod.static_name() {
        Some(stem) => ObjectRef { kind: Text::default(), namespace: pod.metadata.namespace.clone(), name: stem.into() },
        None => lasting_owner(cx, pod),
    }
}

/// A CronJob's Jobs come and go, so the CronJob stands for them.
fn lasting_owner(cx: &CheckContext, pod: &Pod) -> ObjectRef {
    let workload = cx.workload_of(pod);
    let job = cx.workload(&workload).filter(|_| workload.kind == "Job");
    match job.and_then(|job| job.metadata.controller()).filter(|owner| owner.kind == "CronJob") {
        Some(owner) => ObjectRef { kind: owner.kind.clone(), name: owner.name.clone(), ..workload },
        None => workload,
    }
}

/// The version on which the workload mostly fails, if it fails on no other and runs well on one, or did.
fn only_on(cx: &CheckContext, family: &ObjectRef, failing: &[Failing]) -> Option<Version> {
    let version_of = |pod: &Pod| cx.node_of(pod).and_then(Node::version);
    let suspect = version_of(failing.first()?.0)?;
    if failing.iter().any(|(pod, _)| version_of(pod).as_ref() != Some(&suspect)) {
        return None;
    }
    let siblings = if family.kind.is_empty() {
        let is_sibling = |pod: &&Pod| pod.is_static() && pod.metadata.name.starts_with(family.name.as_str());
        cx.pods.in_namespace(&family.namespace).filter(is_sibling).collect()
    } else {
        cx.pods_of(family)
    };
    let healthy = siblings.into_iter().filter(|pod| pod.is_serving() && pod.failure(cx.now.read()).is_none());
    let (there, elsewhere): (Vec<_>, Vec<_>) = healthy.filter_map(version_of).partition(|version| *version == suspect);
    let runs_elsewhere = !elsewhere.is_empty() || (there.is_empty() && broke_on_moving(cx, family, failing, &suspect));
    (runs_elsewhere && there.len() < failing.len()).then_some(suspect)
}

/// Whether a revision served until its pods were made anew on the newest version. Only a Deployment records that.
fn broke_on_moving(cx: &CheckContext, family: &ObjectRef, failing: &[Failing], suspect: &Version) -> bool {
    let Some(deployment) = cx.workload(family).filter(|_| family.kind == "Deployment") else { return false };
    let pods = || failing.iter().map(|(pod, _)| *pod);
    let Some(moved) = pods().filter_map(|pod| pod.metadata.creation_timestamp).min() else { return false };
    let is_before_the_move = |then: Option<Timestamp>| then.is_some_and(|then| elapsed(then, moved) > AT_ONCE);
    let conditions = &deployment.status.conditions;
    let was_rolled_out = conditions.of_type("Progressing").is_some_and(|it| it.reason == "NewReplicaSetAvailable");
    let was_down = conditions
        .of_type("Available")
        .is_some_and(|it| it.status != "True" && is_before_the_move(it.last_transition_time));
    let is_of_an_old_revision = |pod: &Pod| {
        let set = pod.metadata.controller().and_then(|set| cx.replica_sets.find(&family.namespace, &set.name));
        set.is_some_and(|set| is_before_the_move(set.metadata.creation_timestamp))
    };
    // One that has been Ready here either runs on this version, or flaps, which also made its Deployment look
    // available.
    let was_never_ready = |pod: &Pod| {
        let since = pod.status.conditions.of_type("Ready").and_then(|ready| ready.last_transition_time);
        !pod.is_ready()
            && pod.metadata.creation_timestamp.zip(since).is_some_and(|(made, since)| elapsed(made, since) <= AT_ONCE)
    };
    let is_allowed = |node: &Node| pods().take(1).all(|pod| pod.spec.selects(node));
    was_rolled_out
        && !was_down
        && pods().all(|pod| is_of_an_old_revision(pod) && was_never_ready(pod))
        && cx.nodes_at(|version| version < suspect).any(is_allowed)
        && !cx.nodes_at(|version| version > suspect).any(is_allowed)
}

pub fn log_line(cx: &CheckContext, pod: &Pod) -> Option<Text> {
    match cx.logs.get(&pod.metadata.key())? {
        LogTail::Lines(lines) => error_line(lines).cloned(),
        LogTail::Unavailable(_) => None,
    }
}

fn why(cx: &CheckContext, pod: &Pod, failure: &Failure) -> Option<Text> {
    let some = |text: &Text| Some(text.clone()).filter(|text| !text.is_empty());
    let events =
        || cx.events_of(&pod_ref(pod)).iter().filter(|event| event.r#type != "Normal").map(|event| &event.message);
    let event =
        || events().find(|message| !message.starts_with("Back-off") && !message.starts_with("Error: Image")).cloned();
    let last_words = || some(&failure.last_exit.as_ref()?.message);
    match failure.kind {
        FailureKind::Crashloop => log_line(cx, pod).or_else(last_words).or_else(event),
        FailureKind::ImagePull => {
            let explained =
                std::iter::once(&failure.message).chain(events()).find(|text| data::pull_cause(text).is_some());
            explained.cloned().or_else(event).or_else(|| some(&failure.message))
        }
        FailureKind::CannotStart | FailureKind::Unschedulable => some(&failure.message).or_else(event),
        FailureKind::StuckPending => event().or_else(|| some(&failure.message)),
        FailureKind::Unready => event().or_else(|| log_line(cx, pod)),
    }
}

/// The line that tells why, with what led up to it unless its cause is known, and what else there is to say.
fn quotes(cx: &CheckContext, pod: &Pod, failure: &Failure, line: Option<&Text>) -> Vec<String> {
    let mut quotes = Vec::from_iter(line.map(Finding::quote));
    if let (Some(line), Some(LogTail::Lines(lines))) =
        (line.filter(|line| data::signature(line).is_none()), cx.logs.get(&pod.metadata.key()))
    {
        quotes.extend(lines_before(lines, line).into_iter().map(|earlier| format!("Before that: {earlier}")));
    }
    let is_out_of_memory = failure.last_exit.as_ref().is_some_and(|exit| exit.reason == "OOMKilled");
    let on_v2 = cx.node_of(pod).filter(|node| is_out_of_memory && !super::runtimes::defaults_to_cgroup_v1(node));
    if let Some(system) = on_v2.map(|node| &node.status.node_info.os_image).filter(|system| !system.is_empty()) {
        let risk = "An old Java, .NET or Node.js does not see its memory limit there, and takes too much";
        quotes.push(format!("{system} probably uses cgroup v2. {risk}"));
    }
    quotes
}

/// What else the nodes of that version have that the others do not.
fn differences(cx: &CheckContext, pod: &Pod, version: &Version) -> Option<String> {
    let other = cx.nodes_at(|other| other != version).find(|node| pod.spec.selects(node))?;
    let parts = |node: &Node| {
        let info = &node.status.node_info;
        [info.os_image.clone(), info.container_runtime_version.clone(), info.kernel_version.clone()]
    };
    let pairs = parts(cx.node_of(pod)?).into_iter().zip(parts(other)).filter(|(here, there)| here != there);
    let pairs = Vec::from_iter(pairs.map(|(here, there)| format!("{here} for {there}")));
    (!pairs.is_empty()).then(|| format!("Beside {}, its node also has {}", other.name(), pairs.join(", ")))
}

/// As in `kube-system/dns-1 on worker-2: CrashLoopBackOff, 8 restarts, exit 1 (Error) 2m ago`.
fn state(cx: &CheckContext, pod: &Pod, failure: &Failure) -> String {
    let mut state = format!("{}{}: {}", pod_ref(pod), on(pod.node()), failure.reason);
    if pod.status.init_container_statuses.iter().any(|status| status.name == failure.container) {
        state += &format!(" in init container {}", failure.container);
    }
    if failure.restarts > 0 {
        state += &format!(", {}", count(failure.restarts as usize, "restart"));
    }
    if let Some(exit) = &failure.last_exit {
        state += &format!(", exit {}", exit.exit_code);
        if !matches!(exit.reason.as_str(), "" | "Error") {
            state += &format!(" ({})", exit.reason);
        }
        if let Some(finished) = exit.finished_at {
            state += &format!(", {} ago", cx.ago(finished));
        }
    }
    state
}

fn image<'a>(pod: &'a Pod, container: &Text) -> Option<&'a Text> {
    pod.spec.all_containers().find(|candidate| candidate.name == *container).map(|container| &container.image)
}

fn look_command(pod: &Pod, failure: &Failure) -> Fix {
    Fix::inspect(match failure.kind {
        FailureKind::Crashloop => {
            format!("{} -c {} --previous", kubectl("logs", &pod_ref(pod)), quoted(&failure.container))
        }
        _ => kubectl("describe", &pod_ref(pod)),
    })
}

pub fn rolling_back(cx: &CheckContext, workload: &ObjectRef) -> Remedy {
    Remedy::new(cx, format!("Roll {workload} back to its previous revision"), workload, Edit::RollBack)
        .caution("Its pods are replaced on every node. This helps only if its last change is the cause.")
}

/// For a pod that fails by itself, on a node that is up.
fn remedies(cx: &CheckContext, workload: &ObjectRef, pod: &Pod) -> Vec<Remedy> {
    let revision = match workload.kind.as_str() {
        "DaemonSet" => "deprecated.daemonset.template.generation",
        "Deployment" => "deployment.kubernetes.io/revision",
        _ => return Vec::new(),
    };
    let has_history =
        cx.workload(workload).and_then(|it| it.metadata.annotations.get(revision)).is_some_and(|it| *it != "1");
    let restart = Remedy::replace_pod(cx, format!("Restart the failing pods of {workload}"), pod);
    let restart = restart
        .clone()
        .caution(format!("This ends a back-off, and cures nothing. Its log is lost. {}", restart.caution));
    [restart].into_iter().chain(has_history.then(|| rolling_back(cx, workload))).collect()
}

fn system_pod(
    cx: &CheckContext,
    family: &ObjectRef,
    pod: &Pod,
    failure: Failure,
    only_on: Option<&Version>,
) -> Observation {
    let line = why(cx, pod, &failure);
    let pull = line.as_ref().filter(|_| failure.kind == FailureKind::ImagePull).and_then(|line| data::pull_cause(line));
    let (id, what, advice) = match failure.kind {
        FailureKind::Crashloop => (Id::SystemPodFailing, "is crashlooping", "Find the cause in its log."),
        FailureKind::CannotStart => (Id::SystemPodFailing, "cannot start", "Give it what it lacks."),
        FailureKind::StuckPending => (Id::SystemPodFailing, "is stuck Pending", "Its events say what it waits for."),
        FailureKind::Unready => (Id::SystemPodFailing, "stays unready", "Find out why its readiness probe fails."),
        FailureKind::ImagePull => {
            (Id::SystemImagePull, "cannot pull its image", "Check the image's name and the registry.")
        }
        FailureKind::Unschedulable => {
            (Id::SystemPodUnschedulable, "cannot be scheduled", scheduling_advice(&failure.message))
        }
    };
    let known = pull.map(|pull| &pull.advice).or_else(|| Some(&data::signature(line.as_ref()?)?.advice));
    let node = cx.node_of(pod);
    // Only a pod's own doing is a blocker: on a node that is down or gone, its state says nothing of it.
    let is_active = matches!(failure.kind, FailureKind::Crashloop | FailureKind::ImagePull | FailureKind::CannotStart);
    let node_is_down = node.is_some_and(|node| nodes::is_silent(node) || (!node.is_ready() && !is_active));
    let node_is_gone = pod.node().is_some_and(|name| cx.lacks_node(name));
    let by_our_cordon =
        failure.kind == FailureKind::Unschedulable && cx.mid_run() && failure.message.contains("unschedulable");
    let restarting = !is_active && node.is_some_and(is_in_progress);
    let severity = if node_is_down || node_is_gone || by_our_cordon || restarting { Warning } else { Blocker };

    let per_node = pod.is_daemon() || pod.is_static();
    let subject = if pod.is_static() { pod_ref(pod) } else { family.clone() };
    let places = if per_node { "on {n} nodes" } else { "in {n} pods" };
    let mut seen =
        Observation::new(id, severity, subject.clone(), format!("{} {what}{}", pod_ref(pod), on(pod.node())))
            .evidence(state(cx, pod, &failure))
            .evidences(
                pull.map(|pull| {
                    format!("{}: {}", image(pod, &failure.container).cloned().unwrap_or_default(), pull.cause)
                }),
            )
            .evidences(quotes(cx, pod, &failure, line.as_ref()))
            .evidences(match cx.logs.get(&pod.metadata.key()) {
                Some(LogTail::Unavailable(why)) if line.is_none() => Some(format!("Its log could not be read: {why}")),
                _ => None,
            })
            .evidences(only_on.map(|version| format!("It fails only on {version} nodes")))
            .evidences(only_on.and_then(|version| differences(cx, pod, version)))
            .fix(Fix::advice(known.map_or(advice, String::as_str)))
            .fix(look_command(pod, &failure))
            .remedies(remedies(cx, family, pod).into_iter().filter(|_| is_active && !node_is_down && !node_is_gone))
            .objects([pod_ref(pod)])
            .on_node(pod.node())
            .per_node(per_node)
            // On a node that is down, the node is the fault, and its pods only join it as time passes.
            .expected_during_upgrade(
                by_our_cordon
                    || node_is_gone
                    || node_is_down
                    || node.is_some_and(|node| disruptors::taken_by(node).is_some()),
            )
            .shared(format!("{family} {what} {places}"))
            .explains(&[Id::PdbSpent], &SymptomScope::Naming(pod_ref(pod)))
            .explains(&[Id::WebhookDown, Id::ConversionDown, Id::AggregatedApi], &SymptomScope::Naming(subject));
    if per_node && pod.spec.host_network && Program::of_pod(family.clone(), pod).has_role(Role::Network) {
        seen = seen.explains_here(&[Id::PodNetwork, Id::StartupTaint]);
        if is_active {
            seen = seen.explains_here(super::POD_FAILURES).root_cause();
        }
    }
    if pod.is_static() && family.name.starts_with("etcd") {
        seen = seen.explains_here(&[Id::EtcdMember]);
    }
    let (key, node) = (pod.metadata.key(), pod.node().cloned());
    seen.failing_pod = Some(FailingPod { pod: key, node, failure, error_line: line, only_on: only_on.cloned() });
    seen
}

/// The scheduler lists a reason for every node. The first here that it names is the one that is likely to help.
fn scheduling_advice(message: &str) -> &'static str {
    [
        ("were unschedulable", "A node that could take it is cordoned. Uncordon that, or let it run elsewhere."),
        ("Insufficient", "No node has room for its requests. Free some, or add a node."),
        ("Too many pods", "The nodes that could take it are at their limit of pods."),
        ("free ports", "Its host port is taken on every node that could take it."),
        ("olume", "Its volume is unbound, or allowed on no node that could take it."),
        ("anti-affinity", "It has more replicas than its anti-affinity finds nodes for."),
        ("affinity/selector", "No node has the labels that it asks for."),
        ("taint", "It does not tolerate the taints of the nodes that could take it."),
    ]
    .into_iter()
    .find(|(reason, _)| message.contains(reason))
    .map_or("The scheduler's reasons are in its events.", |(_, advice)| advice)
}

fn application(
    cx: &CheckContext,
    workload: ObjectRef,
    failing: &[Failing],
    only_on: Option<Version>,
) -> Option<Observation> {
    let (pod, failure) =
        failing.iter().find(|(pod, _)| cx.logs.contains_key(&pod.metadata.key())).or(failing.first())?;
    let line = why(cx, pod, failure);
    let signature = line.as_ref().and_then(|line| data::signature(line));
    // One pod of many can fail anywhere, so it takes a DaemonSet or two pods to blame the version.
    let only_on = only_on.filter(|_| failure.kind == FailureKind::Crashloop && (pod.is_daemon() || failing.len() > 1));
    let difference = only_on.as_ref().and_then(|version| differences(cx, pod, version));
    let (id, severity, title) = match only_on {
        _ if signature.is_some_and(|signature| signature.removed_api) => {
            (Id::ClientIncompatible, Warning, format!("{workload} fails against this API server"))
        }
        Some(version) => (Id::OneVersion, Warning, format!("{workload} fails only on {version} nodes")),
        None => (Id::WorkloadFailing, Info, format!("{workload} has {}", count(failing.len(), "failing pod"))),
    };
    let advice = match id {
        Id::OneVersion => {
            "Find out what changed for it, such as the runtime or the cgroup version, before more nodes move."
        }
        _ => "It does not stop an upgrade.",
    };
    let is_up = |pod: &Pod| pod.is_daemon() && cx.node_of(pod).is_some_and(|node| node.is_ready());
    let crashing = failing.iter().filter(|(pod, failure)| is_up(pod) && failure.kind != FailureKind::Unschedulable);
    let offered = Vec::from_iter(crashing.flat_map(|(pod, _)| remedies(cx, &workload, pod)));
    let seen = Observation::new(id.clone(), severity, workload, title)
        .remedies(offered)
        .evidence(state(cx, pod, failure))
        .evidences(quotes(cx, pod, failure, line.as_ref()))
        .evidences(difference)
        .fix(Fix::advice(signature.map_or(advice, |signature| &signature.advice)))
        .fix(look_command(pod, failure))
        .objects(failing.iter().map(|(pod, _)| pod_ref(pod)))
        .on_node(pod.node().filter(|node| failing.iter().all(|(other, _)| other.node() == Some(node))));
    Some(if id == Id::WorkloadFailing { seen.together() } else { seen })
}
