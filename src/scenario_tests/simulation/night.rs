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
    pub database: Option<Database>,
    pub fault: Option<Fault>,
}

/// A single replica, without which the pods of `client` crash. That is no fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    /// Only one node can run it.
    Pinned,
    SlowToStart,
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
    /// The pods of `client` crash on every node, once an API server is new.
    Client,
    /// Each run of a CronJob fails on an upgraded node.
    CronJob,
    /// Each worker is deleted so many seconds after its step.
    Reaped(u64),
    /// In the last worker's soak its ingress crashes, and someone cordons the other workers.
    LastWorker,
    Obstacle(Obstacle),
}

/// No node is bad, and yet the next act would do harm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The evicted pods of `web` are not made again.
    Quota,
    /// The PDB of `search` allows no eviction.
    StuckPdb,
    /// One of three has been down since before arming.
    EtcdMember,
    /// Someone cordons a control-plane node as a worker is approved.
    OtherCordon,
    /// The replicas of `cache` tolerate the cordon, and are always put back on their node.
    Homing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    DeadKubelet,
    DiskPressure,
    Traffic(TrafficCheck),
    NoNewPods,
    Tainted,
    OldVersion,
    Daemon(&'static str, Temper),
}

/// No node's soak ends sooner after its step.
pub const SOAKED_FROM: u64 = 40;
pub const RELAPSING: &str = "worker-2";
/// Where a pinned database runs, and where homing replicas go.
pub const HOME: &str = "worker-2";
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
        let night = Self {
            servers,
            workers,
            rate,
            crash_at: None,
            abandon: rate > 0.0 && rng.u8(..5) == 0,
            churn: seed.is_multiple_of(5) || rng.u8(..4) == 0,
            stalls: rng.u8(..3) == 0,
            database: [Database::Pinned, Database::SlowToStart].get(rng.usize(..6)).copied().filter(|_| seed % 5 < 2),
            fault: (seed % 5 >= 2).then(|| Fault::pick(rng, servers + workers, rate)),
        };
        match night.fault {
            Some(Fault::Obstacle(Obstacle::EtcdMember)) => Self { servers: 3, ..night },
            // Spot nodes would come between the two that are lost in a row, or be the last worker.
            Some(Fault::Reaped(_)) => Self { workers: 4, churn: false, ..night },
            Some(Fault::LastWorker | Fault::CronJob) => Self { churn: false, ..night },
            _ => night,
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
        let early = if rng.bool() { 0 } else { rng.u64(..SOAKED_FROM) };
        let obstacles =
            [Obstacle::Quota, Obstacle::StuckPdb, Obstacle::EtcdMember, Obstacle::OtherCordon, Obstacle::Homing];
        let on_node = |after, ailment| Self::Node { step, after, ailment };
        match rng.u8(..30) {
            0..4 => on_node(late, Ailment::DeadKubelet),
            4 => on_node(late, Ailment::DiskPressure),
            5 => on_node(late, Ailment::Daemon(daemon_set, Temper::Crashing { ready_for: rng.u64(..9) })),
            6 | 7 => on_node(early, if rng.u8(..4) == 0 { Ailment::NoNewPods } else { Ailment::Traffic(check) }),
            8 => Self::TrafficEverywhere { step: rng.usize(..nodes - 1), check },
            9 | 10 => Self::DaemonSet(daemon_set, temper),
            11..14 => Self::Workload(["web", "search"][rng.usize(..2)], temper),
            15 if rng.bool() => Self::Workload("search", Temper::Crashing { ready_for: rng.u64(15..100) }),
            16 | 17 => on_node(SOAKED_FROM + late / 2, Ailment::Traffic(check)),
            18 => on_node(if rng.bool() { early } else { late }, Ailment::Tainted),
            19 => on_node(SOAKED_FROM + late / 4, Ailment::OldVersion),
            // A rollback would drain away failures that nobody has seen.
            21 if rate == 0.0 => Self::CronJob,
            20 | 21 => {
                Self::Workload("etl", Temper::Fails { after: if rng.bool() { rng.u64(..5) } else { rng.u64(15..100) } })
            }
            22 => Self::Client,
            // A node that is put aside before it goes was never the last one done.
            23 if rate == 0.0 => Self::Reaped(rng.u64(15..35)),
            24 => Self::LastWorker,
            25.. => Self::Obstacle(obstacles[rng.usize(..obstacles.len())]),
            // A finding has no timestamps, so only an unbroken watch can tell that it has healed.
            14 if rate == 0.0 => Self::Relapse(Ailment::DiskPressure),
            _ => Self::Relapse(Ailment::Daemon(daemon_set, Temper::Crashing { ready_for: rng.u64(..9) })),
        }
    }
}
