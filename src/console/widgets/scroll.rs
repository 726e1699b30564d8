//! Where a list stands.

use std::cell::Cell;
use std::ops::Range;

use crate::console::keys::Action;

/// The rows in sight. Only drawing knows how many fit, so it leaves that here for the next key.
#[derive(Debug, Default)]
pub struct Scroll {
    top: Cell<usize>,
    height: Cell<usize>,
    len: Cell<usize>,
}

impl Scroll {
    pub fn window(&self, len: usize, height: usize, selected: Option<usize>) -> Range<usize> {
        let mut top = self.top.get();
        if let Some(selected) = selected {
            let margin = usize::from(height > 4);
            top = top.min(selected.saturating_sub(margin)).max((selected + margin + 1).saturating_sub(height));
        }
        top = top.min(len.saturating_sub(height));
        self.top.set(top);
        self.height.set(height);
        self.len.set(len);
        top..len.min(top + height)
    }

    /// Where a movement key leads from `index`, in a list that ends at `last`.
    pub fn step(&self, action: Action, index: usize, last: usize) -> usize {
        let page = self.height.get().saturating_sub(1).max(1);
        match action {
            Action::Up => index.saturating_sub(1),
            Action::Down => index.saturating_add(1),
            Action::PageUp => index.saturating_sub(page),
            Action::PageDown => index.saturating_add(page),
            Action::Top => 0,
            Action::Bottom => last,
            _ => index,
        }
        .min(last)
    }

    /// Moves text that has no cursor.
    pub fn slide(&mut self, action: Action) {
        self.top.set(self.step(action, self.top.get(), self.len.get().saturating_sub(self.height.get())));
    }
}

/// It follows its object when rows move, and keeps its place when the object goes.
#[derive(Debug)]
pub struct Cursor<K> {
    object: Option<K>,
    index: usize,
}

impl<K> Default for Cursor<K> {
    fn default() -> Self {
        Self { object: None, index: 0 }
    }
}

impl<K> Cursor<K> {
    pub fn find<R>(&self, rows: &[R], is: impl Fn(&R, &K) -> bool) -> usize {
        let followed = self.object.as_ref().and_then(|object| match rows.get(self.index) {
            Some(row) if is(row, object) => Some(self.index),
            _ => rows.iter().position(|row| is(row, object)),
        });
        followed.unwrap_or(self.index.min(rows.len().saturating_sub(1)))
    }

    pub fn put(&mut self, index: usize, object: Option<K>) {
        *self = Self { object, index };
    }
}
