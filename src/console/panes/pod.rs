//! A pod's state, why it fails, and its details.

use super::related;
use super::subject::{Subject, SubjectLink};
use super::wording::{self, DANGER, WARNING, signed};
use crate::checks::error_line;
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page};
use crate::model::text::count;
use crate::model::{ContainerStatus, Failure, Key, LogTail, ObjectRef, Pod, Text};

const LOG_LINES: usize = 8;

pub fn state(facts: &Facts, pod: &Pod) -> Line {
    let line = match pod.failure(facts.now) {
        Some(failure) => signed(DANGER, failure.reason),
        None if pod.is_terminating() => signed(WARNING, "Terminating"),
        None if pod.is_finished() => Line::of(Tone::Muted, &pod.status.phase),
        None if pod.is_ready() => Line::of(Tone::Good, "Ready"),
        None => signed(WARNING, format!("{}, not ready", pod.status.phase)),
    };
    if pod.restarts() == 0 { line } else { line.muted(format!(" ×{}", pod.restarts())) }
}

/// The line of its log, its last words or its warning that best says why it fails.
pub fn cause(facts: &Facts, pod: &Pod, failure: &Failure) -> Text {
    let (view, object) = (&facts.view, ObjectRef::new("Pod", &pod.metadata));
    let key = object.key();
    let diagnosed = view.diagnosis.failing_pods.iter().find(|it| it.pod == key).and_then(|it| it.error_line.as_ref());
    let logged = || match view.snapshot.logs.get(&key)? {
        LogTail::Lines(lines) => error_line(lines),
        LogTail::Unavailable(_) => None,
    };
    let last_words = || Some(&failure.last_exit.as_ref()?.message).filter(|words| !words.is_empty());
    let warned = || {
        let telling = view.snapshot.events_about(&object).filter(|event| event.reason != "BackOff");
        telling.max_by_key(|event| event.last_seen()).map(|event| &event.message)
    };
    diagnosed.or_else(logged).or_else(last_words).or_else(warned).unwrap_or(&failure.message).clone()
}

/// Failing pods first, and those that have finished last.
pub fn urgency(facts: &Facts, pod: &Pod) -> impl Ord + use<> {
    (pod.status.phase == "Succeeded", pod.failure(facts.now).is_none(), pod.is_serving())
}

pub fn details(facts: &Facts, key: &Key, page: &mut Page<SubjectLink>) {
    let snapshot = &facts.view.snapshot;
    let Some(pod) = snapshot.pods.get(key) else { return page.item(WARNING, "This pod is no longer in the cluster.") };
    let object = ObjectRef::new("Pod", &pod.metadata);
    let created = pod.metadata.creation_timestamp.map(|then| format!("  created {}", wording::ago(then, facts.now)));
    page.line(state(facts, pod).muted(created.unwrap_or_default()));
    page.labelled("Why", Tone::Plain, pod.failure(facts.now).map(|it| cause(facts, pod, &it)).unwrap_or_default());
    related::events(facts, &object, page);
    page.gap();
    if let Some(node) = pod.node() {
        page.linked(Subject::Node(node.clone()).into(), |page| page.labelled("Node", Tone::Plain, node));
    }
    let owner = snapshot.workload_of(pod);
    if owner.kind != "Pod" {
        page.labelled("Owner", Tone::Plain, format!("{} {}", owner.kind, owner.name));
    }
    page.labelled_pieces(
        "Labels",
        pod.metadata.labels.iter().map(|(key, value)| Line::of(Tone::Plain, format!("{key}={value}"))),
    );
    for container in pod.spec.init_containers.iter().chain(&pod.spec.containers) {
        page.heading(format!("Container {}", container.name));
        page.labelled("Image", Tone::Plain, &container.image);
        if let Some(status) = pod.container_statuses().find(|status| status.name == container.name) {
            container_status(facts, status, page);
        }
    }
    related::findings(facts, &object, page);
    if let Some(LogTail::Lines(lines)) =
        snapshot.logs.get(key).filter(|tail| **tail != LogTail::Lines(Default::default()))
    {
        page.heading("The end of its log");
        lines.iter().skip(lines.len().saturating_sub(LOG_LINES)).for_each(|line| page.text(Tone::Plain, line));
    }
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
