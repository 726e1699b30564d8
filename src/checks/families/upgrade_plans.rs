//! system-upgrade-controller's Plans. The controller knows nothing of roles or skew, so a Plan must.

use serde_json::json;

use super::upgraders::STUCK_AFTER;
use crate::checks::Severity::*;
use crate::checks::add_ons::{Program, Role as AddOnRole};
use crate::checks::context::{CheckContext, kubectl, pod_ref};
use crate::checks::observation::Observation;
use crate::checks::{Edit, Fix, Id, Remedy, keeper};
use crate::model::text::{count, some_of};
use crate::model::{NamedKind, Node, ObjectRef, Origin, PLAN_LABEL, Role, Text, UpgradePlan, Version, Workload, image};

pub fn is_ours(plan: &UpgradePlan) -> bool {
    plan.metadata.labels.is("app.kubernetes.io/managed-by", "upkeel")
}

/// A Plan with what it would do here.
struct PlanEffect<'a> {
    plan: &'a UpgradePlan,
    subject: ObjectRef,
    /// The Kubernetes version that it installs, if it is known to.
    version: Option<Version>,
    selected: Vec<&'a Node>,
    /// Those that it has yet to change.
    pending: Vec<&'a Node>,
}

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    for plan in cx.snapshot.upgrade_plans.iter().filter(|plan| !is_ours(plan)) {
        let effect = PlanEffect::of(cx, plan);
        if effect.selected.is_empty() {
            continue;
        }
        let stuck = stuck(cx, &effect);
        let is_stuck = stuck.is_some() || has_given_up(cx, plan);
        found.extend(stuck);
        let faults: Vec<Observation> =
            [bad_target(cx, &effect), agents_first(cx, &effect)].into_iter().flatten().collect();
        found.extend(
            active(cx, &effect)
                .filter(|_| !is_stuck)
                .filter(|seen| faults.is_empty() || seen.severity > Info && !plan.status.applying.is_empty()),
        );
        found.extend(faults);
    }
}

/// The controller makes no second Job for a node, and the failed one has a finding of its own.
fn has_given_up(cx: &CheckContext, plan: &UpgradePlan) -> bool {
    let is_current = |job: &Workload| {
        let labels = &job.metadata.labels;
        labels.is(PLAN_LABEL, &plan.metadata.name)
            && plan.status.applying.iter().any(|node| labels.is("upgrade.cattle.io/node", node))
    };
    cx.jobs.in_namespace(&plan.metadata.namespace).any(|job| is_current(job) && job.status.conditions.is_true("Failed"))
}

fn resolved(plan: &UpgradePlan) -> &Text {
    if plan.spec.version.is_empty() { &plan.status.latest_version } else { &plan.spec.version }
}

fn moves_kubernetes(plan: &UpgradePlan) -> bool {
    let image = plan.spec.upgrade.as_ref().map(|upgrade| image::name(&upgrade.image)).unwrap_or_default();
    matches!(image, "k3s-upgrade" | "rke2-upgrade" | "k3os")
        || resolved(plan).contains("k3s")
        || resolved(plan).contains("rke2r")
}

impl<'a> PlanEffect<'a> {
    fn of(cx: &CheckContext<'a>, plan: &'a UpgradePlan) -> Self {
        let label = format!("plan.upgrade.cattle.io/{}", plan.metadata.name);
        // k3OS writes k3s v1.21.5 as v0.21.5. Its tags before 0.19 have no such meaning.
        let version =
            resolved(plan).parse::<Version>().ok().filter(|_| moves_kubernetes(plan)).and_then(|mut version| {
                let is_known = version.major == 1 || (version.major == 0 && version.minor >= 19);
                version.major = 1;
                is_known.then_some(version)
            });
        let selector = plan.spec.node_selector.as_ref().filter(|_| plan.spec.concurrency > Some(0));
        let selected: Vec<&Node> = (cx.snapshot.nodes.iter())
            .filter(|node| {
                selector.is_some_and(|s| s.matches(&node.metadata.labels))
                    && !node.metadata.labels.is(&label, "disabled")
            })
            .collect();
        let is_done = |node: &Node| {
            (!plan.status.latest_hash.is_empty() && node.metadata.labels.is(&label, &plan.status.latest_hash))
                || (version.is_some() && node.version() == version)
        };
        let pending = selected.iter().copied().filter(|node| !resolved(plan).is_empty() && !is_done(node)).collect();
        Self { plan, subject: ObjectRef::new("Plan", &plan.metadata), version, selected, pending }
    }

    fn source(&self) -> String {
        match (self.plan.spec.version.as_str(), resolved(self.plan).as_str()) {
            ("", "") => format!("{} follows {}", self.subject, self.plan.spec.channel),
            ("", latest) => format!("{} follows {}, now at {latest}", self.subject, self.plan.spec.channel),
            (version, _) => format!("{} installs {version}", self.subject),
        }
    }

