//! The pods at issue in a hold or a step: every pod of the workloads in trouble, the rest of the node's, and then
//! those that fail elsewhere.

use ratatui::layout::Rect;

use crate::console::derived::health::readiness;
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::lookups::Lookup;
use crate::console::panes::subject::Subject;
use crate::console::panes::wording::{WARNING, signed};
use crate::console::panes::{pod, subject_page};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::screens::{details, logs};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Scroll, beside, shorten, spaced, take_box, width};
use crate::model::{Key, ObjectRef, Pod, Text};
use crate::run::HoldCause;

pub struct PodsAtIssue {
    node: Option<Text>,
    /// Those of the moment at which it was opened, so that one that heals stays in sight.
    workloads: Vec<ObjectRef>,
    rows: Vec<Row>,
    cursor: Cursor<Key>,
    scroll: Scroll,
}

enum Row {
    Heading(Line),
    Pod(Key),
}

impl Row {
    fn pod(&self) -> Option<&Key> {
        if let Self::Pod(key) = self { Some(key) } else { None }
    }
}

/// Those that a hold names, those that the drain has not got out, those that fail on the node, and those not yet back.
pub fn workloads_at_issue(facts: &Facts, node: Option<&Text>) -> Vec<ObjectRef> {
    let snapshot = &facts.view.snapshot;
    let hold = facts.hold();
    let is_stuck = hold.is_some_and(|hold| hold.cause == Some(HoldCause::Drain));
    let is_guarded =
        |pod: &Pod| !pod.is_daemon() && snapshot.pdbs_of(pod).any(|pdb| pdb.status.disruptions_allowed <= 0);
    let here = || node.into_iter().flat_map(|node| snapshot.pods_on(node));
    let stuck = here().filter(|pod| is_stuck && (pod.is_terminating() || is_guarded(pod)));
    let here = stuck.chain(here().filter(|pod| pod.failure(facts.now).is_some()));
    let short = facts.derived.health.iter().flat_map(|health| &health.workloads).filter(|it| it.ready < it.wanted);
    let named = hold.into_iter().flat_map(|hold| hold.workloads.iter().cloned());
    let mut workloads = Vec::new();
    for workload in named.chain(here.map(|pod| snapshot.workload_of(pod))).chain(short.map(|it| it.workload.clone())) {
        if !workloads.contains(&workload) {
            workloads.push(workload);
        }
    }
    workloads
}

fn heading(facts: &Facts, workload: &ObjectRef, pods: &[&Pod]) -> Line {
    let (ready, wanted) = readiness(&facts.view.snapshot, workload, pods);
    let name = Line::of(Tone::Muted, format!("{} ", workload.kind)).then(Tone::Heading, workload);
    let ready = Line::of(if ready < wanted { Tone::Warning } else { Tone::Good }, format!("{ready}/{wanted} ready"));
    let pdbs = pods.iter().take(1).flat_map(|pod| facts.view.snapshot.pdbs_of(pod)).map(|pdb| {
        let (name, status) = (&pdb.metadata.name, &pdb.status);
        let text = format!("PDB {name} needs {}, allows {}", status.desired_healthy, status.disruptions_allowed);
        if status.disruptions_allowed > 0 { Line::of(Tone::Plain, text) } else { signed(WARNING, text) }
    });
    spaced([name, ready].into_iter().chain(pdbs))
}

impl PodsAtIssue {
    pub fn new(facts: &Facts, node: Option<&Text>) -> Self {
        let workloads = workloads_at_issue(facts, node);
        Self { node: node.cloned(), workloads, rows: Vec::new(), cursor: Cursor::default(), scroll: Scroll::default() }
    }

    /// The cursor is never on a heading.
    fn at(&self) -> usize {
        let at = self.cursor.find(&self.rows, |row, key| row.pod() == Some(key));
        at + usize::from(matches!(self.rows.get(at), Some(Row::Heading(_))))
    }

    fn pod(&self) -> Option<&Key> {
        self.rows.get(self.at())?.pod()
    }

