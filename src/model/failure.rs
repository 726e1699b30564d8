//! Whether a pod is failing, and how.

use std::time::Duration;

use super::time::elapsed;
use super::{ContainerStatus, Pod, Terminated, Text, Timestamp};

/// The kubelet forgets a container's back-off once it has run this long.
const BACK_OFF_MEMORY: Duration = Duration::from_secs(600);
/// A container has recovered once it has been ready for twice as long as before its crash, within these bounds.
const RECOVERED_AFTER: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(120));
/// New nodes and autoscalers need a minute or two.
const SLOW_START: Duration = Duration::from_secs(180);
/// One failed pull is normal.
const PULL_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    Crashloop,
    ImagePull,
    /// The container cannot be created, as when a ConfigMap is missing.
    CannotStart,
    Unschedulable,
    StuckPending,
    /// Running, and not ready for a long time.
    Unready,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    /// Empty if the fault is the whole pod's.
    pub container: Text,
    /// The word that `kubectl get pods` would show.
    pub reason: Text,
    pub message: Text,
    pub restarts: u32,
    pub last_exit: Option<Terminated>,
}

impl Pod {
    /// Whether [`Self::failure`] could find something, at any time.
    pub fn is_doubtful(&self) -> bool {
        let has_stopped = |status: &ContainerStatus| {
            let exit = status.state.terminated.as_deref().or(status.last_state.terminated.as_deref());
            status.state.waiting.is_some() || exit.is_some_and(|exit| exit.exit_code != 0)
        };
        !self.is_ready() || self.is_finished() || self.container_statuses().any(has_stopped)
    }

    /// Finished and terminating pods are not failing: their Job or their deletion is judged instead.
    pub fn failure(&self, now: Timestamp) -> Option<Failure> {
        if self.is_finished() || self.is_terminating() {
            return None;
        }
        let since = |then: Option<Timestamp>| then.map_or(Duration::MAX, |then| elapsed(then, now));
        let age = since(self.metadata.creation_timestamp);
        if let Some(failure) = self.container_statuses().find_map(|status| container_failure(status, age, now)) {
            return Some(failure);
        }
        if age < SLOW_START || self.is_ready() {
            return None;
        }
        let blamed = self.container_statuses().find(|status| !status.ready);
        let waiting = blamed.and_then(|status| status.state.waiting.as_deref());
        let ready = self.status.conditions.of_type("Ready");
        let (kind, reason, message) = match self.status.conditions.of_type("PodScheduled") {
            Some(unscheduled) => (FailureKind::Unschedulable, "Unschedulable".into(), unscheduled.message.clone()),
            None if self.status.phase == "Pending" => {
                let (reason, message) =
                    waiting.map_or(("Pending".into(), Text::default()), |w| (w.reason.clone(), w.message.clone()));
                (FailureKind::StuckPending, reason, message)
            }
            None if since(ready?.last_transition_time) >= SLOW_START => {
                (FailureKind::Unready, "NotReady".into(), ready?.message.clone())
            }
            None => return None,
        };
        let container = blamed.map(|status| status.name.clone()).unwrap_or_default();
        let last_exit = blamed.and_then(|status| status.last_state.terminated.as_deref().cloned());
        Some(Failure { kind, container, reason, message, restarts: self.restarts(), last_exit })
    }
}

fn container_failure(status: &ContainerStatus, pod_age: Duration, now: Timestamp) -> Option<Failure> {
    let waiting = status.state.waiting.as_deref();
    let last_exit = status.state.terminated.as_deref().or(status.last_state.terminated.as_deref());
    let kind = match waiting.map(|waiting| waiting.reason.as_str()) {
        Some("CrashLoopBackOff") => FailureKind::Crashloop,
        Some("ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull") => FailureKind::ImagePull,
        Some("ErrImagePull") if pod_age >= PULL_RETRY => FailureKind::ImagePull,
        Some("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError") => FailureKind::CannotStart,
        _ if last_exit.is_some_and(|exit| is_between_back_offs(status, exit, now)) => FailureKind::Crashloop,
        _ => return None,
    };
    Some(Failure {
        kind,
        container: status.name.clone(),
        reason: match waiting {
            Some(waiting) if kind != FailureKind::Crashloop => waiting.reason.clone(),
            _ => "CrashLoopBackOff".into(),
        },
        message: waiting.map(|waiting| waiting.message.clone()).unwrap_or_default(),
        restarts: status.restart_count,
        last_exit: last_exit.cloned(),
    })
}

