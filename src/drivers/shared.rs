//! Small things that several drivers use.

use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};

use crate::checks::{Finding, Fix, Id, Severity};

/// The caveat of a driver that saves nothing first.
pub const NO_SNAPSHOT: &str = "upkeel takes no datastore snapshot here: take one yourself before arming";

pub fn blocker(id: Id, title: impl Into<String>, evidence: impl IntoIterator<Item = String>, fix: Fix) -> Finding {
    Finding { evidence: evidence.into_iter().collect(), fix, ..Finding::new(id, Severity::Blocker, title) }
}

/// Nothing that the drivers keep under a lock is left half changed by a panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Twelve hex digits that stand for `text` in a name of limited length.
pub fn short_digest(text: &str) -> String {
    Sha256::digest(text).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}
