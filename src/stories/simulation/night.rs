//! What a seed has in store for its run.

use fastrand::Rng;

use super::pods::Temper;
use crate::model::TrafficCheck;

#[derive(Clone, Copy, Debug, Default)]
pub struct Night {
    pub servers: usize,
    pub workers: usize,
    /// The chance that an answer is lost or late. Crashes, outages and failing steps are in proportion to it.
    pub rate: f32,
    /// One certain crash, at this boundary between two effects.
    pub crash_at: Option<u32>,
    /// Whether the run is abandoned after a crash instead of resumed.
    pub abandon: bool,
    pub churn: bool,
    /// Whether the watches stall now and then, and just as the fault strikes.
    pub stalls: bool,
    pub fault: Option<Fault>,
}

/// `step` counts the steps that have worked, from 0, and `after` the seconds since.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Node {
        step: usize,
        after: u64,
        ailment: Ailment,
    },
    /// On every node from its step on.
    DaemonSet(&'static str, Temper),
    /// In each pod that is made on an upgraded node.
    Workload(&'static str, Temper),
    /// On all nodes, as the operator approves the one after this step.
    TrafficEverywhere {
        step: usize,
        check: TrafficCheck,
    },
    /// It is wrong on [`RELAPSING`] at arming, heals, and comes back with that node's step.
    Relapse(Ailment),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    DeadKubelet,
    DiskPressure,
    Traffic(TrafficCheck),
    NoNewPods,
    Daemon(&'static str, Temper),
}

pub const RELAPSING: &str = "worker-2";
pub const DAEMON_SETS: [&str; 2] = ["kube-flannel", "ingress"];

impl Night {
    pub fn calm() -> Self {
        Self { servers: 1, workers: 2, ..Self::default() }
    }

    /// Of five seeds, one has churn alone, one misfortune, two a fault, and one a fault and misfortune.
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let (servers, workers) = (if rng.u8(..4) == 0 { 3 } else { 1 }, [2, 2, 3, 3, 4][rng.usize(..5)]);
        let rate = if matches!(seed % 5, 1 | 4) { [0.01, 0.03, 0.06][rng.usize(..3)] } else { 0.0 };
        Self {
            servers,
            workers,
            rate,
            crash_at: None,
            abandon: rate > 0.0 && rng.u8(..5) == 0,
            churn: seed.is_multiple_of(5) || rng.u8(..4) == 0,
            stalls: rng.u8(..3) == 0,
            fault: (seed % 5 >= 2).then(|| Fault::pick(rng, servers + workers, rate)),
        }
    }

    /// Whether the run has no reason to hold.
    pub fn is_harmless(&self) -> bool {
        self.fault.is_none() && self.rate == 0.0 && self.crash_at.is_none()
    }
}

impl Fault {
    fn pick(rng: &mut Rng, nodes: usize, rate: f32) -> Self {
        let temper = if rng.u8(..3) == 0 { Temper::NeverReady } else { Temper::Crashing { ready_for: rng.u64(..9) } };
        let (step, check, daemon_set) =
            (rng.usize(..nodes), TrafficCheck::ALL[rng.usize(..3)], DAEMON_SETS[rng.usize(..2)]);
        let late = rng.u64(..130);
        // Nothing probes a node after its soak, which ends 40 s after its step at the earliest.
        let early = if rng.bool() { 0 } else { rng.u64(..40) };
        let on_node = |after, ailment| Self::Node { step, after, ailment };
        match rng.u8(..16) {
            0..4 => on_node(late, Ailment::DeadKubelet),
            4 => on_node(late, Ailment::DiskPressure),
            5 => on_node(late, Ailment::Daemon(daemon_set, Temper::Crashing { ready_for: rng.u64(..9) })),
            6 | 7 => on_node(early, if rng.u8(..4) == 0 { Ailment::NoNewPods } else { Ailment::Traffic(check) }),
            8 => Self::TrafficEverywhere { step: rng.usize(..nodes - 1), check },
            9 | 10 => Self::DaemonSet(daemon_set, temper),
            11..14 => Self::Workload(["web", "search"][rng.usize(..2)], temper),
            // A finding has no timestamps, so only an unbroken watch can tell that it has healed.
            14 if rate == 0.0 => Self::Relapse(Ailment::DiskPressure),
            _ => Self::Relapse(Ailment::Daemon(daemon_set, Temper::Crashing { ready_for: rng.u64(..9) })),
        }
    }
}
