//! The run: its pure engine, and the session that performs the engine's effects. It never touches the terminal.

mod alert;
mod answer;
mod command;
pub mod engine;
pub mod estimate;
mod event;
mod fix_offers;
mod hold;
mod journal;
mod lock;
mod notices;
mod notify;
pub mod planner;
mod probe_plan;
mod propose;
mod saved_plan;
mod session;
mod settings;
pub mod unattended;
mod view;

pub use alert::{Alert, AlertKind, LastAlert};
pub use answer::{Answer, Caution, Choice, ChoiceSpec, OperatorDecision, RequiredInput};
pub use command::*;
pub use event::*;
pub use fix_offers::{FixOffer, FixStage};
pub use hold::*;
pub use journal::{StoredSettings, history, pace, stored_settings, tasks_directory};
pub use notices::*;
pub use notify::notify;
pub use probe_plan::{ProbePlan, missing_probe_permissions};
pub use propose::permissions;
pub use saved_plan::{PlanChanges, PlanFacts, SavedPlan};
pub use session::{Backend, Session, SessionSettings, Setup};
pub use settings::*;
pub use view::*;
#[cfg(any(test, fuzzing))]
pub use {journal::fuzz as fuzz_journal, lock::fuzz as fuzz_lease};
