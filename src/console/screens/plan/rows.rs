//! The rows of a plan, and what the cursor can be on.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::checks::Id;
use crate::console::derived::costs::Cost;
use crate::console::filter::{Filter, SearchText};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page};
use crate::model::{ObjectRef, Text};
use crate::run::Amendment;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// By its id and first object.
    Finding(Id, Option<ObjectRef>),
    /// With the change that switching it makes.
    Option(Amendment),
    Fold(Fold),
    Node(usize, Text),
    LeftOut(Text),
}

/// A row that stands for others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fold {
    Hop(usize),
    /// Like nodes of a hop, by the first of them.
    Nodes(usize, Text),
    Cost(Cost),
    LeftOut,
}

pub enum Row {
    Text(Line, Option<Item>),
    /// One node, or a fold of like ones. There may be thousands, so its line is made only when it is in sight.
    Nodes {
        item: Item,
        hop: usize,
        turns: Range<usize>,
    },
}

impl Row {
    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::Text(_, item) => item.as_ref(),
            Self::Nodes { item, .. } => Some(item),
        }
    }
}

/// Gathers the rows that pass a search. A heading is kept only if something below it is.
pub struct Rows<'a> {
    pub width: usize,
    pub filter: &'a Filter,
    /// The folds that the operator has opened, or for the first hop, closed.
    toggled: &'a BTreeSet<Fold>,
    headings: Vec<Row>,
    pub all: Vec<Row>,
}

impl<'a> Rows<'a> {
    pub fn new(width: usize, filter: &'a Filter, toggled: &'a BTreeSet<Fold>) -> Self {
        Self { width, filter, toggled, headings: Vec::new(), all: Vec::new() }
    }

    /// A search looks into every fold.
    pub fn is_open(&self, fold: &Fold) -> bool {
        self.filter.is_on() || (*fold == Fold::Hop(0)) != self.toggled.contains(fold)
    }

    pub fn arrow(&self, fold: &Fold) -> Line {
        Line::of(Tone::Muted, if self.is_open(fold) { "▾ " } else { "▸ " })
    }

    pub fn section(&mut self, heading: Line, item: Option<Item>) {
        let gap = (!self.all.is_empty()).then(|| Row::Text(Line::default(), None));
        self.headings = gap.into_iter().chain([Row::Text(heading, item)]).collect();
    }

    pub fn heading(&mut self, text: &str) {
        self.section(Line::of(Tone::Heading, text), None);
    }

    /// A second line of the heading.
    pub fn subheading(&mut self, line: Line) {
        self.headings.push(Row::Text(line, None));
    }

    /// Keeps the heading even with nothing below it.
    pub fn keep_heading(&mut self) {
        self.all.append(&mut self.headings);
    }

    pub fn push(&mut self, row: Row) {
        self.keep_heading();
        self.all.push(row);
    }

    /// Lines that a search keeps or drops together. The first is the item.
    pub fn block(&mut self, mut item: Option<Item>, write: impl FnOnce(&mut Page)) {
        let mut page = Page::new(self.width);
        write(&mut page);
        let text = || Vec::from_iter(page.lines.iter().map(|(line, _)| line.text())).join(" ");
        if !self.filter.is_on() || self.filter.passes(&SearchText::of([text().as_str()])) {
            page.into_lines().for_each(|line| self.push(Row::Text(line, item.take())));
        }
    }
}