    fn pausing(&self, cx: &CheckContext) -> Remedy {
        let edit = Edit::Patch(json!({"spec": {"concurrency": 0}}));
        Remedy::new(cx, format!("Pause Plan {}", self.subject), &self.subject, edit)
            .caution("It then starts on no further node. A Job that is running goes on, and no node is taken back.")
    }

    fn pause(&self, cx: &CheckContext) -> Fix {
        let plan = ObjectRef { kind: "plans.upgrade.cattle.io".into(), ..self.subject.clone() };
        keeper::change(
            cx,
            &self.subject,
            format!(r#"{} --type=merge -p '{{"spec":{{"concurrency":0}}}}'"#, kubectl("patch", &plan)),
        )
    }
}

fn names(nodes: &[&Node]) -> String {
    some_of(nodes.iter().map(|node| node.name()), 3)
}

/// The Plan that its `prepare` step waits for.
fn awaited(plan: &UpgradePlan) -> Option<&Text> {
    plan.spec.prepare.as_ref()?.args.get(1)
}

fn stuck(cx: &CheckContext, effect: &PlanEffect) -> Option<Observation> {
    let (plan, subject) = (effect.plan, &effect.subject);
    let has_work = !effect.pending.is_empty() || !plan.status.applying.is_empty();
    let refused = ["Validated", "LatestResolved"].into_iter().filter_map(|it| plan.status.conditions.of_type(it));
    let refused = refused.into_iter().find(|condition| condition.status == "False");
    let seen = |what: String, advice: &str| {
        Observation::new(Id::UpgraderStuck, Warning, subject.clone(), format!("Plan {subject} {what}"))
            .evidence(effect.source())
            .expected_during_upgrade(plan.status.applying.is_empty() || subject.namespace == "cattle-system")
            .fix(Fix::advice(advice))
    };
    let (account, other) = (&plan.spec.service_account_name, awaited(plan));
    let is_gone = |name: &&Text| cx.upgrade_plans.find(&subject.namespace, name).is_none();
    let controllers = || Program::all(cx.snapshot).filter(|program| program.has_role(AddOnRole::UpgradeController));
    let is_down = |program: &Program| {
        let pods = cx.pods_of(&program.object);
        !pods.is_empty() && pods.iter().all(|pod| pod.failure(cx.now.read()).is_some())
    };
    Some(match refused {
        Some(condition) => {
            seen("is refused by its controller".into(), "Correct the Plan, or let the controller reach its channel.")
                .evidence(super::nodes::quote(cx, &subject.name, condition))
        }
        _ if !has_work => return None,
        _ if let Some(other) = other.filter(is_gone) => seen(
            format!("waits for Plan {other}, which does not exist"),
            "Create that Plan, or name the servers' Plan in prepare.args.",
        ),
        _ if other == Some(&subject.name) => seen("waits for itself".into(), "Name the servers' Plan in prepare.args."),
        _ if !account.is_empty()
            && cx.exists(NamedKind::ServiceAccount, &subject.namespace, account) == Some(false) =>
        {
            seen(format!("needs ServiceAccount {account}, which is gone"), "Create it, or name the controller's own.")
        }
        _ if let Some(node) = plan.status.applying.iter().find(|node| is_unknown_host(cx, node)) => seen(
            format!("is still applying to {node}, which no longer exists"),
            "Delete its Job for that node, and it goes on to the next.",
        ),
        _ if cx.origin != Origin::Dump && cx.deployments.is_complete() && controllers().next().is_none() => seen(
            "has no controller to carry it out".into(),
            "Delete the Plan, unless it is to start once system-upgrade-controller is back.",
        ),
        _ if let Some(down) = controllers().find(is_down) => {
            seen(format!("waits for its controller {}, which does not run", down.object), "Bring the controller back.")
                .objects([down.object])
        }
        _ => {
            let is_its =
                |pod: &&crate::model::Pod| pod.metadata.labels.is(PLAN_LABEL, &subject.name) && !pod.is_finished();
            let (pod, container) = cx.pods.in_namespace(&subject.namespace).filter(is_its).find_map(|pod| {
                let running =
                    pod.container_statuses().find_map(|it| Some((&it.name, it.state.running.as_ref()?.started_at)));
                Some((pod, running.filter(|(_, since)| cx.lasted(*since, STUCK_AFTER))?.0))
            })?;
            let advice = match (container.as_str(), other) {
                ("prepare", Some(other)) => {
                    format!("It waits until Plan {other} has brought every server to this version.")
                }
                ("drain", _) => "A pod will not leave the node. Its log names it, and a PDB is the usual cause.".into(),
                _ => "Its log says what it waits for.".into(),
            };
            seen(format!("has long been in its {container} step on {}", pod.spec.node_name), &advice)
                .objects([pod_ref(pod)])
                .fix(Fix::inspect(format!(
                    "{} -c {}",
                    kubectl("logs", &pod_ref(pod)),
                    crate::checks::context::quoted(container)
                )))
        }
    })
}

/// The controller goes by the hostname label.
fn is_unknown_host(cx: &CheckContext, name: &str) -> bool {
    cx.lacks_node(name) && !cx.nodes.iter().any(|node| node.metadata.labels.is("kubernetes.io/hostname", name))
}

fn agents_first(cx: &CheckContext, effect: &PlanEffect) -> Option<Observation> {
    let plan = effect.plan;
    let (agents, servers): (Vec<&Node>, Vec<&Node>) =
        effect.selected.iter().partition(|node| node.role() == Role::Worker);
    let waits = awaited(plan).is_some_and(|other| *other != plan.metadata.name);
    let servers_are_there =
        effect.version.as_ref().zip(cx.api()).is_some_and(|(version, api)| api.oldest.reaches(version));
    let is_harmless = servers.is_empty() && servers_are_there && !plan.spec.version.is_empty();
    if !moves_kubernetes(plan) || agents.is_empty() || waits || is_harmless {
        return None;
    }
    let selects = match servers.len() {
        0 => format!("It selects {}, and waits for no server Plan", count(agents.len(), "agent")),
        n => format!(
            "It selects {} and {}, which it takes in no set order",
            count(n, "server"),
            count(agents.len(), "agent")
        ),
    };
    let title = format!("Plan {} can reach agents before servers", effect.subject);
    Some(
        Observation::new(Id::PlanOrder, Warning, effect.subject.clone(), title)
            .evidences([selects, effect.source()])
            .remedies([effect.pausing(cx)])
            .fix(Fix::advice("Give the agents a Plan of their own that waits for the servers', with prepare.args: [prepare, SERVER_PLAN]. To pause it:"))
            .fix(effect.pause(cx)),
    )
}

fn bad_target(cx: &CheckContext, effect: &PlanEffect) -> Option<Observation> {
    let version = effect.version.as_ref()?;
    let oldest = &cx.api()?.oldest;
    let newer: Vec<&Node> = effect
        .pending
        .iter()
        .copied()
        .filter(|node| node.version().is_some_and(|own| own.numbers() > version.numbers()))
        .collect();
    let (severity, what, evidence) = if version.minor > oldest.minor + 1 && !effect.pending.is_empty() {
        (Blocker, "skips a minor", format!("The oldest API server runs {oldest}"))
    } else {
        let highest = newer.iter().filter_map(|node| node.version()).max()?;
        (
            if highest.minor > version.minor { Blocker } else { Warning },
            "would downgrade nodes",
            format!("{}: up to {highest}", names(&newer)),
        )
    };
    Some(
        Observation::new(Id::PlanTarget, severity, effect.subject.clone(), format!("Plan {} {what}", effect.subject))
            .evidences([effect.source(), evidence])
            // A Plan that is pinned to the old version falls behind each node that a run upgrades.
            .expected_during_upgrade(!newer.is_empty())
            .remedies([effect.pausing(cx)])
            .fix(Fix::advice("Pin it to the next version that the cluster should run, or delete it. To pause it:"))
            .fix(effect.pause(cx)),
    )
}

fn active(cx: &CheckContext, effect: &PlanEffect) -> Option<Observation> {
    let (subject, applying) = (&effect.subject, &effect.plan.status.applying);
    let (severity, title) = if !applying.is_empty() {
        (Warning, format!("Plan {subject} is changing {} now", some_of(applying, 2)))
    } else if !effect.pending.is_empty() {
        (Warning, format!("Plan {subject} has {} still to change", count(effect.pending.len(), "node")))
    } else if effect.plan.spec.version.is_empty() {
        (Info, format!("Plan {subject} starts by itself when its channel moves"))
    } else {
        return None;
    };
    Some(
        Observation::new(Id::PlanActive, severity, subject.clone(), title)
            .evidence(effect.source())
            .evidences((!effect.pending.is_empty()).then(|| format!("Still to do: {}", names(&effect.pending))))
            // Rancher upgrades by Plans, and a run follows it.
            .expected_during_upgrade(applying.is_empty() || subject.namespace == "cattle-system")
            .fix(Fix::advice(
                "If it is meant for those nodes, let it finish. Otherwise, and while another upgrade runs, pause it:",
            ))
            .fix(effect.pause(cx).by_hand())
            .remedies([effect.pausing(cx)]),
    )
}
