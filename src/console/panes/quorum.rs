//! etcd's quorum in words. Each is empty where no member is in sight, as with SQLite or a managed control plane.

use super::wording::{self, DANGER, UNKNOWN, WARNING, signed};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::Line;
use crate::model::{Kind, Text};

/// `etcd 3/3`, followed by `more`.
fn tally(facts: &Facts, more: &str) -> Line {
    let etcd = &facts.derived.fleet.etcd;
    if etcd.members.is_empty() {
        let is_unread = wording::unread(&facts.view.snapshot, Kind::Pod).is_some();
        return if is_unread { Line::of(UNKNOWN.0, "etcd ?") } else { Line::default() };
    }
    let members = format!("{}/{}", etcd.healthy(), etcd.size());
    let text = format!("etcd {members}{more}");
    match etcd.tolerates() {
        // A lost quorum is one of the reasons why the data may be old.
        _ if !facts.link.is_live() => Line::of(UNKNOWN.0, format!("etcd was {members}")),
        _ if etcd.healthy() < etcd.quorum() => signed(DANGER, text),
        0 if etcd.size() == 1 => Line::of(Tone::Plain, text),
        0 => signed(WARNING, text),
        _ => Line::of(Tone::Good, text),
    }
}

fn margin(facts: &Facts) -> String {
    let etcd = &facts.derived.fleet.etcd;
    match etcd.tolerates() {
        _ if etcd.healthy() < etcd.quorum() => "no quorum".into(),
        0 => "can lose none".into(),
        losses => format!("can lose {losses}"),
    }
}

pub fn members(facts: &Facts) -> Line {
    tally(facts, "")
}

pub fn with_margin(facts: &Facts) -> Line {
    tally(facts, &format!(" {}", margin(facts)))
}

/// With the members that are down, and those that are taken on trust.
pub fn in_full(facts: &Facts) -> Line {
    let etcd = &facts.derived.fleet.etcd;
    let down = etcd.members.iter().filter(|member| !member.healthy);
    let mut more = format!(" up, {}", margin(facts));
    more.extend(down.map(|member| format!(", {} down", facts.node_name(&member.node, 24))));
    more.extend((etcd.elsewhere > 0).then(|| format!(", {} unseen", etcd.elsewhere)));
    tally(facts, &more)
}

/// What is left while a member restarts.
pub fn without(facts: &Facts, node: &Text) -> Option<Line> {
    let etcd = &facts.derived.fleet.etcd;
    etcd.members.iter().find(|member| member.node == *node && member.healthy && facts.link.is_live())?;
    let left = format!("{}/{} without this node", etcd.healthy().saturating_sub(1), etcd.size());
    Some(match etcd.loses_quorum_without(node) {
        true => signed(DANGER, format!("{left}: no quorum")),
        false => Line::of(Tone::Plain, format!("{left}: quorum holds")),
    })
}
