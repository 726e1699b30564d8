//! When to try a failed read again, and when its failure becomes a verdict.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::ApiError;
use crate::model::ReadState;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Short enough to be live again soon after a server's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// For an answer that is unlikely to change: a missing permission, a kind that is not served.
const LONGEST_PAUSE_AFTER_VERDICT: Duration = Duration::from_secs(60);
/// A starting server answers 403 until it has read its roles, and 404 until it has read its CRDs.
const START_UP: Duration = Duration::from_secs(30);
const TRIES: u32 = 3;
/// A server under load sheds requests for a while, and says when to come back.
const TRIES_WHEN_THROTTLED: u32 = 8;

/// The failures in a row of one source.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    since: Option<Instant>,
}

impl Retry {
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Counts a failure, and gives the state that it has earned, if any.
    /// `doubtful` says that the kind could be read before, or that the server is still starting.
    pub fn fail(&mut self, error: &ApiError, doubtful: bool) -> Option<ReadState> {
        self.failures = self.failures.saturating_add(1);
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        match error.code() {
            Some(501) => Some(ReadState::NotCollected),
            _ if doubtful && lasted < START_UP => None,
            Some(404) => Some(ReadState::NotServed),
            Some(429) if self.failures < TRIES_WHEN_THROTTLED => None,
            _ if self.failures < TRIES => None,
            Some(403) => Some(ReadState::Forbidden),
            _ => Some(ReadState::Failed(error.to_string().into())),
        }
    }

    /// It doubles with each failure. The jitter keeps the kinds from coming back together.
    pub fn pause(&self, settled: bool) -> Duration {
        let longest = if settled { LONGEST_PAUSE_AFTER_VERDICT } else { LONGEST_PAUSE };
        let doubled = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures.saturating_sub(1)));
        doubled.min(longest).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
