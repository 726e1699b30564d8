//! A node: what is wrong on it, its versions, how full it is and what its drain would do, and then all the rest.

use super::subject::{Subject, SubjectLink};
use super::wording::{self, DANGER, UNKNOWN, WARNING, signed};
use super::{forecast, pod, related};
use crate::console::derived::fleet::pressures;
use crate::console::facts::Facts;
use crate::console::lookups::Lookup;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page, flow, gauge, shorten, spaced};
use crate::model::text::{count, some_of};
use crate::model::{Key, Kind, Node, ObjectRef, Pod, Quantity, Skew, Text, component_version};
use crate::run::Consent;

const FAILING_SHOWN: usize = 3;

pub fn cordon(node: &Node) -> Option<Line> {
    node.is_cordoned().then(|| signed(WARNING, "cordoned"))
}

/// A system pod before any other.
pub fn failing_on(facts: &Facts, node: &Text) -> Option<Key> {
    let system = facts.view.diagnosis.failing_pods.iter().find(|failing| failing.node.as_ref() == Some(node));
    let other = || facts.view.snapshot.pods_on(node).find(|pod| pod.failure(facts.now).is_some());
    system.map(|failing| failing.pod.clone()).or_else(|| Some(other()?.metadata.key()))
}

/// Its name, and then its role, pool and zone as far as there is room.
pub fn title(facts: &Facts, name: &Text, room: usize) -> Line {
    let node = facts.view.snapshot.node(name);
    let places = node.into_iter().flat_map(|node| [node.pool(), node.zone()]).flatten().map(Text::to_string);
    let about = node.map(|node| node.role().to_string()).into_iter().chain(places);
    let pieces = [Line::of(Tone::Heading, facts.node_name(name, room))].into_iter();
    spaced(flow(pieces.chain(about.map(|word| Line::of(Tone::Muted, word))), room).into_iter().next())
}

/// What its pods request of CPU and of memory, each with what it has. `None` while that cannot be known.
pub fn requests(facts: &Facts, node: &Node) -> Option<[(Quantity, Quantity); 2]> {
    let (snapshot, has) = (&facts.view.snapshot, |name| node.status.allocatable.get(name).copied());
    let load = wording::unread(snapshot, Kind::Pod).is_none().then(|| facts.derived.loads.on(node.name()))?;
    let (cpu, memory) = load.requested;
    Some([(cpu, has("cpu")?), (memory, has("memory")?)])
}

/// A bar, and the share in per cent.
pub fn fullness((requested, has): (Quantity, Quantity), width: usize) -> Line {
    let [requested, has] = [requested, has].map(|amount| u128::try_from(amount.0).unwrap_or(0));
    let percent = (requested * 100).checked_div(has).unwrap_or(0);
    let tone = if percent >= 90 { Tone::Warning } else { Tone::Accent };
    gauge(tone, requested, has, width).plain(format!("{percent:>3}%"))
}

fn requested(facts: &Facts, node: &Node, page: &mut Page<SubjectLink>) {
    let Some([cpu, memory]) = requests(facts, node) else { return page.labelled("Requested", UNKNOWN.0, "unknown") };
    let width = (page.width.saturating_sub(58) / 2).clamp(5, 20);
    let cores = format!(" of {}", (cpu.1.0 / 100) as f64 / 10.0);
    let gibibytes = format!(" of {:.0}Gi", memory.1.0 as f64 / 1000.0 / f64::from(1 << 30));
    let piece = |name, amounts, total| Line::of(Tone::Plain, name).join(fullness(amounts, width)).muted(total);
    page.labelled_pieces("Requested", [piece("CPU ", cpu, cores), piece("memory ", memory, gibibytes)]);
}

fn versions(facts: &Facts, node: &Node, page: &mut Page<SubjectLink>) {
    let (snapshot, info) = (&facts.view.snapshot, &node.status.node_info);
    let skew = node.version().zip(facts.derived.fleet.api.as_ref());
    let skew = skew.map(|(version, api)| wording::skew(Skew::shown(node.role(), &version, api)));
    let named = |name: &str, version: &dyn std::fmt::Display| Line::of(Tone::Muted, format!("{name} ")).plain(version);
    let kubelet = spaced([named("kubelet", &info.kubelet_version)].into_iter().chain(skew));
    let others = ["kube-apiserver", "etcd", "kube-proxy"].into_iter().filter_map(|name| {
        let (major, minor, patch) = component_version(snapshot.component_on(node.name(), name)?, name)?.numbers();
        Some(named(name, &format!("v{major}.{minor}.{patch}")))
    });
    let runtime = info.container_runtime_version.split_once("://").map(|(name, version)| named(name, &version));
    page.labelled_pieces("Versions", [kubelet].into_iter().chain(others).chain(runtime));
}

