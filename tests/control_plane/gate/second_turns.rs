//! A node that failed and is retried, deferred or parked.

use super::scene::{
    attended, deploy_across, let_pods_age, node, on_each_worker, present_at_step, ready_on, unattended, with_workers,
};
use super::transcript::{Dialogue, Expectations, Hold};
use crate::support::{Fault, Operator, objects};

const VERIFY_HOOK: &str = r#"drivers.hooks.verify = 'echo >>"$HOME/verified"; test -e "$HOME/fixed"'"#;

fn verifications(operator: &Operator) -> usize {
    std::fs::read_to_string(operator.home().join("verified")).unwrap_or_default().len()
}

#[test]
fn a_node_that_failed_its_verify_hook_and_was_deferred_is_verified_again() {
    let cluster = with_workers(1);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    operator.configure(VERIFY_HOOK);

    let mut dialogue = Dialogue::arm(&operator, &attended(&step, "1s", &[]));
    dialogue.hold();
    dialogue.answer("defer");
    dialogue.hold();
    assert_eq!(verifications(&operator), 2, "{}", dialogue.running.output());
    dialogue.running.finish().exits(1);
    assert_eq!(cluster.kubelets.stepped(), ["worker-1"]);
}

#[test]
fn a_node_that_failed_its_verify_hook_and_was_parked_is_verified_again_on_resuming() {
    let cluster = with_workers(1);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    operator.configure(VERIFY_HOOK);
    let mut dialogue = Dialogue::arm(&operator, &attended(&step, "1s", &[]));
    dialogue.hold();
    dialogue.answer("park worker-1");
    dialogue.running.finish().exits(1);
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);

    operator.run(&["resume", "--yes"]).exits(1).says("HELD");
    assert_eq!(verifications(&operator), 2);

    operator.write("fixed", "");
    operator.run(&["resume", "--yes", "--retry"]).exits(0);
    assert_eq!((verifications(&operator), cluster.api.cordoned().len()), (3, 0));
    assert_eq!(cluster.kubelets.stepped(), ["worker-1"]);
}

#[test]
fn a_retry_after_a_fault_in_the_soak_drains_the_pods_that_came_back() {
    let cluster = with_workers(2);
    cluster.deploy(&on_each_worker("kube-system", "agent"));
    let_pods_age(&cluster, 10);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    // The steering taint on the other worker sends both replicas to this one.
    let break_with_pods_aboard = |app| {
        crate::support::wait_until("the steering taint", || super::scene::steered_from(&cluster) == ["worker-2"]);
        cluster.deploy(&objects::deployment("shop", app, 2));
        assert_eq!(ready_on(&cluster, app), ["worker-1"; 2]);
        cluster.kubelets.fail("kube-system/agent", Fault::CannotStart, node("worker-1"));
    };
    let mut expect = Expectations::default();

    let mut running = operator.spawn(&unattended(&step, "60s", &[]));
    running.wait_for("worker-1: soak");
    break_with_pods_aboard("web");
    Hold::of(&running.finish().exits(1).output()).blames(&["kube-system/agent"]);
    let mut dialogue = Dialogue::new(operator.spawn(&["resume", "--retry"]));
    dialogue.approve();
    dialogue.running.wait_until("the second try", |_| cluster.kubelets.stepped().len() == 2);
    expect.that(present_at_step(&cluster, 1, "shop/web") == 0, "`resume --retry` ran the step with replicas aboard");

    cluster.kubelets.heal();
    dialogue.running.wait_for("worker-1: soak");
    break_with_pods_aboard("search");
    dialogue.hold();
    dialogue.answer("check");
    dialogue.hold();
    dialogue.answer("retry");
    dialogue.running.wait_until("the third try", |_| cluster.kubelets.stepped().len() == 3);
    expect.that(present_at_step(&cluster, 2, "shop/") == 0, "check again, then retry, ran the step with pods aboard");
    expect.are_met(&dialogue.running.output());
}

#[test]
fn the_drain_after_a_deferred_node_waits_for_that_nodes_replacements() {
    let cluster = with_workers(3);
    let web = objects::slow_to_start(objects::deployment("shop", "web", 3), 30.0);
    deploy_across(&cluster, &["worker-1", "worker-2", "worker-3"], &web);
    let (observer, operator) = (cluster.observe(), cluster.operator());
    let step = format!(r#"[ "$UPKEEL_NODE" != worker-1 ] && {}"#, cluster.kubelets.upgrade_command());

    let mut dialogue = Dialogue::arm(&operator, &attended(&step, "1s", &[]));
    dialogue.hold();
    dialogue.answer("defer");
    dialogue.approve();
    dialogue.running.wait_until("the next step", |_| cluster.kubelets.stepped() == ["worker-2"]);
    assert_eq!(observer.fewest_ready("web"), 2, "{}", dialogue.running.output());
}

#[test]
fn a_node_whose_before_uncordon_hook_has_failed_is_not_put_back_by_abandoning() {
    let cluster = with_workers(1);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    operator.configure("drivers.hooks.before-uncordon = 'false'");
    operator.run(&unattended(&step, "1s", &[])).exits(1).says("before-uncordon");
    operator.run(&["resume", "--abandon", "--yes"]).says("stays cordoned");
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);
}

#[test]
fn an_operator_who_takes_over_with_no_hooks_cannot_pass_a_failed_one_by_retrying() {
    let cluster = with_workers(1);
    let (first, second, step) = (cluster.operator(), cluster.operator(), cluster.kubelets.upgrade_command());
    first.configure("drivers.hooks.before-uncordon = 'false'");
    first.run(&unattended(&step, "1s", &[])).exits(1).says("before-uncordon");

    let mut running = second.take_over(&["resume", "--soak", "1s", "--command", &step]);
    running.send("retry\nquit\n");
    let ended = running.finish().says("chose to retry");
    assert_eq!(ended.stdout.matches("HELD").count(), 2, "{}", ended.stdout);
    ended.says("the config has none");
    assert_eq!([cluster.kubelets.stepped(), cluster.api.cordoned()], [["worker-1"], ["worker-1"]]);
}
