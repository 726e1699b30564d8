//! etcd's quorum in words. Each is empty where no member is in sight, as with SQLite or a managed control plane.

use super::wording::{self, DANGER, UNKNOWN, WARNING, signed};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::Line;
use crate::model::{Etcd, Kind, Text};

/// `etcd 3/3`, followed by `more`.
fn tally(facts: &Facts, etcd: &Etcd, more: &str) -> Line {
    if etcd.members.is_empty() {
        let is_unread = wording::unread(&facts.view.snapshot, Kind::Pod).is_some();
        return if is_unread { Line::of(UNKNOWN.0, "etcd ?") } else { Line::default() };
    }
    let members = format!("{}/{}{}", etcd.healthy(), etcd.size(), if etcd.unseen() > 0 { "?" } else { "" });
    let text = format!("etcd {members}{more}");
    match etcd.tolerates() {
        // A lost quorum is one of the reasons why the data may be old.
        _ if !facts.link.is_live() => Line::of(UNKNOWN.0, format!("etcd was {members}")),
        _ if etcd.healthy() < etcd.quorum() => signed(DANGER, text),
        0 if etcd.size() == 1 => Line::of(Tone::Plain, text),
        0 => signed(WARNING, text),
        _ if etcd.unseen() > 0 => Line::of(UNKNOWN.0, text),
        _ => Line::of(Tone::Good, text),
    }
}

fn margin(etcd: &Etcd) -> String {
    match etcd.tolerates() {
        _ if etcd.healthy() < etcd.quorum() => "no quorum".into(),
        0 => "can lose none".into(),
        losses if etcd.unseen() > 0 => format!("can lose {losses} if {} unseen are up", etcd.unseen()),
        losses => format!("can lose {losses}"),
    }
}

pub fn members(facts: &Facts) -> Line {
    tally(facts, &facts.derived.fleet.etcd.voters(), "")
}

pub fn with_margin(facts: &Facts) -> Line {
    let etcd = facts.derived.fleet.etcd.voters();
    match etcd.unseen() {
        unseen @ 1.. if etcd.tolerates() > 0 => tally(facts, &etcd, &format!(" {unseen} unseen")),
        _ => tally(facts, &etcd, &format!(" {}", margin(&etcd))),
    }
}

/// The members that are down, or have no vote.
fn trouble(facts: &Facts) -> String {
    let sick = facts.derived.fleet.etcd.members.iter().filter(|member| !member.healthy);
    String::from_iter(sick.map(|member| {
        format!(", {} {}", facts.node_name(&member.node, 24), if member.has_no_vote { "has no vote" } else { "down" })
    }))
}

/// For beside the header, which has the margin.
pub fn with_trouble(facts: &Facts) -> Line {
    match trouble(facts) {
        trouble if trouble.is_empty() => with_margin(facts),
        trouble => tally(facts, &facts.derived.fleet.etcd.voters(), &trouble),
    }
}

pub fn in_full(facts: &Facts) -> Line {
    let etcd = facts.derived.fleet.etcd.voters();
    tally(facts, &etcd, &format!(" up, {}{}", margin(&etcd), trouble(facts)))
}

/// What is left while a member restarts.
pub fn without(facts: &Facts, node: &Text) -> Option<Line> {
    let mut etcd = facts.derived.fleet.etcd.voters();
    let member = etcd.members.iter_mut().find(|member| member.node == *node && member.healthy);
    member.filter(|_| facts.link.is_live())?.healthy = false;
    let left = format!("{}/{} without this node", etcd.healthy(), etcd.size());
    Some(match etcd.healthy() {
        up if up < etcd.quorum() => signed(DANGER, format!("{left}: no quorum")),
        up if up - etcd.unseen() < etcd.quorum() => signed(UNKNOWN, format!("{left}: quorum rests on unseen members")),
        _ => Line::of(Tone::Plain, format!("{left}: quorum holds")),
    })
}
