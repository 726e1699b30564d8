//! Each hop's nodes as a table, in which like rows fold into one.

use std::ops::Range;

use super::rows::{Fold, Item, Row, Rows};
use crate::console::derived::costs::{Fate, Fates};
use crate::console::derived::plan_summary::{PlanSummary, PlannedNode};
use crate::console::derived::urgency;
use crate::console::facts::Facts;
use crate::console::panes::forecast;
use crate::console::panes::wording::{self, WARNING, signed};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, spaced};
use crate::model::text::count;
use crate::model::{Role, Text};
use crate::plan::NodePlan;
use crate::run::StepStatus;

/// Fewer like nodes than this keep their own rows.
const FOLDED_FROM: usize = 5;
/// What the drain's column needs, before a pool or a zone gets one.
const DRAIN_WIDTH: usize = 36;

/// A plan's nodes in the order in which they are shown.
pub struct Order<'a> {
    pub facts: &'a Facts,
    pub summary: &'a PlanSummary,
    /// The first hop's nodes, by their places in the plan. The operator's moves count before the new plan comes.
    pub first_hop: &'a [usize],
    pub width: usize,
}

type Entry<'a> = (&'a NodePlan, &'a PlannedNode);

fn are_alike((a, a_more): &Entry, (b, b_more): &Entry) -> bool {
    let worst = |node: &PlannedNode| node.fates.keys().next().copied().unwrap_or(Fate::Moves);
    (a.role, &a.from, a.note, a.outage.is_some(), a_more.is_in_scope, worst(a_more))
        == (b.role, &b.from, b.note, b.outage.is_some(), b_more.is_in_scope, worst(b_more))
}

