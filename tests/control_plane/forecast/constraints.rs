//! An island or two for each constraint, laid out so that the scheduler has no choice that matters.

use serde_json::{Value, json};

use super::island::*;
use crate::support::objects::{self, merged};

const MOVES: &str = "moves";
const STRANDED: &str = "stranded";
const BLOCKED: &str = "blocked";

pub fn islands() -> Vec<Island> {
    [resources(), node_rules(), pod_rules(), spreads(), pdbs(), others()].into_iter().flatten().collect()
}

/// One app on the first of two nodes.
fn pair(name: &str, second: Value, spec: Value, outcome: &'static str) -> Island {
    Island::new(name).plain_nodes(&["a"]).node("a", second).app("app", spec, &[(1, outcome)])
}

fn resources() -> Vec<Island> {
    let small = || room("memory", "1Gi");
    let main = || requests("memory", "600Mi");
    let init = |amount, policy: Option<&str>| {
        let init = container("init", merged(asking("memory", amount), json!({"restartPolicy": policy})));
        merged(main(), json!({"initContainers": [init]}))
    };
    let device = "example.com/gpu";
    vec![
        pair("memory", small(), requests("memory", "1025Mi"), STRANDED).app(
            "fits",
            requests("memory", "1Gi"),
            &[(1, MOVES)],
        ),
        pair("cpu", room("cpu", "500m"), requests("cpu", "0.6"), STRANDED),
        pair("init-small", small(), init("600Mi", None), MOVES),
        pair("init-large", small(), init("2Gi", None), STRANDED),
        pair("sidecar", small(), init("600Mi", Some("Always")), STRANDED),
        pair("overhead", small(), merged(main(), json!({"runtimeClassName": "sandbox"})), STRANDED),
        pair("pod-level", small(), asking("memory", "2Gi"), STRANDED),
        pair("pod-count", room("pods", "1"), json!({}), STRANDED).app("filler", json!({}), &[(2, MOVES)]),
        Island::new("devices").node("a", room(device, "2")).node("a", room(device, "1")).plain_nodes(&["a"]).app(
            "app",
            requests(device, "1"),
            &[(1, MOVES), (1, STRANDED)],
        ),
        pair("ports", json!({}), host_port(80, "TCP"), STRANDED).app("udp", host_port(80, "UDP"), &[(1, MOVES)]).app(
            "holder",
            host_port(80, "TCP"),
            &[(2, STRANDED)],
        ),
    ]
}

fn node_rules() -> Vec<Island> {
    vec![
        pair("taints", tainted("team", "NoSchedule"), json!({}), STRANDED).app(
            "guest",
            tolerates("team"),
            &[(1, MOVES)],
        ),
        pair("soft-taint", tainted("team", "PreferNoSchedule"), json!({}), MOVES),
        Island::new("selectors")
            .node("a", json!({"metadata": {"labels": {"disk": "ssd", "rack": "7"}}}))
            .node("a", labelled("rack", "3"))
            .app("ssd", json!({"nodeSelector": {"disk": "ssd"}}), &[(1, STRANDED)])
            .app("high", node_affinity("rack", "Gt", &["5"]), &[(1, STRANDED)])
            .app("any", node_affinity("rack", "Exists", &[]), &[(1, MOVES)])
            .app("not-ssd", node_affinity("disk", "NotIn", &["ssd"]), &[(2, STRANDED)]),
        Island::new("volumes")
            .plain_nodes(&["a", "a", "b"])
            .volume("local", HOST, "volumes-n1")
            .volume("zone-a", ZONE, "a")
            .volume("zone-b", ZONE, "b")
            .app("local", mounts("local"), &[(1, STRANDED)])
            .app("zone-a", mounts("zone-a"), &[(1, MOVES)])
            .app("zone-b", mounts("zone-b"), &[(3, STRANDED)]),
        pair("cordoned", json!({"spec": {"unschedulable": true}}), json!({}), STRANDED),
        pair("comes-back", tainted("team", "NoSchedule"), tolerates("node.kubernetes.io/unschedulable"), STRANDED),
    ]
}

fn pod_rules() -> Vec<Island> {
    let near = |app, key| pod_rule("podAffinity", app, key);
    let away = |app, key| pod_rule("podAntiAffinity", app, key);
    vec![
        Island::new("near")
            .plain_nodes(&["a", "a"])
            .app("db", node_affinity(HOST, "In", &["near-n1"]), &[(1, STRANDED)])
            .app("client", near("db", HOST), &[(1, STRANDED)]),
        pair("follows", json!({}), near("db", HOST), MOVES).app("db", json!({}), &[(1, MOVES)]),
        Island::new("huddle").plain_nodes(&["a", "b"]).app("app", near("app", ZONE), &[(1, MOVES), (1, MOVES)]),
        Island::new("apart").plain_nodes(&["a", "a"]).app("app", away("app", HOST), &[(1, STRANDED), (2, STRANDED)]),
        Island::new("apart-zones").plain_nodes(&["a", "a", "b"]).app(
            "app",
            away("app", ZONE),
            &[(1, MOVES), (3, STRANDED)],
        ),
        pair("symmetry", json!({}), json!({}), STRANDED).app("loner", away("app", HOST), &[(2, STRANDED)]),
    ]
}