fn troubles(facts: &Facts, node: &Node, page: &mut Page<SubjectLink>) {
    for condition in &node.status.conditions {
        let is_down = condition.r#type == "Ready" && !node.is_ready();
        if is_down || pressures(node).any(|pressure| *pressure == condition.r#type) {
            let since = condition.last_transition_time.map(|then| format!(" {}", wording::ago(then, facts.now)));
            let (name, status, since) = (&condition.r#type, &condition.status, since.unwrap_or_default());
            page.item(
                if is_down { DANGER } else { WARNING },
                format!("{name} turned {status}{since}: {}", condition.message),
            );
        }
    }
    let pods = facts.view.snapshot.pods_on(node.name());
    let mut failing = Vec::from_iter(pods.filter_map(|pod| Some((pod, pod.failure(facts.now)?))));
    failing.sort_by_key(|(pod, _)| !pod.is_system(&[]));
    for (pod, failure) in failing.iter().take(FAILING_SHOWN) {
        let (key, state) = (pod.metadata.key(), wording::failure(failure));
        let name = shorten(&key.to_string(), page.width.saturating_sub(state.len() + 4).max(12));
        let line = signed(DANGER, "").then(Tone::Heading, name).then(Tone::Danger, format!("  {state}"));
        page.linked(Subject::Pod(key).into(), |page| page.line(line));
        let most = page.len() + 4;
        page.indented(Tone::Plain, pod::cause(facts, pod, failure));
        page.cut_to(most);
    }
    if failing.len() > FAILING_SHOWN {
        page.item(DANGER, format!("and {}", count(failing.len() - FAILING_SHOWN, "more failing pod")));
    }
}

fn drain(facts: &Facts, name: &Text, page: &mut Page<SubjectLink>) {
    let lookup = Lookup::Drain(name.clone());
    let forecast = facts.lookups.forecasts(&lookup).and_then(|nodes| nodes.first());
    page.labelled_page("Drain", |page| match (wording::unread(&facts.view.snapshot, Kind::Pod), forecast) {
        (Some(why), _) => page.item(UNKNOWN, format!("Unknown: {why}.")),
        (None, None) if facts.lookups.is_wanted(&lookup) => page.text(Tone::Muted, "Forecasting…"),
        (None, None) => page.text(Tone::Muted, "Shown with the cursor on the node."),
        (None, Some(forecast)) => {
            page.linked(Subject::Forecast(Box::new(forecast.clone())).into(), |page| forecast::summary(forecast, page));
            let losses = Consent::all([forecast]).into_iter().filter(|consent| !consent.loss.ends_the_pod());
            losses.for_each(|consent| page.item(WARNING, consent));
        }
    });
}

/// It needs [`Lookup::Drain`].
pub fn preview(facts: &Facts, node: &Node, page: &mut Page<SubjectLink>) {
    troubles(facts, node, page);
    versions(facts, node, page);
    requested(facts, node, page);
    drain(facts, node.name(), page);
}

pub fn details(facts: &Facts, name: &Text, page: &mut Page<SubjectLink>) {
    let snapshot = &facts.view.snapshot;
    let Some(node) = snapshot.node(name) else { return page.item(WARNING, "This node is no longer in the cluster.") };
    preview(facts, node, page);
    let info = &node.status.node_info;
    let list = |items: &[&Text]| some_of(items.iter().filter(|item| !item.is_empty()), usize::MAX);
    let addresses = node.status.addresses.iter().map(|entry| &entry.address).filter(|address| *address != name);
    page.labelled_pieces("State", [wording::readiness(node)].into_iter().chain(cordon(node)));
    page.labelled("Address", Tone::Plain, list(&Vec::from_iter(addresses)));
    page.labelled("System", Tone::Plain, list(&[&info.os_image, &info.kernel_version, &info.architecture]));
    let taints = node.spec.taints.iter().map(|taint| match taint.value.is_empty() {
        true => format!("{}:{}", taint.key, taint.effect),
        false => format!("{}={}:{}", taint.key, taint.value, taint.effect),
    });
    page.labelled("Taints", Tone::Plain, some_of(taints, usize::MAX));

    let object = ObjectRef::node(name);
    related::findings(facts, &object, page);
    let mut pods: Vec<&Pod> = snapshot.pods_on(name).collect();
    pods.sort_by_cached_key(|pod| pod::urgency(facts, pod));
    page.heading(format!("Pods {}", pods.len()));
    if let Some(why) = wording::unread(snapshot, Kind::Pod) {
        page.item(UNKNOWN, why);
    }
    let longest = pods.iter().map(|pod| pod.metadata.namespace.len() + pod.metadata.name.len() + 1).max().unwrap_or(0);
    let name_width = longest.min(page.width.saturating_sub(24));
    for pod in pods {
        let key = pod.metadata.key();
        let line = Line::of(Tone::Plain, shorten(&key.to_string(), name_width)).pad(name_width + 2);
        page.linked(Subject::Pod(key).into(), |page| page.line(line.join(pod::state(facts, pod))));
    }
    related::events(facts, &object, page);
    page.heading("Labels");
    node.metadata.labels.iter().for_each(|(key, value)| page.text(Tone::Muted, format!("{key}={value}")));
}