impl<'a> Order<'a> {
    pub fn entries(&self, hop: usize, turns: Range<usize>) -> Vec<Entry<'a>> {
        let entry = |turn: usize| {
            let place = if hop == 0 { *self.first_hop.get(turn)? } else { turn };
            Some((
                self.summary.proposal.plan.hops.get(hop)?.nodes.get(place)?,
                self.summary.nodes.get(hop)?.get(place)?,
            ))
        };
        turns.filter_map(entry).collect()
    }

    pub fn add_rows(&self, rows: &mut Rows) {
        let hops = &self.summary.proposal.plan.hops;
        for (index, hop) in hops.iter().enumerate() {
            let name = match &hop.to {
                Some(to) if hops.len() > 1 => format!("Hop {} of {}: {to}", index + 1, hops.len()),
                _ => "Order".into(),
            };
            let fold = Fold::Hop(index);
            let heading =
                rows.arrow(&fold).then(Tone::Heading, name).muted(format!("  {}", count(hop.nodes.len(), "node")));
            let is_open = rows.is_open(&fold);
            rows.section(heading, Some(Item::Fold(fold)));
            if !rows.filter.is_on() {
                rows.keep_heading();
            }
            rows.block(None, |page| page.indented(Tone::Info, hop.note.as_deref().unwrap_or_default()));
            if is_open {
                let titles = ["#", "NODE", "ROLE", "FROM", "POOL", "ZONE"].map(|title| Line::of(Tone::Muted, title));
                rows.subheading(self.in_columns(Line::default(), titles).muted("DRAIN"));
                self.add_nodes(index, hop.nodes.len(), rows);
            }
        }
    }

    fn add_nodes(&self, hop: usize, nodes: usize, rows: &mut Rows) {
        let mut turn = 0;
        for like in self.entries(hop, 0..nodes).chunk_by(are_alike) {
            let turns = turn..turn + like.len();
            turn = turns.end;
            if let [(first, _), ..] = like
                && like.len() >= FOLDED_FROM
                && !rows.filter.is_on()
            {
                let fold = Fold::Nodes(hop, first.name.clone());
                let is_open = rows.is_open(&fold);
                rows.push(Row::Nodes { item: Item::Fold(fold), hop, turns: turns.clone() });
                if !is_open {
                    continue;
                }
            }
            for ((node, more), turn) in like.iter().zip(turns) {
                if rows.filter.passes(&more.text) {
                    rows.push(Row::Nodes { item: Item::Node(hop, node.name.clone()), hop, turns: turn..turn + 1 });
                }
            }
        }
    }

    fn name_width(&self) -> usize {
        self.facts.derived.names.column(self.width.saturating_sub(52).clamp(12, 32))
    }

    /// The columns that do not fit, or that no node has a value for, are left out.
    fn in_columns(&self, mark: Line, cells: [Line; 6]) -> Line {
        let digits = self.facts.view.snapshot.nodes.len().to_string().len();
        let name = self.name_width().max(digits + 8);
        let groups = self.facts.derived.fleet.groups(Default::default());
        let version = groups.iter().map(|group| group.id.reported.len()).max().unwrap_or(0);
        let [pool, zone, ..] = self.facts.derived.fleet.description_widths.map(|widest| widest.min(16));
        // Servers come first in a hop.
        let firsts = self.summary.proposal.plan.hops.iter().filter_map(|hop| hop.nodes.first());
        let role = if firsts.map(|node| node.role).all(|role| role == Role::Worker) {
            Role::Worker
        } else {
            Role::ControlPlane
        };
        let widths = [2 * digits + 1, name, role.to_string().len(), version, pool, zone];
        let mut line = mark.pad(2);
        for (column, (cell, width)) in cells.into_iter().zip(widths).enumerate() {
            let end = line.width() + width.max(4) + 2;
            if column < 3 || (width > 0 && end + DRAIN_WIDTH <= self.width) {
                line = line.join(cell.clip(width.max(4))).pad(end);
            }
        }
        line
    }

    /// `arrow` is a fold's.
    pub fn line(&self, hop: usize, turns: Range<usize>, arrow: Option<Line>) -> Line {
        let entries = self.entries(hop, turns.clone());
        let Some((first, more)) = entries.first() else { return Line::default() };
        let statuses = || {
            let armed = entries.iter().filter(|_| hop == 0 && self.facts.shows_armed_plan());
            armed.filter_map(|(node, _)| self.facts.derived.progress.of_node(&node.name))
        };
        let status = statuses().max_by_key(|status| urgency(*status)).map(wording::status);
        let mark = status.map(|((tone, symbol), _)| Line::of(tone, symbol)).unwrap_or_default();
        let common = |value: fn(&PlannedNode) -> &Text| {
            let is_common = entries.iter().all(|(_, other)| value(other) == value(more));
            Line::of(Tone::Muted, if is_common { value(more).as_str() } else { "mixed" })
        };
        let (turn, name) = match arrow {
            Some(arrow) => {
                (format!("{}-{}", turns.start + 1, turns.end), arrow.then(Tone::Heading, count(entries.len(), "node")))
            }
            None => {
                (turns.end.to_string(), Line::of(Tone::Plain, self.facts.node_name(&first.name, self.name_width())))
            }
        };
        let cells = [
            Line::of(Tone::Muted, turn),
            name,
            Line::of(Tone::Muted, first.role),
            Line::of(Tone::Muted, &first.from),
            common(|node| &node.pool),
            common(|node| &node.zone),
        ];
        let mut fates = Fates::new();
        entries
            .iter()
            .flat_map(|(_, node)| &node.fates)
            .for_each(|(fate, pods)| *fates.entry(*fate).or_default() += pods);
        let done = statuses().filter(|status| *status == StepStatus::Done).count();
        let notes = [
            (!more.is_in_scope).then(|| Line::of(Tone::Muted, "beyond the scope")),
            (entries.len() > 1 && done > 0).then(|| Line::of(Tone::Good, format!("{done} done"))),
            first.outage.as_ref().map(|_| signed(WARNING, "outage")),
            Some(forecast::pods_leaving_briefly(&fates)),
            first.note.map(|note| Line::of(Tone::Info, note)),
        ];
        self.in_columns(mark, cells).join(spaced(notes.into_iter().flatten()))
    }
}
