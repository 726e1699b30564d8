//! A drain does no harm that it could have spared.

use serde_json::{Value, json};

use super::operators::Pool;
use super::scene::{
    attended, deploy_on, evicted, only_on, pods_of, present_at_step, take_away, unattended, wait_for_ready,
    with_workers,
};
use super::transcript::{Dialogue, Expectations, Hold, finish_unless};
use crate::support::objects::{self, START_SECONDS, STOP_SECONDS, with_pod};
use crate::support::{Cluster, Finished, NEW, Running, path_of, wait_until};

const FIRST_WORKER: [&str; 2] = ["--only", "kubernetes.io/hostname=worker-1"];

#[track_caller]
fn evicts_nothing(cluster: &Cluster, running: Running) -> Finished {
    finish_unless(running, || Some(evicted(cluster)).filter(|pods| !pods.is_empty()).map(|it| format!("{it:?} left")))
}

#[test]
fn replicas_leave_in_turn_beside_an_unschedulable_one_and_whatever_their_restart_policy() {
    let cluster = with_workers(2);
    let surge = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}});
    let web = objects::merged(objects::slow_to_start(objects::deployment("shop", "web", 4), 3.0), surge);
    Pool::define(&cluster);
    let [never, on_failure] = [("never", "Never"), ("on-failure", "OnFailure")].map(|(name, policy)| {
        let pod = json!({"metadata": {"annotations": {START_SECONDS: "3"}}, "spec": {"restartPolicy": policy}});
        Pool::new(&cluster, name, pod)
    });
    Pool::tend(&[&never, &on_failure], || {
        only_on(&cluster, "worker-1", || {
            [&never, &on_failure].iter().for_each(|pool| pool.scale(2));
            cluster.deploy(&web);
            ["never", "on-failure"].iter().for_each(|app| wait_for_ready(&cluster, app, 2));
        });
        // A rollout that is stuck on its first pod.
        cluster.api.patch(&path_of(&web), &with_pod(json!({}), json!({"spec": {"nodeSelector": {"disk": "none"}}})));
        let is_stuck = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        wait_until("a fifth replica", || pods_of(&cluster, "web").iter().any(is_stuck));
        let (observer, step) = (cluster.observe(), cluster.kubelets.upgrade_command());

        let ended = cluster.operator().run(&unattended(&step, "1s", &FIRST_WORKER));
        let mut expect = Expectations::default();
        for (app, least) in [("web", 3), ("never", 1), ("on-failure", 1)] {
            let fewest = observer.fewest_ready(app);
            expect.that(fewest == least, format!("{fewest} of {app} were ready at the worst, not {least}"));
        }
        expect.are_met(&ended.output());
        ended.exits(0);
    });
}

#[test]
fn replicas_that_come_straight_back_are_not_all_on_the_node_during_its_step() {
    let cluster = with_workers(2);
    let here =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["worker-1"]}]});
    let spec = json!({"tolerations": [{"operator": "Exists"}], "affinity": {"nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": here}]}}});
    cluster.deploy(&with_pod(objects::deployment("shop", "web", 2), json!({"spec": spec})));
    assert_eq!(super::scene::ready_on(&cluster, "web"), ["worker-1"; 2]);
    cluster.protect(&objects::pdb("shop", "web", json!({"maxUnavailable": 1})));
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let running = operator.spawn(&unattended(&step, "1s", &[&FIRST_WORKER[..], &["--drain-timeout", "30s"]].concat()));
    let all_aboard = || !cluster.kubelets.stepped().is_empty() && present_at_step(&cluster, 0, "shop/web") == 2;
    let ended = finish_unless(running, || all_aboard().then(|| "the step ran with both replicas aboard".into()));
    if cluster.kubelets.stepped().is_empty() {
        Hold::of(&ended.exits(1).output()).blames(&["shop/web"]);
    }
}

