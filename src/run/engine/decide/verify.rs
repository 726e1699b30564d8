//! Whether a step has worked. Its exit status proves nothing: the cluster must show it.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::tasks::last_lines;
use crate::drivers::{HookPoint, Proof, Stage};
use crate::model::text::{count, some_of};
use crate::model::{Mark, Node, ObjectRef, Pod, Snapshot, Text, Version, component_version};
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, Excuse, Flow, Held, Scene, Waiting};
use crate::run::engine::{Before, Current, Point, Request};

pub fn runs_to_completion(pod: &Pod) -> bool {
    pod.is_controlled_by("Job") || matches!(pod.spec.restart_policy.as_str(), "Never" | "OnFailure")
}

pub fn is_unschedulable(pod: &Pod) -> bool {
    pod.node().is_none() && pod.status.conditions.of_type("PodScheduled").is_some()
}

/// As many ready as before, capped by what is now desired.
pub fn wanted(current: &Current, snapshot: &Snapshot, workload: &ObjectRef) -> usize {
    let before = current.before.ready.iter().find(|(other, _)| other == workload).map_or(0, |(_, ready)| *ready);
    let deleted =
        crate::model::Kind::named(&workload.kind).is_some_and(|kind| snapshot.status(kind).state.is_complete());
    let desired = match snapshot.workload(workload) {
        Some(known) => known.spec.replicas.unwrap_or(1),
        None if deleted => 0,
        None => before,
    };
    before.min(desired) as usize
}

pub fn is_at(node: &Node, to: Option<&Version>) -> bool {
    to.is_none_or(|to| node.is_at(to))
}

fn why_unready(pod: &Pod, snapshot: &Snapshot) -> String {
    let scheduler = pod.status.conditions.of_type("PodScheduled").map(|condition| condition.message.clone());
    let failure = pod.failure(snapshot.now).map(|failure| failure.reason);
    let state = if pod.status.phase == "Running" { "not ready".into() } else { pod.status.phase.clone() };
    format!("{}: {}", pod.metadata.key(), scheduler.or(failure).unwrap_or(state))
}

impl<'a> Scene<'a> {
    /// Remembers what must be back afterwards.
    pub fn note_what_runs_here(&self, current: &Current, before: &mut Before) {
        let (snapshot, Some(node)) = (self.world.snapshot, current.node_name().cloned()) else { return };
        for pod in snapshot.pods_on(&node).filter(|pod| pod.is_serving() && !runs_to_completion(pod)) {
            let workload = snapshot.workload_of(pod);
            if pod.is_daemon() || pod.is_static() {
                if pod.is_system(self.world.system_namespaces) {
                    before.residents.insert(workload);
                }
            } else if workload.kind != "Pod" && !before.ready.iter().any(|(known, _)| *known == workload) {
                let ready = snapshot.pods_of(&workload).into_iter().filter(|pod| pod.is_serving()).count();
                before.ready.push((workload, u32::try_from(ready).unwrap_or(u32::MAX)));
            }
        }
    }

