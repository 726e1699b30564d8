//! The plan's rows, and the cursor among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::page::{self, Item, Row};
use crate::checks::Finding;
use crate::console::derived::PlanSummary;
use crate::console::facts::Facts;
use crate::console::keys::KeyAction;
use crate::console::panes::subject::Subject;
use crate::console::screen::Intent;
use crate::console::widgets::Cursor;
use crate::plan::NodePlan;
use crate::run::{Amendment, Command, Proposal};

#[derive(Default)]
pub struct PlanList {
    /// The last plan that was ready. It stays in sight while a changed one is being made.
    shown: Option<Arc<PlanSummary>>,
    /// The first hop's nodes, by their places in `shown`. The operator's moves count before the new plan comes.
    order: Vec<usize>,
    /// The hops that the operator has opened, or for the first, closed.
    toggled: BTreeSet<usize>,
    rows: Vec<Row>,
    /// The width that the rows were made for, or `None` if they are out of date.
    laid_out: Option<u16>,
    cursor: Cursor<Item>,
}

impl PlanList {
    pub fn proposal(&self) -> Option<&Proposal> {
        self.shown.as_ref().map(|shown| &*shown.proposal)
    }

    pub fn show(&mut self, plan_summary: Option<Arc<PlanSummary>>) {
        if self.shown.as_ref().map(Arc::as_ptr) != plan_summary.as_ref().map(Arc::as_ptr) {
            self.shown = plan_summary;
            self.laid_out = None;
            let first = self.proposal().and_then(|proposal| proposal.plan.hops.first());
            self.order = (0..first.map_or(0, |hop| hop.nodes.len())).collect();
        }
    }

    pub fn at(&self) -> usize {
        self.cursor.find(&self.rows, |row, item| row.item() == Some(item))
    }

    /// The one under the cursor.
    pub fn item(&self) -> Option<&Item> {
        self.rows.get(self.at())?.item()
    }

    pub fn finding(&self) -> Option<&Finding> {
        let Item::Finding(id, first) = self.item()? else { return None };
        self.proposal()?.findings.iter().find(|finding| finding.id == *id && finding.objects.first() == first.as_ref())
    }

    pub fn node(&self) -> Option<&NodePlan> {
        let Item::Node(hop, name) = self.item()? else { return None };
        self.proposal()?.plan.hops.get(*hop)?.nodes.iter().find(|node| node.name == *name)
    }

    pub fn subject(&self) -> Option<Subject> {
        self.finding().map(Subject::finding).or_else(|| self.node().map(forecast))
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn move_cursor(&mut self, to: usize) {
        self.cursor.put(to, self.rows.get(to).and_then(Row::item).cloned());
    }

    pub fn toggle(&mut self, hop: usize) {
        self.toggled = &self.toggled ^ &BTreeSet::from([hop]);
        self.laid_out = None;
    }

    pub fn lay_out(&mut self, facts: &Facts, width: u16) {
        if self.laid_out != Some(width) {
            let rows = self.shown.as_ref().map(|shown| page::rows(facts, shown, &self.order, &self.toggled, width));
            self.rows = rows.unwrap_or_default();
            self.laid_out = Some(width);
        }
    }

    pub fn reorder(&mut self, action: KeyAction) -> Option<Intent> {
        let &Row::Node { turn: from, .. } = self.rows.get(self.at())? else { return None };
        let shown = self.shown.clone()?;
        let node = |place: &usize| shown.proposal.plan.hops.first()?.nodes.get(*place);
        let role = |turn: usize| self.order.get(turn).and_then(node).map(|node| node.role);
        let to = if action == KeyAction::Earlier { from.wrapping_sub(1) } else { from + 1 };
        if role(to).is_none() || role(to) != role(from) {
            return Some(Intent::say("A node moves only within its role: etcd, then the control plane, then workers."));
        }
        self.order.swap(from, to);
        self.laid_out = None;
        let names = self.order.iter().filter_map(node).map(|node| node.name.clone()).collect();
        Some(Intent::send(Command::Amend(Amendment::Order(names))))
    }
}

pub fn forecast(node: &NodePlan) -> Subject {
    Subject::Forecast(Box::new(node.clone()))
}
