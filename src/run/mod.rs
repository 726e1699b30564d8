//! The run: its pure engine, and the session that performs the engine's effects. It never touches the terminal.

mod command;
pub mod engine;
mod event;
mod hold;
mod journal;
mod lock;
mod probe_plan;
mod propose;
mod session;
mod settings;
mod view;

pub use command::*;
pub use event::*;
pub use hold::*;
pub use journal::{history, stored_settings};
pub use probe_plan::{ProbePlan, missing_probe_permissions};
pub use propose::resolve_target;
pub use session::{Backend, Session, Setup};
pub use settings::*;
pub use view::*;
