//! Getting past a PDB that allows no eviction.

use serde_json::{Value, json};

use super::operator::*;
use crate::model::{Key, Kind, Snapshot, relief};
use crate::plan::Outcome;
use crate::rehearsal::testing::{Sample, TestCluster};
use crate::run::*;

const ADD: &str = "Add a replica to shop/gate for the drain";
const LOOSEN: &str = "Loosen PDB shop/gate for the drain";

fn guarded() -> Sample {
    let strict = json!({"spec": {"maxUnavailable": null, "minAvailable": 1}});
    workers_to_do(2).app("shop", "gate", &["worker-1"]).pdb("shop", "gate", 0).patch(
        "PodDisruptionBudget",
        "gate",
        strict,
    )
}

/// The replicas, the PDB's minimum, and how many objects are claimed.
fn state(state: &Snapshot) -> Value {
    let (deployment, pdb) = (state.deployments.find("shop", "gate").unwrap(), state.pdbs.find("shop", "gate").unwrap());
    json!([deployment.spec.replicas, pdb.spec.min_available, relief::claimed(state).count()])
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_agreed_to_on_the_plan_is_added_for_each_drain_and_the_workload_stays_up() {
    let cluster = start(guarded());
    let mut operator = Operator::new(&cluster, brisk()).await;
    assert!(!operator.fixes().contains(&ADD.into()), "there is no drain yet");
    let gate = |proposal: &Proposal| {
        let node = &proposal.plan.hops[0].nodes[0];
        (node.pods.iter().find(|pod| pod.workload.name == "gate").unwrap().outcome, node.downtime.len())
    };
    assert_eq!(gate(&*operator.propose(NEW).await), (Outcome::Blocked, 0));
    operator.fix(ADD).await;
    assert_eq!(gate(&*operator.proposal().await), (Outcome::Moves, 0));
    assert_eq!(state(&cluster.state()), json!([1, 1, 0]));

    cluster.observe(|state| assert!(serving(state, "gate") > 0));
    operator.arm().await;
    assert_eq!(operator.ending().await, Ending::Finished, "{}", operator.log());
    assert_eq!(state(&cluster.state()), json!([1, 1, 0]));
    assert_eq!(operator.log().matches("back from 2 to 1").count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_pdb_that_is_loosened_at_a_hold_is_loosened_for_that_node_alone() {
    let cluster = start(guarded());
    let mut operator = Operator::armed(&cluster, brisk()).await;
    for node in ["worker-1", "worker-2"] {
        says(&operator.hold().await, &["can never let"]);
        assert_eq!(state(&cluster.state()), json!([1, 1, 0]));
        says(&operator.fix(LOOSEN).await, &["Agreed", node]);
    }
    assert_eq!(operator.ending().await, Ending::Finished, "{}", operator.log());
    assert_eq!(state(&cluster.state()), json!([1, 1, 0]));
    let (_, events) = history(operator.home.path(), None, None).unwrap();
    let taken_down = events.iter().filter_map(|event| match &event.what {
        EventKind::Evicted { takes_down, .. } => takes_down.as_ref().map(ToString::to_string),
        _ => None,
    });
    assert_eq!(Vec::from_iter(taken_down), ["shop/gate"; 2]);
    assert!(!operator.log().contains("chose to check again"));
}

#[tokio::test(start_paused = true)]
async fn under_an_approved_plan_a_prompt_flags_the_downtime_that_loosening_brings() {
    let (cluster, mut settings) = (start(guarded()), brisk());
    let (snapshot, request, plan) = (&cluster.state(), &Default::default(), &Default::default());
    let facts = PlanFacts { snapshot, request, plan, findings: &[], settings: &settings, driver: None };
    settings.approved_plan = Some(SavedPlan::new(&facts, NEW.parse().unwrap()));
    let mut operator = Operator::armed(&cluster, settings).await;
    assert!(operator.approval().await.unplanned_outages.is_empty());
    operator.fix(LOOSEN).await;
    pass(2).await;
    says(&lines(&operator.approval().await.warnings), &["not in the armed plan: every replica of shop/gate"]);
}

fn autoscaler() -> Value {
    json!({"kind": "HorizontalPodAutoscaler", "metadata": {"namespace": "shop", "name": "gate"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "gate"}, "maxReplicas": 1}})
}

#[tokio::test(start_paused = true)]
async fn an_agreed_replica_is_not_added_once_an_autoscaler_has_come_and_the_run_holds_if_one_is_taken_back() {
    let cluster = start(guarded());
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.propose(NEW).await;
    operator.fix(ADD).await;
    operator.proposal().await;
    operator.arm().await;
    cluster.set_pod_start(seconds(100));
    operator.approve().await;
    operator.until("the claim", |view| relief::claimed(&view.snapshot).next().map(drop)).await;
    cluster.apply(autoscaler());
    let (gate, _) = relief::claimed(&cluster.state()).next().unwrap();
    let back = |_: &Value| Some(relief::Patch { patch: json!({"spec": {"replicas": 1}}), what: String::new() });
    cluster.connect(Default::default()).patch_afresh(&gate, back).await.unwrap();
    says(&operator.hold().await, &["someone has changed it back"]);

    pass(30).await;
    operator.answer(Answer::CheckAgain).await;
    says(&operator.hold().await, &["can no longer be changed as was agreed"]);
    assert_eq!(operator.log().matches("from 1 to 2").count(), 1);
    cluster.set_pod_start(seconds(1));
    operator.fix(LOOSEN).await;
    assert_eq!(operator.approval().await.verb(), "upgrade worker-2");
}

/// It is killed with the relief in force.
async fn killed_in_the_drain(way: &str) -> (TestCluster, Operator) {
    let cluster = start(guarded());
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.hold().await;
    cluster.delay("/eviction", seconds(20));
    operator.fix(way).await;
    operator.until("the claim", |view| relief::claimed(&view.snapshot).next().map(drop)).await;
    let left = operator.view().run.as_ref().unwrap().if_left.clone().unwrap();
    says(&left, &["shop/gate stays changed for the drain"]);
    let operator = operator.restart().await;
    cluster.delay("/eviction", seconds(0));
    assert_eq!(state(&cluster.state())[2], 1);
    let findings =
        crate::checks::diagnose(&cluster.state(), crate::checks::CheckInputs::in_place(&Default::default(), None))
            .findings;
    assert!(findings.iter().any(|finding| finding.id == "changed-for-drain"));
    (cluster, operator)
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_it_is_put_back_by_a_resume_an_abandon_or_a_stranger_with_no_record() {
    for way in [ADD, LOOSEN] {
        let (cluster, mut operator) = killed_in_the_drain(way).await;
        operator.resume().await;
        assert_eq!(operator.approval().await.verb(), "upgrade worker-2");
        assert_eq!(state(&cluster.state()), json!([1, 1, 0]));

        for has_a_record in [true, false] {
            let (cluster, mut operator) = killed_in_the_drain(way).await;
            if !has_a_record {
                cluster.remove(Kind::Lease, &Key::new("kube-system", "upkeel"));
                operator = Operator::new(&cluster, brisk()).await;
            }
            assert_eq!(operator.send(Command::Abandon { typed: "rehearsal".into() }).await.error, None);
            assert_eq!(operator.ending().await, Ending::Abandoned);
            assert_eq!(state(&cluster.state()), json!([1, 1, 0]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_never_serves_is_taken_back_at_the_hold_and_the_other_way_is_still_open() {
    let cluster = start(guarded());
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.hold().await;
    cluster.set_pod_start(seconds(1000));
    operator.fix(ADD).await;
    operator.hold().await;
    assert_eq!((state(&cluster.state()), evictions(&cluster)), (json!([1, 1, 0]), Vec::new()));
    cluster.set_pod_start(seconds(1));
    operator.fix(LOOSEN).await;
    assert_eq!(operator.approval().await.verb(), "upgrade worker-2");
}

#[tokio::test(start_paused = true)]
async fn none_is_offered_that_would_be_undone_and_the_hold_says_where_to_make_it() {
    let flux = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}});
    let argo = json!({"metadata": {"managedFields": [{"manager": "kubectl"}, {"manager": "argocd-controller"}]}});
    let recreate = json!({"spec": {"strategy": {"type": "Recreate"}}});
    for (sample, offered, said) in [
        (guarded().with(autoscaler()), LOOSEN, "raise that one's minimum"),
        (guarded().patch("Deployment", "gate", argo), LOOSEN, "Argo CD would undo"),
        (guarded().patch("Deployment", "gate", flux.clone()), LOOSEN, "Kustomization apps"),
        (guarded().patch("Deployment", "gate", recreate), LOOSEN, "can never let"),
        (guarded().patch("PodDisruptionBudget", "gate", flux), ADD, "Kustomization apps"),
    ] {
        let mut operator = Operator::armed(&start(sample), brisk()).await;
        let hold = operator.hold().await;
        assert!(hold.contains(said) && !hold.contains("kubectl"), "{hold}");
        assert_eq!(operator.fixes(), [offered.to_owned(), offered.replace("for the drain", "for good")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_would_have_no_node_is_refused() {
    let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "worker-1"}}});
    let mut operator = Operator::armed(&start(guarded().patch_pods("shop", pinned)), brisk()).await;
    operator.hold().await;
    says(&format!("{:?}", operator.preview(ADD).await), &["Refused", "would have no node"]);
}
