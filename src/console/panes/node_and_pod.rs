//! The details of a node and of a pod, each with its findings and events.

use std::cmp::Reverse;

use super::finding;
use super::subject::{Subject, SubjectLink};
use super::wording::{self, DANGER, UNKNOWN, WARNING, signed};
use crate::console::facts::Facts;
use crate::console::fleet::pressures;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page, flow, shorten};
use crate::model::text::{count, some_of};
use crate::model::{ContainerStatus, Key, Kind, LogTail, Node, ObjectRef, Pod, Skew, Text};

const EVENTS_SHOWN: usize = 12;

pub fn cordon(node: &Node) -> Option<Line> {
    node.is_cordoned().then(|| signed(WARNING, "cordoned"))
}

pub fn failing_on(facts: &Facts, node: &Text) -> Option<Key> {
    let failing = facts.view.diagnosis.failing_pods.iter().find(|failing| failing.node.as_ref() == Some(node));
    failing.map(|failing| failing.pod.clone())
}

pub fn node(facts: &Facts, name: &Text, page: &mut Page<SubjectLink>) {
    let snapshot = &facts.view.snapshot;
    let Some(node) = snapshot.node(name) else { return page.item(WARNING, "This node is no longer in the cluster.") };
    let info = &node.status.node_info;
    let skew = node
        .version()
        .zip(facts.derived.fleet.api.as_ref())
        .map(|(version, api)| wording::skew(Skew::shown(node.role(), &version, api)));
    let kind = Line::of(Tone::Plain, format!("{}  {}", node.role(), info.kubelet_version));
    page.extend(flow(
        [Some(wording::readiness(node)), cordon(node), Some(kind), skew].into_iter().flatten(),
        page.width,
    ));
    for condition in &node.status.conditions {
        let is_down = condition.r#type == "Ready" && !node.is_ready();
        if is_down || pressures(node).any(|pressure| *pressure == condition.r#type) {
            let since = condition.last_transition_time.map(|then| format!(" {}", wording::ago(then, facts.now)));
            let text = format!(
                "{} turned {}{}: {}",
                condition.r#type,
                condition.status,
                since.unwrap_or_default(),
                condition.message
            );
            page.item(if is_down { DANGER } else { WARNING }, text);
        }
    }
    let list = |items: &[&Text]| some_of(items.iter().filter(|item| !item.is_empty()), usize::MAX);
    let addresses = node.status.addresses.iter().map(|entry| &entry.address).filter(|address| *address != name);
    page.labelled("Address", Tone::Plain, list(&Vec::from_iter(addresses)));
    page.labelled("Zone", Tone::Plain, node.zone().map_or("", Text::as_str));
    page.labelled("System", Tone::Plain, list(&[&info.os_image, &info.kernel_version, &info.architecture]));
    page.labelled("Runtime", Tone::Plain, &info.container_runtime_version);
    let taints = node.spec.taints.iter().map(|taint| match taint.value.is_empty() {
        true => format!("{}:{}", taint.key, taint.effect),
        false => format!("{}={}:{}", taint.key, taint.value, taint.effect),
    });
    page.labelled("Taints", Tone::Plain, some_of(taints, usize::MAX));

    let object = ObjectRef::node(name);
    findings_about(facts, &object, page);
    let mut pods: Vec<&Pod> = snapshot.pods_on(name).collect();
    pods.sort_by_key(|pod| (pod.is_finished(), pod.failure(facts.now).is_none(), pod.is_serving()));
    page.heading(format!("Pods {}", pods.len()));
    if let Some(why) = wording::unread(snapshot, Kind::Pod) {
        page.item(UNKNOWN, why);
    }
    let longest = pods.iter().map(|pod| pod.metadata.namespace.len() + pod.metadata.name.len() + 1).max().unwrap_or(0);
    let name_width = longest.min(page.width.saturating_sub(24));
    for pod in pods {
        let key = pod.metadata.key();
        let line =
            Line::of(Tone::Plain, shorten(&key.to_string(), name_width)).pad(name_width + 2).join(state(facts, pod));
        page.linked(Subject::Pod(key).into(), |page| page.line(line));
    }
    events_about(facts, &object, page);
    page.heading("Labels");
    node.metadata.labels.iter().for_each(|(key, value)| page.text(Tone::Muted, format!("{key}={value}")));
}

