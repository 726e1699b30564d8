//! The full-screen console.

use crate::model::Target;
use crate::run::{Ending, Session};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `--to`: `u` then does not ask for the version.
    pub target: Option<Target>,
    pub theme: Option<String>,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {} // SKELETON

/// Runs until the operator quits or a signal comes. It returns how the last run ended, if there was one.
pub async fn run(_session: Session, _options: Options) -> anyhow::Result<Option<Ending>> {
    anyhow::bail!("SKELETON")
}