    fn find_successor(&self, current: &Current) -> Option<&'a Node> {
        let Proof::Replacement { label, value } = &current.step.proof else { return None };
        // The server's clock is known to about a second.
        let earliest = current.before.approved.saturating_sub(jiff::SignedDuration::from_secs(2)).ok();
        (self.world.snapshot.nodes.iter())
            .filter(|node| node.metadata.labels.is(label, value) && node.metadata.creation_timestamp >= earliest)
            .filter(|node| {
                node.metadata.uid != current.before.uid && !self.record.hop.successors.contains(&node.metadata.uid)
            })
            .max_by_key(|node| {
                (
                    is_at(node, current.step.to.as_ref()),
                    Some(node.name()) == current.successor.as_ref(),
                    node.is_ready(),
                )
            })
    }

    /// What the step's proof still lacks.
    fn missing_proof(&self, current: &Current) -> Option<String> {
        let (snapshot, to) = (self.world.snapshot, current.step.to.as_ref());
        let node = current.node_name().and_then(|name| snapshot.node(name));
        let kubelet = |node: &Node| {
            let reported = &node.status.node_info.kubelet_version;
            to.filter(|_| !is_at(node, to))
                .map(|to| format!("{} to report version {to}: it is still at {reported}", node.name()))
        };
        let api_server = |node: &Node, required: bool| {
            let to = to?;
            let found = snapshot
                .component_on(node.name(), "kube-apiserver")
                .and_then(|pod| component_version(pod, "kube-apiserver"));
            match found.or_else(|| snapshot.server_version.clone().filter(|_| required)) {
                Some(found) if !found.reaches(to) => {
                    Some(format!("its API server to report version {to}: it is still at {found}"))
                }
                _ => None,
            }
        };
        match (&current.step.proof, node) {
            (Proof::Itself, _) => None,
            (Proof::EveryNode, _) => {
                let behind: Vec<_> =
                    self.nodes_in_run().filter(|node| !is_at(node, to) || !node.is_ready()).map(Node::name).collect();
                (!behind.is_empty()).then(|| format!("{} to be Ready at the target", some_of(behind, 3)))
            }
            (Proof::Replacement { value, .. }, _) => match self.find_successor(current) {
                None => Some(format!("a new node in {value}")),
                Some(new) => kubelet(new)
                    .or_else(|| current.own_node(snapshot).map(|old| format!("{} to be deleted", old.name()))),
            },
            (_, None) => Some("the node to register again".into()),
            (Proof::ApiServer, Some(node)) => api_server(node, true),
            (Proof::Kubelet, Some(node)) => {
                kubelet(node).or_else(|| api_server(node, false).filter(|_| current.step.touches.api_server))
            }
            (Proof::Restart, Some(node)) => {
                let restarted =
                    node.metadata.uid != current.before.uid || node.status.node_info.boot_id != current.before.boot_id;
                (!restarted).then(|| "a new boot id: without a reboot, a roll needs a verify hook as its proof".into())
            }
        }
    }

    fn nodes_in_run(&self) -> impl Iterator<Item = &'a Node> {
        self.world.snapshot.nodes.iter().filter(|node| !self.record.request.leave_out.contains(node.name()))
    }

    /// Whether the cluster shows that the step has been done, by whomever.
    pub fn is_proven(&self, current: &Current) -> bool {
        current.step.proof != Proof::Itself && self.missing_proof(current).is_none()
    }

    pub fn is_proven_by_version(&self, current: &Current) -> bool {
        current.step.proof == Proof::Kubelet && current.step.to.is_some() && self.is_proven(current)
    }

    /// Says at once what happens to each node while another program rolls them.
    pub fn follow_every_node(&self, current: &Current) -> Vec<String> {
        let mut notes = Vec::new();
        for fault in self.worse().take(20) {
            notes.push(format!("new since arming: {}", fault.summary));
            // A finding's quotes are its logs. Its other evidence has ages, and would be new at every look.
            let findings = self.world.diagnosis.findings.iter().filter(|it| it.objects.contains(&fault.key.subject));
            notes.extend(findings.flat_map(|it| &it.evidence).filter(|line| line.starts_with('"')).take(3).cloned());
        }
        for node in self.nodes_in_run() {
            let version = &node.status.node_info.kubelet_version;
            if node.is_cordoned() || !node.is_ready() {
                notes.push(format!("{} is out of service at {version}", node.name()));
            } else if is_at(node, current.step.to.as_ref()) {
                notes.push(format!("{} is Ready at {version}", node.name()));
            }
        }
        notes
    }

    fn system_pods_on(&self, node: &Text) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let world = self.world;
        let pods = world.snapshot.pods_on(node).filter(move |pod| pod.is_system(world.system_namespaces));
        pods.filter(|pod| !pod.is_finished() && !pod.is_terminating() && !runs_to_completion(pod))
    }

    fn is_awaited(&self, current: &Current, workload: &ObjectRef) -> bool {
        let failing = current.node_name().is_some_and(|node| self.record.baseline.was_failing(workload, node));
        !failing && !current.before.excused.contains(workload)
    }

    /// The system pods that are not ready on the node, or that were there before and are missing.
    fn system_pods_lacking(&self, current: &Current, node: &Node) -> Vec<(ObjectRef, String)> {
        let snapshot = self.world.snapshot;
        let present: Vec<(ObjectRef, &Pod)> =
            self.system_pods_on(node.name()).map(|pod| (snapshot.workload_of(pod), pod)).collect();
        let still_due = |workload: &&ObjectRef| match snapshot.workload(workload) {
            Some(daemon_set) => daemon_set.spec.template.spec.selects(node),
            None => workload.kind == "Pod" && current.successor.is_none(),
        };
        let missing = (current.before.residents.iter())
            .filter(still_due)
            .filter(|workload| !present.iter().any(|(other, _)| other == *workload))
            .map(|workload| (workload.clone(), format!("{workload}: no pod on the node")));
        let unready = present
            .iter()
            .filter(|(_, pod)| !pod.is_ready())
            .map(|(workload, pod)| (workload.clone(), why_unready(pod, snapshot)));
        unready.chain(missing).filter(|(workload, _)| self.is_awaited(current, workload)).collect()
    }

    /// What the node still lacks: its proof, being Ready, or its system pods.
    pub fn node_lacks(&self, current: &Current) -> Option<Waiting> {
        let limit = self.world.policy.verify_timeout;
        let proven_later = current.step.proof == Proof::Restart && current.has(Stage::Hook(HookPoint::Verify));
        let needs_proof = match current.at {
            Point::Return => current.leaving.is_none() && current.step.proof != Proof::Restart,
            _ => !proven_later,
        };
        let unproven = |what: String| {
            Held::new(HoldCause::Unproven, what)
                .output(last_lines(&self.memory.step.output))
                .advice("The step ended without an error, which proves nothing. Look at the node, then retry.")
                .within(limit)
        };
        if let Some(what) = self.missing_proof(current).filter(|_| needs_proof) {
            return Some(unproven(what));
        }
        let name = current.subject()?;
        let Some(node) = self.world.snapshot.node(name).filter(|node| node.is_ready()) else {
            return Some(unproven(format!("{name} to be Ready")));
        };
        let (workloads, details): (Vec<ObjectRef>, Vec<String>) =
            self.system_pods_lacking(current, node).into_iter().unzip();
        let what = format!("system pod {}", details.first()?);
        Some(
            Held::new(HoldCause::PodsNotBack, what)
                .waivable(workloads.into_iter().map(Excuse::Workload))
                .details(details)
                .advice("Look at the pod's log, then check again.")
                .within(limit),
        )
    }

    pub fn verify(&self, current: &Current) -> Decision {
        if let Some(new) = self.find_successor(current).filter(|new| current.successor.as_ref() != Some(new.name())) {
            let note = Change::Note(format!("its replacement is {}", new.name()));
            return Flow::GoTo(current.at).with([Change::Successor(new.name().clone()), note]);
        }
        let subject = current.subject().cloned();
        let renewed = subject.is_none() || self.memory.point.heartbeat.renewed;
        let heartbeat = subject.filter(|_| !renewed).map(|node| Request::Heartbeat { node });
        self.verdict(current, heartbeat.clone()).with(heartbeat.map(Change::Ask))
    }

    fn verdict(&self, current: &Current, heartbeat: Option<Request>) -> Flow {
        let subject = current.subject().cloned();
        let lacks = self.node_lacks(current);
        // A node that is still rebooting is not Ready, which is no fault yet.
        if lacks.as_ref().is_none_or(|lacks| lacks.held.cause != HoldCause::Unproven)
            && current.leaving.is_none()
            && let Some(flow) = self.await_baseline(current, subject.as_ref())
        {
            return flow;
        }
        match (lacks, heartbeat) {
            (Some(waiting), _) => Flow::Wait(waiting),
            (None, Some(request)) => {
                let details = self.memory.requests.failure(&request.topic()).map(Text::to_string);
                let waiting = Held::new(HoldCause::Unproven, "the kubelet to renew its Lease");
                Flow::Wait(
                    waiting
                        .details(details)
                        .advice("The node's status may be the old kubelet's last word. See whether it runs.")
                        .within(self.world.policy.verify_timeout),
                )
            }
            (None, None) => Flow::Next,
        }
    }

    /// The workloads that have fewer ready pods than before.
    fn workloads_lacking(&self, current: &Current, changes: &mut Vec<Change>) -> Option<Waiting> {
        let snapshot = self.world.snapshot;
        let node = current.subject().and_then(|name| snapshot.node(name));
        let stays_cordoned = node.is_some_and(|node| node.is_cordoned() && !Mark::Cordon.is_ours(node));
        let (mut workloads, mut details, mut first) = (Vec::new(), Vec::new(), None);
        for (workload, _) in current.before.ready.clone() {
            let pods = snapshot.pods_of(&workload);
            let (ready, wanted) =
                (pods.iter().filter(|pod| pod.is_serving()).count(), wanted(current, snapshot, &workload));
            if ready >= wanted {
                continue;
            }
            if stays_cordoned && ready + pods.iter().filter(|pod| is_unschedulable(pod)).count() >= wanted {
                changes.push(Change::Note(format!(
                    "{workload} is not awaited: it fits only on this node, which stays cordoned"
                )));
                changes.push(Change::NotAwaited(workload));
            } else if !self.is_awaited(current, &workload) {
                changes.push(Change::Note(format!("{workload} is not awaited: it was failing already, or was waived")));
            } else {
                let line = format!("{workload} to be back: {ready} of {wanted} ready");
                first.get_or_insert(line.clone());
                details.push(line);
                let unready = pods.iter().filter(|pod| !pod.is_ready() && !pod.is_finished());
                details.extend(unready.take(3).map(|pod| format!("  {}", why_unready(pod, snapshot))));
                workloads.push(workload);
            }
        }
        let what = match workloads.len() {
            1 => first?,
            n => format!("{} ({} left)", first?, count(n, "workload")),
        };
        let waiting = Held::new(HoldCause::PodsNotBack, what).waivable(workloads.into_iter().map(Excuse::Workload));
        Some(
            waiting
                .details(details)
                .advice("See why its pods are not ready, then check again.")
                .within(self.world.policy.verify_timeout),
        )
    }

    pub fn recover(&self, current: &Current) -> Decision {
        let mut changes = Vec::new();
        let lacking = self.node_lacks(current).or_else(|| self.workloads_lacking(current, &mut changes));
        let flow = match (self.await_baseline(current, None), lacking) {
            // Much is expected to be wrong until the pods are back, so only a fault on the node cuts that wait short.
            (Some(_), Some(waiting)) => {
                let subject = current.subject().cloned();
                self.lasting_faults(current, subject.as_ref()).map_or(Flow::Wait(waiting), Flow::Hold)
            }
            (None, Some(waiting)) => Flow::Wait(waiting),
            (Some(flow), None) => flow,
            (None, None) => Flow::Next,
        };
        flow.with(changes)
    }

    /// Everything must hold for the whole soak. A lapse, or a restart of one of the node's system pods, starts it over.
    pub fn soak(&self, current: &Current) -> Decision {
        let policy = self.world.policy;
        let Decision { mut changes, flow } = self.recover(current);
        match flow {
            Flow::Next => {}
            Flow::Wait(waiting) if waiting.held.cause != HoldCause::Worse => {
                let waiting = waiting.held.within(policy.verify_timeout + policy.soak);
                return Flow::Wait(waiting).with([Change::Steady(None)]).after(changes);
            }
            lapse => return lapse.with([Change::Steady(None)]).after(changes),
        }
        let awaited = |pod: &&Pod| self.is_awaited(current, &self.world.snapshot.workload_of(pod));
        let pods: Vec<&Pod> =
            current.subject().into_iter().flat_map(|node| self.system_pods_on(node)).filter(awaited).collect();
        let mut digest = DefaultHasher::new();
        let lasting = pods.iter().filter(|pod| pod.is_static() || pod.restarts() > 0);
        lasting.for_each(|pod| (&pod.metadata.uid, pod.restarts()).hash(&mut digest));
        let (now, digest) = (self.memory.clocks.live, digest.finish());
        let since = self.memory.point.steady.filter(|(_, same)| *same == digest).map_or(now, |(since, _)| since);
        changes.push(Change::Steady(Some((since, digest))));
        if now.saturating_sub(since) >= policy.soak {
            return Flow::Next.with(changes);
        }
        let began = since.saturating_sub(self.memory.point.since);
        if began > policy.verify_timeout {
            let restarting =
                pods.iter().filter(|pod| pod.restarts() > 0).map(|pod| self.world.snapshot.workload_of(pod));
            let restarting: Vec<_> = restarting.collect();
            let what = format!("a soak with no restart of {}", some_of(&restarting, 3));
            return Flow::Wait(
                Held::new(HoldCause::PodsNotBack, what)
                    .waivable(restarting.into_iter().map(Excuse::Workload))
                    .within(policy.verify_timeout),
            )
            .with(changes);
        }
        Flow::Wait(Held::new(HoldCause::PodsNotBack, "the soak to pass").within(began + policy.soak)).with(changes)
    }
}
