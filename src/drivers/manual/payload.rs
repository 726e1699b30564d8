//! The node as it was when its step was planned.

use serde::{Deserialize, Serialize};

use crate::drivers::Step;
use crate::model::Text;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ManualPayload {
    pub uid: Text,
    pub boot_id: Text,
    pub os: Text,
    pub architecture: Text,
}

impl ManualPayload {
    /// Any driver's step will do, since this driver abandons a run whose own cannot be made.
    pub fn of(step: &Step) -> Self {
        step.payload().unwrap_or_default()
    }
}
