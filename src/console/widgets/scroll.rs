//! Where a list stands.

use std::ops::Range;

use crate::console::keys::KeyAction;

/// The rows in sight. Only drawing knows how many fit, so it returns a new one for the next key to start from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scroll {
    top: usize,
    height: usize,
    len: usize,
}

impl Scroll {
    /// Moved as little as it takes to show `selected` and no row past the end.
    pub fn fitted(self, len: usize, height: usize, selected: Option<usize>) -> Self {
        let mut top = self.top;
        if let Some(selected) = selected {
            let margin = usize::from(height > 4);
            top = top.min(selected.saturating_sub(margin)).max((selected + margin + 1).saturating_sub(height));
        }
        Self { top: top.min(len.saturating_sub(height)), height, len }
    }

    pub fn rows(self) -> Range<usize> {
        self.top..self.len.min(self.top + self.height)
    }

    /// Where a movement key leads from `index`, in a list that ends at `last`.
    pub fn step(&self, action: KeyAction, index: usize, last: usize) -> usize {
        let page = self.height.saturating_sub(1).max(1);
        match action {
            KeyAction::Up => index.saturating_sub(1),
            KeyAction::Down => index.saturating_add(1),
            KeyAction::PageUp => index.saturating_sub(page),
            KeyAction::PageDown => index.saturating_add(page),
            KeyAction::Top => 0,
            KeyAction::Bottom => last,
            _ => index,
        }
        .min(last)
    }

    /// Moves text that has no cursor.
    pub fn slide(&mut self, action: KeyAction) {
        self.top = self.step(action, self.top, self.len.saturating_sub(self.height));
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
