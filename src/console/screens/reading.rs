//! The keys for reading text that grows: a pod's log, or the run's.

use crate::console::keys::KeyAction;
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Intent};
use crate::console::widgets::Tail;
use crate::model::text::count;

const LINES_COPIED: usize = 200;

pub fn offers(tail: &Tail, is_following: bool) -> Vec<AvailableAction> {
    let mut offers = vec![KeyAction::Up.shown("scroll"), KeyAction::Filter.shown("search")];
    if tail.is_searched() {
        offers.extend([KeyAction::NextMatch.shown("next"), KeyAction::PreviousMatch.hidden()]);
    }
    offers.push(KeyAction::Follow.shown(if is_following { "pause" } else { "follow" }));
    offers.push(KeyAction::Wrap.shown(if tail.wraps() { "unwrap" } else { "wrap" }));
    offers.extend([KeyAction::Copy, KeyAction::Fold, KeyAction::Unfold].map(KeyAction::hidden));
    offers
}

pub fn act(tail: &mut Tail, action: KeyAction) -> Vec<Intent> {
    match action {
        KeyAction::Filter => vec![Intent::Prompt(PromptKind::Search)],
        KeyAction::Copy => {
            let lines = tail.last_lines(LINES_COPIED);
            vec![Intent::Copy { what: format!("the last {}", count(lines.len(), "line")), text: lines.join("\n") }]
        }
        _ => {
            tail.act(action);
            Vec::new()
        }
    }
}
