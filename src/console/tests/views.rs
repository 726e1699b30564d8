//! Views made by hand, so that a frame changes only when the console does.

use std::sync::Arc;
use std::time::Duration;

use crate::checks::{Diagnosis, FailingPod, Finding, Fix, Id, Severity};
use crate::cluster::{ConnectionState, Identity};
use crate::drivers::{About, Proof, Step, StepNode};
use crate::model::{LogTail, ObjectRef, Role, Snapshot, Text, Version};
use crate::plan::{Components, Downtime, Hop, Loss, NodePlan, Outcome, Plan, PodForecast};
use crate::rehearsal::testing::Sample;
use crate::run::*;

pub const CONTEXT: &str = "q1-west";

pub fn target() -> Option<Version> {
    Some(Version::new(1, 34, 3))
}

pub fn workload(name: &str) -> ObjectRef {
    ObjectRef { kind: "Deployment".into(), namespace: "shop".into(), name: name.into() }
}

/// Three control-plane nodes and nine workers. One worker is ahead and its network pod crashloops, and one is cordoned.
pub fn looking() -> View {
    let snapshot = (Sample::kubeadm(3, 9, "v1.33.4").kubelet("worker-7", "v1.34.3"))
        .crashloop("worker-7", &["cannot reach the pod network"])
        .patch("Node", "worker-4", serde_json::json!({"spec": {"unschedulable": true}}))
        .build()
        .unwrap();
    let ahead = Finding {
        evidence: vec!["worker-7 runs v1.34.3, and the oldest API server v1.33.4".into()],
        fix: Fix::action("upkeel upgrade --to v1.34.3"),
        objects: vec![ObjectRef::node(&"worker-7".into())],
        ..Finding::new(Id::KubeletAhead, Severity::Blocker, "worker-7 is ahead of the API server")
    };
    let pdb = Finding {
        objects: vec![workload("ledger")],
        ..Finding::new(Id::named("budget-blocks"), Severity::Warning, "The PDB of shop/ledger allows no eviction")
    };
    of(snapshot, vec![ahead, pdb])
}

pub fn of(snapshot: Snapshot, findings: Vec<Finding>) -> View {
    let failing = snapshot.pods.iter().filter(|pod| pod.is_system(&[])).filter_map(|pod| {
        let Some(LogTail::Lines(log)) = snapshot.logs.get(&pod.metadata.key()) else { return None };
        Some(FailingPod {
            pod: pod.metadata.key(),
            node: pod.node().cloned(),
            failure: pod.failure(snapshot.now)?,
            error_line: log.last().cloned(),
            only_on: target(),
        })
    });
    let diagnosis = Diagnosis { findings, failing_pods: failing.collect(), ..Default::default() };
    View {
        identity: Identity { context: CONTEXT.into(), ..Identity::default() },
        fix: None,
        applied_fixes: Arc::default(),
        rehearsal: false,
        read_only: false,
        scope: Default::default(),
        drain: Default::default(),
        link: ConnectionState::Live { age: Duration::from_secs(1) },
        snapshot,
        diagnosis: Arc::new(diagnosis),
        proposal: None,
        run: None,
        armed: None,
        earlier_events: Arc::default(),
        machines: None,
        unfinished: None,
        error: None,
        commands_seen: 0,
    }
}

fn forecast(view: &View, node: &str) -> NodePlan {
    let pod = |name: &str, outcome, reason: &str| PodForecast {
        namespace: "shop".into(),
        name: format!("{name}-x2k").into(),
        outcome,
        reason: reason.into(),
        workload: workload(name),
        pdb: None,
        losses: Vec::new(),
        grace_period_seconds: None,
    };
    let mut plan = NodePlan::new(view.snapshot.node(node).unwrap());
    if node == "worker-2" {
        plan.pods =
            vec![pod("wiki", Outcome::Moves, "fits"), pod("db", Outcome::Stranded, "its volume is on this node")];
        plan.downtime =
            vec![Downtime { workload: workload("wiki"), reason: "only replica: down until it restarts".into() }];
    }
    plan
}

pub fn step(node: &str) -> Step {
    Step {
        id: node.into(),
        node: Some(StepNode {
            name: node.into(),
            role: Role::Worker,
            address: Text::default(),
            from: "v1.33.4".into(),
        }),
        title: "upgrade".into(),
        to: target(),
        drains: true,
        touches: Components::EVERYTHING,
        proof: Proof::Kubelet,
        has_ambiguous_proof: false,
        group: None,
        stages: Vec::new(),
        no_rollback: Text::default(),
        spare: Vec::new(),
        payload: Default::default(),
    }
}

