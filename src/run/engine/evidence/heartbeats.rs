//! Whether kubelets are alive. A Lease must be seen to change: its time is never compared with a clock, and `Ready`
//! outlives a kubelet by most of a minute.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::Text;

/// A kubelet renews every 10 s, so it has missed a renewal.
const SILENT_FROM: Duration = Duration::from_secs(20);
/// With no read for this long, a silence may be ours and not the kubelet's.
const READ_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Alive,
    /// It has not been watched for long enough, or its Lease cannot be read.
    Unknown,
    Silent(Duration),
    /// A virtual node may have none.
    NoLease,
}

#[derive(Default)]
pub struct Heartbeats(BTreeMap<Text, Heartbeat>);

struct Heartbeat {
    renew_time: Option<Text>,
    /// Of the latest read.
    asked: Duration,
    answered: Duration,
    /// The latest change, or else the first read.
    quiet_since: Duration,
    /// The latest renewal came after this.
    renewed_after: Option<Duration>,
}

impl Heartbeats {
    pub fn see(&mut self, node: Text, renew_time: Option<Text>, asked: Duration, now: Duration) {
        // After a gap, a change says only that the kubelet lived at some time in it.
        let earlier = self.0.get(&node).filter(|earlier| asked <= earlier.answered + READ_WITHIN);
        let (quiet_since, renewed_after) = match earlier {
            Some(earlier) if renew_time.is_some() && renew_time != earlier.renew_time => (now, Some(earlier.asked)),
            Some(earlier) => (earlier.quiet_since, earlier.renewed_after),
            None => (now, None),
        };
        self.0.insert(node, Heartbeat { renew_time, asked, answered: now, quiet_since, renewed_after });
    }

    pub fn last_read(&self, node: &Text) -> Option<Duration> {
        Some(self.0.get(node)?.answered)
    }

    pub fn liveness(&self, node: &Text, now: Duration) -> Liveness {
        let Some(beat) = self.0.get(node).filter(|beat| now <= beat.answered + READ_WITHIN) else {
            return Liveness::Unknown;
        };
        let silence = beat.asked.saturating_sub(beat.quiet_since);
        if beat.renew_time.is_none() {
            Liveness::NoLease
        } else if silence >= SILENT_FROM {
            Liveness::Silent(silence)
        } else if beat.renewed_after.is_some() && now < beat.quiet_since + SILENT_FROM {
            Liveness::Alive
        } else {
            Liveness::Unknown
        }
    }

    pub fn renewed_since(&self, node: &Text, moment: Duration) -> bool {
        self.0.get(node).and_then(|beat| beat.renewed_after).is_some_and(|after| after >= moment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Duration {
        Duration::from_secs(second)
    }

    fn watched(reads: impl IntoIterator<Item = (u64, u64)>) -> Heartbeats {
        let mut beats = Heartbeats::default();
        for (second, renewal) in reads {
            beats.see("n".into(), Some(renewal.to_string().into()), at(second), at(second));
        }
        beats
    }

    #[test]
    fn one_read_proves_nothing_and_a_change_proves_life_for_a_while() {
        let node = Text::new("n");
        assert_eq!(watched([(0, 1)]).liveness(&node, at(0)), Liveness::Unknown);
        let beats = watched([(0, 1), (2, 2), (12, 2), (21, 2)]);
        assert_eq!(beats.liveness(&node, at(21)), Liveness::Alive);
        assert_eq!(beats.liveness(&node, at(23)), Liveness::Unknown);
        assert_eq!(watched([(0, 1), (2, 2), (12, 2), (23, 2)]).liveness(&node, at(23)), Liveness::Silent(at(21)));
    }

    #[test]
    fn a_renewal_counts_as_after_a_moment_only_if_the_old_value_was_read_after_it() {
        let node = Text::new("n");
        assert!(!watched([(4, 1), (6, 2)]).renewed_since(&node, at(5)));
        assert!(watched([(4, 1), (5, 1), (6, 2)]).renewed_since(&node, at(5)));
    }

    #[test]
    fn a_change_across_a_gap_in_the_reads_proves_nothing() {
        assert_eq!(watched([(0, 1), (300, 2)]).liveness(&"n".into(), at(300)), Liveness::Unknown);
    }
}