#[test]
fn a_job_on_its_last_try_and_a_pod_that_is_not_safe_to_evict_need_consent() {
    let cluster = with_workers(2);
    let pod = objects::deployment("shop", "migrate", 1)["spec"]["template"].clone();
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "shop", "name": "migrate"},
                     "spec": {"backoffLimit": 0, "template": pod}});
    let not_safe = json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}});
    only_on(&cluster, "worker-1", || {
        cluster.api.create(&with_pod(job, json!({"spec": {"restartPolicy": "Never"}})));
        cluster.deploy(&with_pod(objects::deployment("shop", "render", 1), not_safe));
        wait_for_ready(&cluster, "migrate", 1);
    });
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let refused = evicts_nothing(&cluster, operator.spawn(&unattended(&step, "1s", &FIRST_WORKER)));
    refused.exits(1).says("shop/migrate").says("shop/render").says("--evict-protected");

    operator.run(&unattended(&step, "1s", &[&FIRST_WORKER[..], &["--evict-protected"]].concat())).exits(0);
    assert_eq!(evicted(&cluster).len(), 2);
    operator.run(&["report"]).exits(0).says("shop/migrate").says("shop/render");
}

#[test]
fn a_drain_that_a_pdb_can_never_let_finish_holds_at_once_and_evicts_nothing() {
    let cluster = with_workers(2);
    only_on(&cluster, "worker-1", || {
        cluster.deploy(&objects::deployment("shop", "ledger", 1));
        cluster.deploy(&objects::deployment("shop", "single", 1));
    });
    cluster.deploy(&objects::pod("shop", "bare", "worker-1"));
    cluster.protect(&objects::pdb("shop", "ledger", json!({"minAvailable": 1})));
    let (observer, operator, step) = (cluster.observe(), cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "1s", &["--evict-unmanaged"]));
    running.wait_until("the hold, well before the drain's 10 minutes", |running| {
        running.output().contains("HELD") || !evicted(&cluster).is_empty()
    });
    let held = evicts_nothing(&cluster, running).exits(1).never_says("stays cordoned");
    Hold::of(&held.output()).blames(&["shop/ledger"]);
    assert_eq!(observer.cordons(), [""; 0]);
}

#[test]
fn a_long_grace_period_is_on_the_plan_the_approval_the_wait_and_the_hold() {
    let cluster = with_workers(2);
    let lingers =
        json!({"metadata": {"annotations": {STOP_SECONDS: "inf"}}, "spec": {"terminationGracePeriodSeconds": 3600}});
    deploy_on(&cluster, "worker-1", &with_pod(objects::deployment("shop", "calls", 1), lingers));
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    let plan = operator.run(&["plan", "--to", NEW, "--command", &step]).exits(0).stdout;

    let mut dialogue = Dialogue::arm(&operator, &attended(&step, "1s", &["--drain-timeout", "10s"]));
    let before = dialogue.approval().0;
    dialogue.answer("y");
    let after = dialogue.hold().0;
    let approval = before.rsplit_once("nodes done").unwrap().1;
    let (wait, hold) = after.split_once("evicted shop/calls").unwrap().1.split_once("HELD").unwrap();

    let mut expect = Expectations::default();
    for (place, text) in [("plan", plan.as_str()), ("approval", approval), ("wait", wait), ("hold", hold)] {
        let mut words = text.split(|letter: char| !letter.is_alphanumeric());
        let tells = words.any(|word| ["1h", "59m", "3600"].iter().any(|hour| word.starts_with(hour) && word.len() < 7));
        expect.that(tells && text.contains("calls"), format!("the {place} does not give the pod's grace period"));
    }
    expect.that(cluster.kubelets.stepped().is_empty(), "the step ran while the pod was stopping");
    expect.are_met(&format!("{plan}{}", dialogue.running.output()));
}

#[test]
fn yes_does_not_take_down_replicas_that_the_armed_plan_kept_up() {
    let cluster = with_workers(2);
    deploy_on(&cluster, "worker-2", &objects::deployment("shop", "web", 2));
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "10s", &[]));
    running.wait_for("worker-1: soak");
    take_away(&cluster, "worker-1");
    evicts_nothing(&cluster, running).exits(1).says("shop/web").says("not in the armed plan");
    evicts_nothing(&cluster, operator.spawn(&["resume", "--yes"])).exits(1).says("not in the armed plan");

    let mut dialogue = Dialogue::new(operator.spawn(&["resume"]));
    // The first question is whether to resume.
    dialogue.approve();
    assert!(dialogue.approval().0.contains("shop/web"));
    dialogue.answer("y");
    dialogue.running.finish().exits(0);
}
