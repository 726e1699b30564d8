//! Whether pods serve. A crashlooping pod is Ready for a moment, so it takes some time of being so.
//!
//! The pods that matter to the current step are followed. For any other, its own timestamps have to do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::time::elapsed;
use crate::model::{Key, Pod, Snapshot, Text, Timestamp};
use crate::run::engine::node_facts::{self, HEALED_AFTER};

const SERVES_AFTER: Duration = Duration::from_secs(10);
/// A pod that has served and is unready for less than this has merely missed a probe.
const BLIP: Duration = Duration::from_secs(10);
/// The most that a pod which has gone wrong must be Ready for, to serve again.
pub const LONGEST_TEST: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Pods {
    now: Duration,
    cluster_time: Timestamp,
    pub serves_after: Duration,
    /// By UID.
    followed: BTreeMap<Text, Followed>,
    /// The pods that are unready, ail or have restarted of late, and the revision of the table that they are from.
    doubtful: (Option<u64>, BTreeSet<Key>),
}

#[derive(Clone)]
struct Followed {
    key: Key,
    is_on_upgraded: bool,
    restarts: u32,
    is_ready: bool,
    turned: Option<Timestamp>,
    /// It has been so since then, and for this long before.
    since: (Duration, Duration),
    /// How long it had been Ready when that last ended.
    last_spell: Duration,
    /// Since its last restart.
    has_served: bool,
    /// Since it first went wrong, until it serves again.
    ailing_since: Option<Duration>,
}

impl Pods {
    pub fn set_time(&mut self, now: Duration, snapshot: &Snapshot, soak: Duration) {
        self.now = now;
        self.cluster_time = snapshot.now;
        self.serves_after = SERVES_AFTER.min(soak);
        if self.doubtful.0 != Some(snapshot.pods.status.revision) {
            let is_doubtful = |pod: &&Pod| {
                let has_restarted =
                    || pod.restarts() > 0 && node_facts::unchanged_for(pod, snapshot.now) < LONGEST_TEST;
                (!pod.is_ready() || has_restarted()) && pod.node().is_some() && node_facts::should_serve(pod)
            };
            let keys = snapshot.pods.iter().filter(is_doubtful).map(|pod| pod.metadata.key());
            self.doubtful = (Some(snapshot.pods.status.revision), keys.collect());
        }
    }

    pub fn doubtful<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Pod> {
        self.doubtful.1.iter().filter_map(|key| snapshot.pods.get(key))
    }

    /// Follows these pods, the doubtful ones, and those that have not yet got over being so.
    pub fn follow(&mut self, snapshot: &Snapshot, pods: Vec<&Pod>, is_on_upgraded: impl Fn(&Pod) -> bool) {
        let is_unsettled =
            |it: &&Followed| !it.is_ready || it.ailing_since.is_some() || self.unchanged(it) < HEALED_AFTER;
        let unsettled = self.followed.values().filter(is_unsettled).filter_map(|it| snapshot.pods.get(&it.key));
        let all = pods.into_iter().chain(self.doubtful(snapshot)).chain(unsettled);
        self.followed = all.map(|pod| (pod.metadata.uid.clone(), self.update(pod, is_on_upgraded(pod)))).collect();
        let ailing = self.followed.values().filter(|it| it.is_ready && it.ailing_since.is_some());
        let ailing = ailing.filter(|it| snapshot.pods.get(&it.key).is_some_and(node_facts::should_serve));
        self.doubtful.1.extend(ailing.map(|it| it.key.clone()));
    }

    fn look_at(&self, pod: &Pod) -> Followed {
        self.update(pod, self.followed.get(&pod.metadata.uid).is_some_and(|it| it.is_on_upgraded))
    }

