//! The plan's rows, and the cursor among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::order::Order;
use super::page;
use super::rows::{Fold, Item, Row, Rows};
use crate::checks::Finding;
use crate::console::derived::plan_summary::PlanSummary;
use crate::console::facts::Facts;
use crate::console::filter::Filter;
use crate::console::keys::KeyAction;
use crate::console::panes::subject::Subject;
use crate::console::screen::Intent;
use crate::console::widgets::{Cursor, Line};
use crate::model::{Role, Text};
use crate::plan::NodePlan;
use crate::run::{Amendment, Command, Proposal};

#[derive(Default)]
pub struct PlanList {
    /// The last plan that was ready. It stays in sight while a changed one is being made.
    shown: Option<Arc<PlanSummary>>,
    /// See [`Order::first_hop`].
    order: Vec<usize>,
    toggled: BTreeSet<Fold>,
    filter: Filter,
    rows: Vec<Row>,
    width: usize,
    is_laid_out: bool,
    cursor: Cursor<Item>,
}

impl PlanList {
    pub fn proposal(&self) -> Option<&Proposal> {
        self.shown.as_ref().map(|shown| &*shown.proposal)
    }

    pub fn show(&mut self, plan_summary: Option<Arc<PlanSummary>>) {
        if self.shown.as_ref().map(Arc::as_ptr) != plan_summary.as_ref().map(Arc::as_ptr) {
            self.shown = plan_summary;
            self.is_laid_out = false;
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

    /// Those that the cursor's row stands for. In a search, a hop's row stands for all that it has found there.
    pub fn workers(&self, facts: &Facts) -> Vec<Text> {
        let (at, Some(order)) = (self.at(), self.order(facts)) else { return Vec::new() };
        let rows = self.rows.iter().enumerate().filter_map(|(index, row)| match row {
            Row::Nodes { hop, turns, .. } => Some((index, *hop, turns.clone())),
            Row::Text(..) => None,
        });
        let found_in = self.item().filter(|_| self.filter.is_on());
        let meant = rows.filter(|(index, hop, _)| *index == at || found_in == Some(&Item::Fold(Fold::Hop(*hop))));
        let nodes = meant.flat_map(|(_, hop, turns)| order.entries(hop, turns)).map(|(node, _)| node);
        nodes.filter(|node| node.role == Role::Worker).map(|node| node.name.clone()).collect()
    }

    pub fn subject(&self) -> Option<Subject> {
        self.finding().map(Subject::finding).or_else(|| self.node().map(forecast))
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    fn order<'a>(&'a self, facts: &'a Facts) -> Option<Order<'a>> {
        Some(Order { facts, summary: self.shown.as_deref()?, first_hop: &self.order, width: self.width })
    }

    pub fn line(&self, facts: &Facts, index: usize) -> Line {
        match (self.rows.get(index), self.order(facts)) {
            (Some(Row::Text(line, _)), _) => line.clone(),
            (Some(Row::Nodes { item, hop, turns }), Some(order)) => {
                let rows = Rows::new(self.width, &self.filter, &self.toggled);
                order.line(*hop, turns.clone(), if let Item::Fold(fold) = item { Some(rows.arrow(fold)) } else { None })
            }
            _ => Line::default(),
        }
    }

    pub fn move_cursor(&mut self, to: usize) {
        self.cursor.put(to, self.rows.get(to).and_then(Row::item).cloned());
    }

    pub fn toggle(&mut self, fold: Fold) {
        self.toggled = &self.toggled ^ &BTreeSet::from([fold]);
        self.is_laid_out = false;
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn search(&mut self, text: &str) {
        self.filter = Filter::new(text);
        self.cursor = Cursor::default();
        self.is_laid_out = false;
    }

    pub fn lay_out(&mut self, facts: &Facts, width: usize) {
        if !self.is_laid_out || self.width != width {
            (self.is_laid_out, self.width) = (true, width);
            let mut rows = Rows::new(width, &self.filter, &self.toggled);
            self.order(facts).inspect(|order| page::add_rows(order, &mut rows));
            self.rows = rows.all;
        }
    }

    pub fn reorder(&mut self, action: KeyAction) -> Option<Intent> {
        let Row::Nodes { turns, .. } = self.rows.get(self.at())? else { return None };
        let (from, shown) = (turns.start, self.shown.clone()?);
        let node = |place: &usize| shown.proposal.plan.hops.first()?.nodes.get(*place);
        let role = |turn: usize| self.order.get(turn).and_then(node).map(|node| node.role);
        let to = if action == KeyAction::Earlier { from.wrapping_sub(1) } else { from + 1 };
        if role(to).is_none() || role(to) != role(from) {
            return Some(Intent::say("A node moves only within its role: etcd, then the control plane, then workers."));
        }
        self.order.swap(from, to);
        self.is_laid_out = false;
        let names: Vec<Text> = self.order.iter().filter_map(node).map(|node| node.name.clone()).collect();
        // The node may now be among like ones, and must not vanish into their fold.
        self.toggled.extend(names.iter().map(|name| Fold::Nodes(0, name.clone())));
        Some(Intent::send(Command::Amend(Amendment::Order(names))))
    }
}

pub fn forecast(node: &NodePlan) -> Subject {
    Subject::Forecast(Box::new(node.clone()))
}
