//! The line of a group and of a node.

use crate::console::facts::Facts;
use crate::console::fleet::{FleetNode, Group, pressures};
use crate::console::panes::node_and_pod;
use crate::console::panes::wording::{self, DANGER, UNKNOWN, WARNING, signed};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, shorten, spaced};
use crate::model::{Kind, Role};

pub fn group(facts: &Facts, group: &Group, is_open: bool, version_width: usize) -> Line {
    let ready = group.ready;
    let all = group.members.len();
    let digits = facts.view.snapshot.nodes.len().to_string().len();
    let line = Line::of(Tone::Muted, if is_open { "▾ " } else { "▸ " })
        .then(Tone::Heading, format!("{:<13}  {:<version_width$}  ", group.role, group.reported))
        .then(if ready == all { Tone::Good } else { Tone::Danger }, format!("{ready:>digits$}/{all} ready"))
        .pad(version_width + 2 * digits + 28);
    let skew = match (group.skew, &group.version) {
        (Some(skew), _) => wording::skew(skew),
        (None, None) => signed(UNKNOWN, "not a version"),
        (None, Some(_)) => signed(UNKNOWN, "skew unknown"),
    };
    let etcd = &facts.derived.fleet.etcd;
    let holds_etcd = || etcd.members.iter().any(|etcd| group.members.iter().any(|member| member.name == etcd.node));
    line.join(match etcd.tolerates() {
        _ if skew.width() > 0 || group.role == Role::Worker || !holds_etcd() => skew,
        _ if etcd.healthy() < etcd.quorum() => signed(DANGER, "etcd has no quorum"),
        0 if etcd.members.len() == 1 => Line::of(Tone::Muted, "etcd has one member"),
        0 => signed(WARNING, "etcd tolerates no loss"),
        1 => Line::of(Tone::Muted, "etcd tolerates 1 loss"),
        losses => Line::of(Tone::Muted, format!("etcd tolerates {losses} losses")),
    })
}

pub fn node(facts: &Facts, member: &FleetNode, room: usize) -> Line {
    let snapshot = &facts.view.snapshot;
    let Some(node) = snapshot.node(&member.name) else { return Line::default() };
    let name_width = facts.derived.fleet.longest_name.min(room.saturating_sub(47).max(12));
    let pods = match wording::unread(snapshot, Kind::Pod).is_none() {
        true => snapshot.pods_on(&member.name).filter(|pod| !pod.is_finished()).count().to_string(),
        false => "?".into(),
    };
    let line = Line::of(Tone::Plain, format!("    {}", shorten(&member.name, name_width)))
        .pad(name_width + 6)
        .join(wording::readiness(node))
        .pad(name_width + 14)
        .muted(format!("{pods:>4} {}", if pods == "1" { "pod " } else { "pods" }));
    let mut notes: Vec<Line> = node_and_pod::cordon(node).into_iter().collect();
    notes.extend(pressures(node).map(|pressure| signed(WARNING, pressure)));
    if let Some(failing) = member.failing_pod.and_then(|at| facts.view.diagnosis.failing_pods.get(at)) {
        let failure = wording::failure(failing);
        let used = notes.iter().map(|note| note.width() + 2).sum::<usize>();
        notes.push(match room.saturating_sub(line.width() + used + failure.chars().count() + 5) {
            ..10 => signed(DANGER, failure),
            left => signed(DANGER, format!("{} {failure}", shorten(&failing.pod.name, left))),
        });
    }
    if notes.is_empty() {
        let zone = node.zone().filter(|zone| line.width() + 2 + zone.len() <= room);
        notes.extend(zone.map(|zone| Line::of(Tone::Muted, zone)));
    }
    spaced([line].into_iter().chain(notes))
}