    fn line(&self, facts: &Facts, row: &Row, name_width: usize) -> Line {
        let snapshot = &facts.view.snapshot;
        let pod = match row {
            Row::Heading(line) => return line.clone(),
            Row::Pod(key) => snapshot.pods.get(key),
        };
        let Some(pod) = pod else { return Line::default() };
        let node = pod.node().map_or("on no node".into(), |node| facts.node_name(node, facts.derived.names.column(20)));
        let version =
            pod.node().and_then(|node| snapshot.node(node)).map(|node| &node.status.node_info.kubelet_version);
        let name = Line::of(Tone::Plain, format!("  {}", shorten(&pod.metadata.name, name_width))).pad(name_width + 2);
        let place = Line::of(Tone::Plain, node).muted(version.map(|it| format!(" {it}")).unwrap_or_default());
        spaced([name, pod::state(facts, pod).pad(22), place])
    }
}

impl Screen for PodsAtIssue {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Details)
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        let Some(pod) = self.pod() else { return Vec::new() };
        [KeyAction::Up.shown("move"), KeyAction::Open.shown("details")]
            .into_iter()
            .chain(logs::offers(facts, pod))
            .collect()
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        match (action, self.pod()) {
            (KeyAction::Open, Some(pod)) => return details::open(facts, Subject::Pod(pod.clone())),
            (KeyAction::Logs, Some(pod)) => return logs::open(facts, pod),
            (KeyAction::PreviousLog, Some(pod)) => return logs::open_previous(facts, pod),
            _ => {}
        }
        let from = self.at();
        let to = self.scroll.step(action, from, self.rows.len().saturating_sub(1));
        let to = match self.rows.get(to) {
            Some(Row::Heading(_)) if to < from && to > 0 => to - 1,
            Some(Row::Heading(_)) => to + 1,
            _ => to,
        };
        self.cursor.put(to, self.rows.get(to).and_then(Row::pod).cloned());
        Vec::new()
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let side = beside(&mut area);
        let most = if side.is_some() { usize::MAX / 2 } else { usize::from(area.height / 3).max(3) };
        let place = take_box(&mut area, self.rows.len().clamp(1, most));
        let inside = canvas.frame(place, Tone::Border, Line::of(Tone::Heading, "Pods at issue"));
        let Some(pod) = self.pod() else {
            canvas.line(inside, 0, Line::of(Tone::Muted, "No pod is known to be."));
            return self.scroll.into();
        };
        let longest = self.rows.iter().filter_map(Row::pod).map(|key| width(&key.name)).max().unwrap_or(0);
        let name_width = longest.min(usize::from(inside.width).saturating_sub(48).max(12));
        let line = |index: usize| self.rows.get(index).map(|row| self.line(facts, row, name_width)).unwrap_or_default();
        let scroll = canvas.list(place, self.scroll, self.rows.len(), Some(self.at()), line);
        subject_page::preview(facts, &Subject::Pod(pod.clone()), canvas, &mut side.unwrap_or(area));
        scroll.into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn lay_out(&mut self, facts: &Facts) {
        let snapshot = &facts.view.snapshot;
        let mut rows = Vec::new();
        let mut list = |heading: Line, mut pods: Vec<&Pod>| {
            pods.sort_by_cached_key(|pod| (pod::urgency(facts, pod), pod.node() != self.node.as_ref()));
            rows.extend(pods.first().map(|_| Row::Heading(heading)));
            rows.extend(pods.iter().map(|pod| Row::Pod(pod.metadata.key())));
        };
        for workload in &self.workloads {
            let pods = snapshot.pods_of(workload);
            list(heading(facts, workload, &pods), pods);
        }
        if let Some(node) = &self.node {
            let others = snapshot.pods_on(node).filter(|pod| !self.workloads.contains(&snapshot.workload_of(pod)));
            let lead = if self.workloads.is_empty() { "On " } else { "Also on " };
            list(Line::of(Tone::Muted, lead).then(Tone::Heading, node), others.collect());
        }
        let failing = facts.derived.health.iter().flat_map(|health| health.failing_pods.iter());
        let is_listed = |pod: &Pod| {
            (self.node.is_some() && pod.node() == self.node.as_ref())
                || self.workloads.contains(&snapshot.workload_of(pod))
        };
        let elsewhere = failing.filter_map(|key| snapshot.pods.get(key)).filter(|pod| !is_listed(pod));
        list(Line::of(Tone::Muted, "Failing elsewhere"), elsewhere.collect());
        self.rows = rows;
        // The rows are sorted by state, so the cursor must hold on to its pod from the start.
        let at = self.at();
        self.cursor.put(at, self.pod().cloned());
    }

    fn wants(&self, _: &Facts) -> Vec<Lookup> {
        self.pod().map(|pod| subject_page::wants(&Subject::Pod(pod.clone()))).unwrap_or_default()
    }
}