    fn update(&self, pod: &Pod, is_on_upgraded: bool) -> Followed {
        let (restarts, is_ready) = (pod.restarts(), pod.is_ready());
        let turned = pod.status.conditions.of_type("Ready").and_then(|ready| ready.last_transition_time);
        let mut it = self.followed.get(&pod.metadata.uid).cloned().unwrap_or_else(|| Followed {
            key: pod.metadata.key(),
            is_on_upgraded,
            restarts,
            is_ready,
            turned,
            since: (self.now, node_facts::unchanged_for(pod, self.cluster_time)),
            last_spell: Duration::ZERO,
            has_served: !is_ready && restarts == 0 && has_been_ready(pod),
            ailing_since: None,
        });
        if (restarts, is_ready, turned) != (it.restarts, it.is_ready, it.turned) {
            let has_served = it.has_served && restarts == it.restarts;
            // The run before a restart is in the pod's own status.
            let last_spell = match it.is_ready {
                _ if restarts != it.restarts => Duration::ZERO,
                true => self.unchanged(&it),
                false => it.last_spell,
            };
            let since = (self.now, Duration::ZERO);
            it = Followed { restarts, is_ready, turned, since, last_spell, has_served, ..it };
        }
        let is_failing = pod.failure(self.cluster_time).is_some();
        let unchanged = self.unchanged(&it);
        // On an old node, the run is not why it went wrong.
        it.is_on_upgraded = is_on_upgraded;
        let must_last = if is_on_upgraded { self.time_to_serve(pod, &it) } else { self.serves_after };
        if is_ready && !is_failing && unchanged >= must_last {
            it.has_served = true;
            it.ailing_since = None;
        } else if is_failing || (it.has_served && !is_ready && unchanged >= BLIP) || (!it.has_served && restarts > 0) {
            it.ailing_since.get_or_insert(self.now);
        }
        it
    }

    /// One that went wrong after 40 s has shown nothing by being Ready for ten. After a long spell, it was chance.
    fn time_to_serve(&self, pod: &Pod, it: &Followed) -> Duration {
        let spells = runs_before_crashes(pod).chain(it.ailing_since.map(|_| it.last_spell));
        let spell = spells.filter(|spell| *spell < LONGEST_TEST).max().unwrap_or_default();
        (self.serves_after + 2 * spell).min(LONGEST_TEST)
    }

    /// How long it must be Ready to serve, after what it has shown.
    pub fn must_last(&self, pod: &Pod) -> Duration {
        self.time_to_serve(pod, &self.look_at(pod))
    }

    fn unchanged(&self, it: &Followed) -> Duration {
        self.now.saturating_sub(it.since.0) + it.since.1
    }

    /// How long it has been Ready without a break or a restart. `None` if it is not, or is crashlooping.
    pub fn steady_for(&self, pod: &Pod) -> Option<Duration> {
        let is_steady = pod.is_serving() && pod.failure(self.cluster_time).is_none();
        is_steady.then(|| self.unchanged(&self.look_at(pod)))
    }

    /// A missed probe is forgiven to a pod that has served.
    pub fn serves(&self, pod: &Pod) -> bool {
        let it = self.look_at(pod);
        it.has_served && it.ailing_since.is_none() && !pod.is_terminating() && !pod.is_finished()
    }

    /// Since when it has been failing, restarting, or unready after it had served. `None` if it is only starting.
    pub fn ailing_since(&self, pod: &Pod) -> Option<Duration> {
        self.look_at(pod).ailing_since
    }

    /// Ready for long enough to serve, whatever came before. A crashloop is forgiven much later than that.
    pub fn has_stayed_up(&self, pod: &Pod) -> bool {
        pod.is_serving() && self.unchanged(&self.look_at(pod)) >= SERVES_AFTER
    }

    pub fn has_served(&self, pod: &Pod) -> bool {
        self.look_at(pod).has_served
    }

    /// Ailing, or too soon after a restart to say that it has healed.
    pub fn is_unsound(&self, pod: &Pod) -> bool {
        self.ailing_since(pod).is_some() || (pod.restarts() > 0 && self.steady_for(pod) < Some(HEALED_AFTER))
    }
}

/// A restart of the runtime, which ends containers with the reason `Unknown`, is no crash.
fn runs_before_crashes(pod: &Pod) -> impl Iterator<Item = Duration> {
    let exits = pod.container_statuses().filter_map(|status| {
        let has_just_failed = status.state.terminated.as_deref().filter(|exit| exit.exit_code != 0);
        has_just_failed.or(status.last_state.terminated.as_deref())
    });
    exits.filter(|exit| exit.reason != "Unknown").filter_map(|exit| Some(elapsed(exit.started_at?, exit.finished_at?)))
}

/// An unready pod whose `Ready` changed well after its containers started must have been Ready in between.
fn has_been_ready(pod: &Pod) -> bool {
    let turned = pod.status.conditions.of_type("Ready").and_then(|ready| ready.last_transition_time);
    let started = pod.container_statuses().filter_map(|status| status.state.running.as_ref()?.started_at).max();
    turned.zip(started).is_some_and(|(turned, started)| elapsed(started, turned) >= SERVES_AFTER)
}