fn spreads() -> Vec<Island> {
    let two_zones = |name, patch, outcome| {
        Island::new(name).plain_nodes(&["a", "b"]).app("app", spread("app", ZONE, patch), &[(1, outcome), (2, outcome)])
    };
    vec![
        two_zones("spread", json!({}), STRANDED),
        two_zones("spread-wide", json!({"maxSkew": 2}), MOVES),
        two_zones("spread-soft", json!({"whenUnsatisfiable": "ScheduleAnyway"}), MOVES),
        two_zones("spread-taints", json!({"nodeTaintsPolicy": "Honor"}), MOVES),
        two_zones("spread-domains", json!({"nodeTaintsPolicy": "Honor", "minDomains": 2}), STRANDED),
        two_zones("spread-empty", json!({"labelSelector": {"matchLabels": null}}), MOVES),
        Island::new("spread-within").plain_nodes(&["a", "a", "b"]).app(
            "app",
            spread("app", ZONE, json!({})),
            &[(1, MOVES), (3, STRANDED)],
        ),
    ]
}

fn pdbs() -> Vec<Island> {
    let guarded = |name, limit, pods: &[(usize, &'static str)]| {
        Island::new(name).plain_nodes(&["a", "a"]).app("app", json!({}), pods).pdb("app", "app", limit)
    };
    let sick = |island: Island, pods: &str| island.with_last(|app| app.sick = Some(pods.into()));
    let one_at_a_time = || json!({"maxUnavailable": 1});
    vec![
        guarded("budget-zero", json!({"maxUnavailable": 0}), &[(1, BLOCKED)]),
        guarded("budget-share", json!({"minAvailable": "51%"}), &[(1, BLOCKED), (2, BLOCKED)]),
        guarded("budget-turns", one_at_a_time(), &[(1, MOVES), (1, MOVES), (1, MOVES)]),
        guarded("budget-twice", one_at_a_time(), &[(1, BLOCKED)]).pdb("again", "app", one_at_a_time()),
        sick(guarded("budget-spent", one_at_a_time(), &[(1, BLOCKED), (2, MOVES)]), "app-1"),
        sick(guarded("budget-sick", json!({"minAvailable": 1}), &[(1, BLOCKED)]), "app"),
        sick(guarded("budget-wants-none", one_at_a_time(), &[(1, BLOCKED)]), "app"),
        sick(
            guarded(
                "budget-lenient",
                json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}),
                &[(1, MOVES)],
            ),
            "app",
        ),
        Island::new("budget-stranded").plain_nodes(&["a"]).app("app", json!({}), &[(1, STRANDED), (1, BLOCKED)]).pdb(
            "app",
            "app",
            one_at_a_time(),
        ),
        guarded("budget-bare", one_at_a_time(), &[(1, BLOCKED)]).with_last(|app| app.bare = true),
    ]
}

fn others() -> Vec<Island> {
    let (size, load) = (|| room("memory", "3Gi"), || requests("memory", "2Gi"));
    let ranked = |name, class: &str, outcome, victim| {
        let island = Island::new(name).node("a", size()).node("a", size());
        let spec = merged(load(), json!({"priorityClassName": class}));
        island.app("app", spec, &[(1, outcome)]).app("victim", load(), victim)
    };
    let mut unowned = pair("unowned", json!({}), json!({}), "lost").with_last(|app| app.bare = true);
    let daemons = objects::daemon_set("unowned", "agent");
    unowned.extras.push(objects::with_pod(daemons, json!({"spec": {"nodeSelector": {"island": "unowned"}}})));
    let after_a_sick_one = |name, policy, outcome| {
        let island = Island::new(name).plain_nodes(&["a", "a"]).app("app", json!({}), &[(2, MOVES), (1, outcome)]);
        island.with_last(|app| (app.stateful, app.sick) = (Some(policy), Some("app-0".into())))
    };
    vec![
        unowned,
        after_a_sick_one("in-order", "OrderedReady", STRANDED),
        after_a_sick_one("in-parallel", "Parallel", MOVES),
        ranked("preempts", "urgent", MOVES, &[(2, MOVES)]),
        ranked("never-preempts", "patient", STRANDED, &[(2, STRANDED)]),
        // Alone, the second would be stranded: the first's drain makes room for it.
        Island::new("makes-room")
            .node("a", size())
            .node("a", size())
            .node("a", merged(size(), tainted("team", "NoSchedule")))
            .app("first", merged(load(), tolerates("team")), &[(1, MOVES)])
            .app("second", load(), &[(2, MOVES)]),
        // Alone, the second would move: the first takes its only place.
        Island::new("takes-room")
            .node("a", merged(size(), tainted("team", "NoSchedule")))
            .node("a", size())
            .node("a", size())
            .app("first", merged(load(), tolerates("team")), &[(1, MOVES)])
            .app("second", load(), &[(2, STRANDED)]),
    ]
}