pub fn planning() -> View {
    View { proposal: Some(Proposing::Working("checking 11 nodes".into())), ..looking() }
}

pub fn planned(change: impl FnOnce(&mut Proposal)) -> View {
    let view = looking();
    let names = ["cp-1", "worker-1", "worker-2"];
    let hop = Hop { to: target(), note: None, nodes: names.map(|name| forecast(&view, name)).into() };
    let mut findings = view.diagnosis.findings.clone();
    findings[0].resolved_by_upgrade = true;
    let caveats = vec!["No datastore snapshot is taken.".into()];
    let mut proposal = Proposal {
        target: target(),
        target_source: None,
        reliefs: Vec::new(),
        planned_seconds: Default::default(),
        approved_plan: None,
        plan: Plan { hops: vec![hop], moves: 2, ..Plan::default() },
        driver: About { name: "command".into(), why: "--command was given".into(), caveats, ..About::default() },
        steps: names.map(step).into(),
        findings,
        obstacles: Vec::new(),
        consents: Vec::new(),
        left_out: Vec::new(),
        asks: None,
        offers: Offers::default(),
        probe: crate::run::ProbePlan::of(&Default::default(), &view.snapshot, &[], &[]),
    };
    change(&mut proposal);
    View { proposal: Some(Proposing::Ready(Arc::new(proposal))), ..view }
}

/// A run with this worker in progress, and those before it done.
pub fn running(worker: u64, status: StepStatus, change: impl FnOnce(&View, &mut RunView)) -> View {
    let view = looking();
    let seconds = Duration::from_secs;
    let steps = (1..=9).map(|n| {
        let name = Text::new(format!("worker-{n}"));
        let phases =
            [(Phase::Cordon, 1), (Phase::Drain, 40), (Phase::Upgrade, 60), (Phase::Verify, 20), (Phase::Soak, 30)];
        let (status, passed) = match n.cmp(&worker) {
            std::cmp::Ordering::Less => (StepStatus::Done, 5),
            std::cmp::Ordering::Equal => (status, if status == StepStatus::Asking { 0 } else { 3 }),
            std::cmp::Ordering::Greater => (StepStatus::Queued, 0),
        };
        let phases = phases.into_iter().take(passed).map(|(phase, time)| (phase, seconds(time))).collect();
        StepView {
            id: name.clone(),
            node: Some(name),
            title: "upgrade".into(),
            status,
            phases,
            waits: Vec::new(),
            starts_in: None,
            drain: Some(StepDrain::default()),
        }
    });
    let mut run = RunView {
        id: "20260601-020000-00aa".into(),
        reliefs: Vec::new(),
        from: Some(Version::new(1, 33, 4)),
        to: target(),
        is_last_hop: true,
        steps: steps.collect(),
        now: view.snapshot.now,
        drain: Default::default(),
        moved: None,
        probe: ProbeStatus::NoResultYet,
        nodes_done: worker as usize - 1,
        nodes_total: 9,
        elapsed: seconds(260),
        time_left: Some(seconds(1130)),
        out_of_time_in: None,
        question: None,
        wait: None,
        output: Vec::new(),
        approved_ahead: 0,
        stopping: false,
        if_left: (status != StepStatus::Asking).then(|| format!("worker-{worker} stays cordoned")),
        ending: None,
    };
    change(&view, &mut run);
    View { run: Some(run), ..view }
}

/// The question's id is the worker's number. The approval prompt asks agreement to so many losses.
pub fn approval(worker: u64, losses: usize) -> View {
    running(worker, StepStatus::Asking, |view, run| {
        let name = format!("worker-{worker}");
        let approval = ApprovalPrompt {
            unplanned_outages: Vec::new(),
            step: step(&name),
            forecast: Some(forecast(view, &name)),
            consents: (0..losses)
                .map(|n| Consent { workload: workload(&format!("cache{n}")), loss: Loss::EmptyDirData })
                .collect(),
            warnings: Vec::new(),
            commands: vec!["sh -c ./upgrade-node.sh".into()],
            preview: Vec::new(),
            phases: vec![Phase::Cordon, Phase::Drain, Phase::Upgrade, Phase::Verify, Phase::Uncordon, Phase::Soak],
        };
        let choices = vec![Choice::Approve, Choice::ApproveNext, Choice::Defer, Choice::SkipDrain, Choice::Stop];
        run.question = Some(Question { id: worker, about: Asked::Approval(Box::new(approval)), choices });
    })
}

