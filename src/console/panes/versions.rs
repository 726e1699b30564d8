//! The grid of each component's versions, with how much of the allowed skew it uses.

use std::collections::BTreeSet;

use super::quorum;
use super::wording::{self, DANGER, signed};
use crate::console::derived::fleet::Grouping;
use crate::console::derived::versions::Releases;
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page, fullest, gauge, spaced};
use crate::model::text::count;
use crate::model::{Kind, Skew, Version, kubelet_window};

const LABEL: usize = 12;
/// What a row's verdict needs at the least.
const VERDICT: usize = 22;

/// As in `█░░ 1 minor behind, 3 allowed`, and then in fewer words.
fn skew_used(used: u32, allowed: u32, how: &str) -> [Line; 2] {
    let tone = match used {
        0 => Tone::Muted,
        _ if used > allowed => Tone::Danger,
        _ if used == allowed && allowed > 1 => Tone::Warning,
        _ => Tone::Info,
    };
    let bar = gauge(tone, used.into(), allowed.into(), allowed as usize).pad(4);
    let [long, short] = match used {
        0 => ["no skew".into(), "no skew".into()],
        _ => [format!("{} {how}", count(used as usize, "minor")), format!("{used} {how}")],
    };
    [bar.clone().then(tone, format!("{long}, {allowed} allowed")), bar.then(tone, format!("{short}, max {allowed}"))]
}

/// For kubelets or proxies, of which `ahead` are newer than the API server allows.
fn lag(releases: &Releases, newest_api: &Version, ahead: usize) -> Vec<Line> {
    let Some(oldest) = releases.keys().next() else { return Vec::new() };
    let used = newest_api.minor.saturating_sub(oldest.minor);
    let [long, short] = skew_used(used, kubelet_window(oldest.minor), "behind");
    let too_new = |words| signed(DANGER, format!("{ahead} {words}"));
    match (ahead, used) {
        (0, _) => vec![long, short],
        (_, 0) => vec![too_new("ahead of the API server"), too_new("ahead")],
        _ => vec![spaced([long, too_new("ahead")]), spaced([short, too_new("ahead")]), too_new("ahead")],
    }
}

pub fn servers_down(facts: &Facts) -> Option<Line> {
    let down = facts.derived.fleet.versions.api_servers_down;
    (down > 0).then(|| signed(DANGER, format!("{down} not ready")))
}

/// With `by_minor`, a minor's patches share a column.
fn column_of(version: &Version, by_minor: bool) -> (u32, u32, Option<u32>) {
    (version.major, version.minor, (!by_minor).then_some(version.patch))
}

pub fn grid(facts: &Facts, width: u16) -> Page {
    let (fleet, room) = (&facts.derived.fleet, usize::from(width));
    let versions = &fleet.versions;
    let digits = facts.view.snapshot.nodes.len().to_string().len();
    let all = || [&versions.api_servers, &versions.kubelets, &versions.proxies].into_iter().flat_map(Releases::keys);
    let cell = all().chain(versions.etcd.keys()).map(|it| it.to_string().len()).max().unwrap_or(0) + digits + 4;
    let columns = |by_minor| BTreeSet::from_iter(all().map(|version| column_of(version, by_minor)));
    let by_minor = LABEL + columns(false).len() * cell + VERDICT > room && columns(true) != columns(false);
    let columns = columns(by_minor);
    let cells = |releases: &Releases| {
        columns.iter().enumerate().fold(Line::default(), |line, (at, column)| {
            let running = Vec::from_iter(releases.iter().filter(|(it, _)| column_of(it, by_minor) == *column));
            let name = match running[..] {
                [] => return line,
                [(only, _)] => only.to_string(),
                _ => format!("v{}.{}.*", column.0, column.1),
            };
            line.pad(at * cell).plain(name).muted(format!(" ×{}", running.iter().map(|(_, n)| **n).sum::<usize>()))
        })
    };
    let etcd = versions.etcd.iter().enumerate().fold(Line::default(), |line, (at, (version, members))| {
        line.pad(at * cell).plain(version).muted(format!(" ×{members}"))
    });

    let unseen =
        |why: &str| vec![Line::of(Tone::Muted, wording::unread(&facts.view.snapshot, Kind::Pod).unwrap_or(why.into()))];
    let (mut servers, mut kubelets, mut proxies) = (Vec::new(), Vec::new(), unseen("no pod of it shows a version"));
    if let Some(api) = &fleet.api {
        let groups = fleet.groups(Grouping::Role).iter().filter(|group| matches!(group.skew, Some(Skew::Ahead(_))));
        servers = skew_used(api.newest.minor.saturating_sub(api.oldest.minor), 1, "apart").into();
        kubelets = lag(&versions.kubelets, &api.newest, groups.map(|group| group.members.len()).sum());
        if !versions.proxies.is_empty() {
            proxies = lag(&versions.proxies, &api.newest, versions.proxies_ahead);
        }
        if let Some(down) = servers_down(facts) {
            servers =
                Vec::from_iter(servers.into_iter().map(|skew| spaced([skew, down.clone()])).chain([down.clone()]));
        }
    }
    let members = match fleet.etcd.members.is_empty() {
        true => unseen("no member is in sight"),
        false => vec![quorum::in_full(facts), quorum::with_trouble(facts), quorum::members(facts)],
    };

    let end = LABEL + columns.len().max(versions.etcd.len()) * cell;
    let mut page = Page::new(width);
    for (label, cells, verdict) in [
        ("API server", cells(&versions.api_servers), servers),
        ("etcd", etcd, members),
        ("kubelet", cells(&versions.kubelets), kubelets),
        ("kube-proxy", cells(&versions.proxies), proxies),
    ] {
        let line = Line::of(Tone::Heading, label).pad(LABEL).join(cells).pad(end);
        let end = end.min(room.saturating_sub(VERDICT));
        page.line(line.clip(end).pad(end).join(fullest(verdict, room - end)));
    }
    page
}