fn state(facts: &Facts, pod: &Pod) -> Line {
    let line = match pod.failure(facts.now) {
        Some(failure) => signed(DANGER, failure.reason),
        None if pod.is_terminating() => signed(WARNING, "Terminating"),
        None if pod.is_finished() => Line::of(Tone::Muted, &pod.status.phase),
        None if pod.is_ready() => Line::of(Tone::Good, "Ready"),
        None => signed(WARNING, format!("{}, not ready", pod.status.phase)),
    };
    if pod.restarts() == 0 { line } else { line.muted(format!(" ×{}", pod.restarts())) }
}

pub fn pod(facts: &Facts, key: &Key, page: &mut Page<SubjectLink>) {
    let snapshot = &facts.view.snapshot;
    let Some(pod) = snapshot.pods.get(key) else { return page.item(WARNING, "This pod is no longer in the cluster.") };
    page.line(state(facts, pod));
    page.labelled("Why", Tone::Plain, pod.failure(facts.now).map(|failure| failure.message).unwrap_or_default());
    if let Some(node) = pod.node() {
        page.linked(Subject::Node(node.clone()).into(), |page| page.labelled("Node", Tone::Plain, node));
    }
    let owner = snapshot.workload_of(pod);
    if owner.kind != "Pod" {
        page.labelled("Owner", Tone::Plain, format!("{} {}", owner.kind, owner.name));
    }
    page.labelled(
        "Created",
        Tone::Plain,
        pod.metadata.creation_timestamp.map(|then| wording::ago(then, facts.now)).unwrap_or_default(),
    );
    for container in pod.spec.init_containers.iter().chain(&pod.spec.containers) {
        page.heading(format!("Container {}", container.name));
        page.labelled("Image", Tone::Plain, &container.image);
        if let Some(status) = pod.container_statuses().find(|status| status.name == container.name) {
            container_status(facts, status, page);
        }
    }
    let object = ObjectRef::new("Pod", &pod.metadata);
    findings_about(facts, &object, page);
    if let Some(LogTail::Lines(lines)) =
        snapshot.logs.get(key).filter(|tail| **tail != LogTail::Lines(Default::default()))
    {
        page.heading("The end of its log");
        lines.iter().skip(lines.len().saturating_sub(8)).for_each(|line| page.text(Tone::Plain, line));
    }
    events_about(facts, &object, page);
}

fn container_status(facts: &Facts, status: &ContainerStatus, page: &mut Page<SubjectLink>) {
    let state = match &status.state {
        state if state.running.is_some() => if status.ready { "running" } else { "running, not ready" }.into(),
        state => state.waiting.as_ref().map_or("ended".into(), |waiting| format!("waiting: {}", waiting.reason)),
    };
    page.labelled("State", Tone::Plain, format!("{state}, {}", count(status.restart_count as usize, "restart")));
    if let Some(exit) = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref()) {
        let when = exit.finished_at.map(|then| wording::ago(then, facts.now)).unwrap_or_default();
        page.labelled(
            "Last exit",
            Tone::Plain,
            format!("{} ({}) {when} {}", exit.exit_code, exit.reason, exit.message),
        );
    }
}

fn findings_about(facts: &Facts, object: &ObjectRef, page: &mut Page<SubjectLink>) {
    let mut about = facts.view.diagnosis.findings.iter().filter(|finding| finding.objects.contains(object)).peekable();
    if about.peek().is_some() {
        page.heading("Findings");
    }
    for finding in about {
        page.linked(Subject::finding(finding).into(), |page| finding::item(finding, page));
    }
}

fn events_about(facts: &Facts, object: &ObjectRef, page: &mut Page<SubjectLink>) {
    let mut events: Vec<_> = facts.view.snapshot.events_about(object).collect();
    events.sort_by_key(|event| Reverse(event.last_seen()));
    page.heading("Events");
    match wording::unread(&facts.view.snapshot, Kind::Event) {
        Some(why) if events.is_empty() => page.item(UNKNOWN, why),
        _ if events.is_empty() => page.text(Tone::Muted, "none"),
        _ => {}
    }
    for event in events.into_iter().take(EVENTS_SHOWN) {
        let when = event.last_seen().map(|then| wording::ago(then, facts.now)).unwrap_or_default();
        let times = if event.times() > 1 { format!(" (×{})", event.times()) } else { String::new() };
        let sign = if event.r#type == "Warning" { signed(WARNING, "") } else { Line::default().pad(2) };
        let lead = Line::of(Tone::Muted, when).pad(9).join(sign);
        page.hanging(lead, Tone::Plain, format!("{}: {}{times}", event.reason, event.message));
    }
}
