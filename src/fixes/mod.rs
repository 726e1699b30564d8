//! Applying a check's remedy: a dry run and its diff, the writes, and what undoes them.

mod apply;
mod diff;
mod edits;
mod preview;
mod record;
mod settle;

pub use apply::apply;
pub use preview::{Preview, preview, preview_undo};
pub use record::{AppliedFix, ChangeState, FixResult};