/// Between back-offs a crashlooping container reads as running or terminated. A reboot also ends a container that has
/// many restarts behind it, but after a long run, or with the reason `Unknown`.
fn is_between_back_offs(status: &ContainerStatus, exit: &Terminated, now: Timestamp) -> bool {
    let Some(finished) = exit.finished_at else { return false };
    let ran_for = exit.started_at.map(|started| elapsed(started, finished));
    let short_run = ran_for.is_none_or(|ran_for| ran_for < BACK_OFF_MEMORY);
    let (soonest, latest) = RECOVERED_AFTER;
    let must_last = ran_for.map_or(latest, |ran_for| ran_for.saturating_mul(2).clamp(soonest, latest));
    let up_for = status.state.running.as_ref().and_then(|running| running.started_at).map(|then| elapsed(then, now));
    let recovered = status.ready && up_for.is_none_or(|up_for| up_for >= must_last);
    status.restart_count >= 3
        && exit.exit_code != 0
        && exit.reason != "Unknown"
        && short_run
        && elapsed(finished, now) < BACK_OFF_MEMORY
        && !recovered
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    const NOW: i64 = 1_800_000_000;

    fn ago(seconds: i64) -> Timestamp {
        Timestamp::from_second(NOW - seconds).unwrap()
    }

    fn kind(age: i64, status: Value) -> Option<FailureKind> {
        let pod: Pod =
            serde_json::from_value(json!({"metadata": {"creationTimestamp": ago(age)}, "status": status})).unwrap();
        let failure = pod.failure(ago(0));
        assert!(failure.is_none() || pod.is_doubtful());
        failure.map(|failure| failure.kind)
    }

    fn restarted(up_for: i64, ran_for: i64, reason: &str) -> Value {
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{
            "ready": true, "restartCount": 8, "state": {"running": {"startedAt": ago(up_for)}},
            "lastState": {"terminated":
                {"exitCode": 1, "reason": reason, "startedAt": ago(up_for + 60 + ran_for), "finishedAt": ago(up_for + 60)}},
        }]})
    }

    #[test]
    fn a_crashloop_is_seen_in_an_init_container_and_between_back_offs() {
        let init = json!({"phase": "Pending", "initContainerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
        assert_eq!(kind(20, init), Some(FailureKind::Crashloop));
        assert_eq!(kind(9000, restarted(3, 5, "Error")), Some(FailureKind::Crashloop));
    }

    #[test]
    fn a_recovery_a_reboot_and_one_crash_after_a_long_run_are_not_crashloops() {
        assert_eq!(kind(9000, restarted(300, 5, "Error")), None);
        assert_eq!(kind(9000, restarted(3, 5, "Unknown")), None);
        assert_eq!(kind(9000, restarted(3, 7000, "Error")), None);
    }

    #[test]
    fn a_recovery_takes_a_minute_or_twice_the_run_before_the_crash() {
        assert_eq!(kind(9000, restarted(59, 5, "Error")), Some(FailureKind::Crashloop));
        assert_eq!(kind(9000, restarted(60, 5, "Error")), None);
        assert_eq!(kind(9000, restarted(99, 50, "Error")), Some(FailureKind::Crashloop));
        assert_eq!(kind(9000, restarted(120, 400, "Error")), None);
    }

    #[test]
    fn pending_is_a_fault_only_once_it_lasts() {
        let status = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]});
        assert_eq!(kind(20, status.clone()), None);
        assert_eq!(kind(900, status), Some(FailureKind::Unschedulable));
    }
}