pub fn working(worker: u64) -> View {
    running(worker, StepStatus::Active(Phase::Upgrade), |_, run| {
        run.wait = Some(Wait {
            what: "the step to end".into(),
            left: Some(Duration::from_secs(1740)),
            is_timeout: true,
            is_for_trouble: false,
        });
        run.output = vec!["Unpacking kubelet (1.34.3-1.1)".into(), "Restarting kubelet".into()];
    })
}

pub const HOLD: u64 = 100;

pub fn held(worker: u64) -> View {
    running(worker, StepStatus::Held(Phase::Upgrade), |_, run| {
        let hold = Hold {
            node: Some(format!("worker-{worker}").into()),
            title: "The step exited 100".into(),
            details: vec!["E: Version '1.34.3-1.1' for 'kubelet' was not found".into()],
            advice: "Fix the cause, then retry the step.".into(),
            ..Hold::default()
        };
        use Choice::*;
        let choices = vec![CheckAgain, Retry, RollBack, Waive, Defer, Park, Stop];
        run.question = Some(Question { id: HOLD, about: Asked::Hold(hold), choices });
    })
}

pub fn held_with_journal() -> View {
    let mut view = held(2);
    let Asked::Hold(hold) = &mut view.run.as_mut().unwrap().question.as_mut().unwrap().about else { panic!() };
    let output = (1..12).map(|n| format!("Setting up package {n} of 11").into());
    let flag = "failed to parse kubelet flag: unknown flag: --pod-infra-container-image";
    let journal = (0..12).flat_map(|n| {
        [
            format!("Jun 01 02:04:{n:02} worker-2 systemd[1]: Started kubelet.service."),
            format!("Jun 01 02:04:{n:02} worker-2 kubelet[{}]: \"command failed\" err=\"{flag}\"", 900 + n),
            format!("Jun 01 02:04:{n:02} worker-2 systemd[1]: Failed with result 'exit-code'."),
        ]
    });
    hold.output = output.chain(["error: the kubelet did not start".into()]).collect();
    hold.details = journal.collect();
    view
}

pub fn ended(ending: Ending) -> View {
    running(9, StepStatus::Done, |_, run| (run.nodes_done, run.if_left, run.ending) = (9, None, Some(ending)))
}

pub fn event(second: u64, node: Option<&str>, what: EventKind) -> Event {
    let at = crate::model::Timestamp::constant(1_780_279_200, 0) + Duration::from_secs(second);
    Event { at, step: node.map(Text::new), node: node.map(Text::new), what }
}

/// From arming until the first worker is done.
pub fn events() -> Vec<Event> {
    let (by, node) = (Text::new("ops@bastion"), Some("worker-1"));
    let (context, driver, cluster) = (CONTEXT.into(), "command".into(), ClusterSummary::default());
    vec![
        event(
            0,
            None,
            EventKind::Armed { by: by.clone(), context, driver, to: target(), cluster, terms: Default::default() },
        ),
        event(9, None, EventKind::Result { lines: vec!["The snapshot is /var/lib/upkeel/etcd.db on cp-1".into()] }),
        event(
            20,
            node,
            EventKind::Approved {
                by,
                title: "upgrade".into(),
                ahead: false,
                agreed: Vec::new(),
                downtime: Vec::new(),
                outage: None,
            },
        ),
        event(21, node, EventKind::Entered { phase: Phase::Drain }),
        event(
            22,
            node,
            EventKind::Evicted {
                pod: crate::model::Key::new("shop", "web-5d-x2k"),
                losses: Vec::new(),
                takes_down: None,
            },
        ),
        event(70, node, EventKind::Output { line: "Restarting kubelet".into() }),
        event(171, node, EventKind::StepDone { seconds: 151 }),
    ]
}

pub fn unfinished(ownership: Ownership) -> View {
    let view = looking();
    let run = Unfinished {
        id: "20260601-020000-00aa".into(),
        operator: "ops@bastion".into(),
        ownership,
        target: target(),
        started: view.snapshot.now,
        node: Some("worker-2".into()),
        doing: "draining".into(),
        nodes_done: 4,
        nodes_total: 11,
        changes: vec![crate::run::ClusterChange::NodeUncordoned("worker-2".into())],
        replaceable: false,
        asks: None,
    };
    View { unfinished: Some(run), ..view }
}
