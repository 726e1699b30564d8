//! The map of the fleet: a band for each version, pool or zone, in which a node's shape tells its version or trouble.

use std::cmp::Reverse;

use super::map::{Mark, Scale, legend};
use super::wording::{DANGER, UNKNOWN, WARNING};
use crate::console::derived::fleet::{FleetNode, Group, Grouping, NodeHealth};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page, flow, shorten, spaced, width};
use crate::model::{Skew, Text};

const LONGEST_LABEL: usize = 20;

/// Against the newest API server.
fn version_mark(facts: &Facts, group: &Group) -> Mark {
    let newest = facts.derived.fleet.api.as_ref().map(|api| api.newest.numbers());
    let is_older = group.version.as_ref().map(|version| version.numbers()) < newest;
    let (rank, sign, word) = match group.skew {
        Some(Skew::Level) if is_older => (1, (Tone::Info, "▣"), "a patch behind"),
        Some(Skew::Level | Skew::Leading) => (0, (Tone::Good, "■"), "current"),
        Some(Skew::Behind(1)) => (2, (Tone::Info, "□"), "a minor behind"),
        Some(Skew::Behind(_)) => (3, (Tone::Info, "2"), "two minors behind"),
        Some(Skew::AtLimit(_)) => (4, (Tone::Warning, "L"), "at the limit"),
        None => (5, UNKNOWN, "unknown"),
        Some(Skew::Unsupported(_)) => (6, (Tone::Danger, "U"), "unsupported"),
        Some(Skew::Ahead(_)) => (7, (Tone::Danger, "↑"), "ahead"),
    };
    Mark { rank, sign, word }
}

fn health_mark(node: &FleetNode) -> Option<Mark> {
    match node.trouble {
        NodeHealth::None => None,
        NodeHealth::Minor => Some(Mark { rank: 8, sign: WARNING, word: "to watch" }),
        NodeHealth::Severe => Some(Mark { rank: 9, sign: DANGER, word: "in trouble" }),
    }
}

/// With its title, which holds the legend if that fits. With too few rows for the bands, they are joined.
pub fn page(facts: &Facts, grouping: Grouping, room: u16, most_rows: usize) -> (Line, Page) {
    let mut groups = Vec::from_iter(facts.derived.fleet.groups(grouping));
    if grouping == Grouping::Role {
        groups.sort_by_key(|group| (Reverse(&group.version), &group.id.reported, group.id.role));
    }
    let label =
        |group: &Group| if grouping == Grouping::Role { group.id.reported.clone() } else { group.id.place.clone() };
    let marks = |group: &&Group| {
        let of_version = version_mark(facts, group);
        Vec::from_iter(group.members.iter().map(|member| health_mark(member).unwrap_or(of_version)))
    };
    let is_joined = groups.chunk_by(|a, b| label(a) == label(b)).count() > most_rows;
    let bands = groups.chunk_by(|a, b| is_joined || label(a) == label(b));
    let bands: Vec<(Text, Vec<Mark>)> =
        bands.filter_map(|band| Some((label(band.first()?), band.iter().flat_map(marks).collect()))).collect();

    // A node in trouble still counts among its version's.
    let of_versions =
        groups.iter().flat_map(|group| std::iter::repeat_n(version_mark(facts, group), group.members.len()));
    let mut key =
        legend(of_versions.chain(groups.iter().flat_map(|group| &group.members).filter_map(|it| health_mark(it))));
    let label_width = bands.iter().map(|(label, _)| width(label).max(6)).max().unwrap_or(0).min(LONGEST_LABEL);
    let indent = if is_joined { 0 } else { label_width + facts.view.snapshot.nodes.len().to_string().len() + 3 };
    let mut page = Page::new(room);
    let sizes = Vec::from_iter(bands.iter().map(|(_, marks)| marks.len()));
    let scale = Scale::fitting(&sizes, page.width.saturating_sub(indent), most_rows);
    for (label, marks) in bands {
        let label = if label.is_empty() { "(none)".into() } else { shorten(&label, label_width) };
        let mut lead = if is_joined {
            Line::default()
        } else {
            Line::of(Tone::Plain, label).pad(label_width + 1).muted(marks.len())
        };
        page.extend(scale.rows(&marks).into_iter().map(|row| std::mem::take(&mut lead).pad(indent).join(row)));
    }
    key.push(scale.note());
    let mut lines = flow([Line::of(Tone::Heading, "Fleet")].into_iter().chain(key), page.width).into_iter();
    let title = spaced(lines.next());
    page.extend(lines);
    (title, page)
}
