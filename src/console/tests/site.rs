//! One night on a cluster of any size, as views: three control-plane nodes are upgraded, and a quarter of the workers
//! are a minor behind. The forecast is the real one.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::{Value, json};

use super::views::{self, target, workload};
use crate::checks::{Finding, Fix, Id, Severity};
use crate::drivers::{Step, StepNode};
use crate::model::{Object, ObjectRef, ProbeOutcome, Role, Text, TrafficCheck, TrafficResult, Version, merge_patch};
use crate::plan::{self, NodePlan, Request};
use crate::rehearsal::testing::Sample;
use crate::run::*;

pub const CAUSE: &str = "E0601 01:58:03.502 main.go:228] Failed to create SubnetManager: pods is forbidden: \
                         User \"system:serviceaccount:kube-system:flannel\" cannot get resource \"pods\"";

pub static SMALL: LazyLock<Site> = LazyLock::new(|| Site::new(3, 2, |n| format!("worker-{n}")));
pub static LARGE: LazyLock<Site> = LazyLock::new(|| {
    Site::new(497, 124, |n| format!("ip-10-120-{}-{}.eu-central-1.compute.internal", 130 + n / 100, 100 + n % 100))
});

pub struct Site {
    pub view: View,
    /// The workers that are behind, in the plan's order.
    pub behind: Vec<NodePlan>,
    proposal: Proposal,
}

fn seconds(n: u64) -> Duration {
    Duration::from_secs(n)
}

fn sample(workers: usize, behind: usize, name: fn(usize) -> String) -> Sample {
    let names = Vec::from_iter((1..=behind).map(|n| format!("worker-{n}")));
    let old = Vec::from_iter(names.iter().map(String::as_str));
    let heavy = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "700m", "memory": "5Gi"}}}]});
    let mut sample = (Sample::kubeadm(3, workers, "v1.34.3").app("shop", "web", &old).pdb("shop", "web", 1))
        .app_with("shop", "search", &old, heavy)
        .app_with("shop", "cache", &old[..2], json!({"volumes": [{"name": "data", "emptyDir": {}}]}));
    for (n, node) in old.iter().enumerate().filter(|(n, _)| *n < 6) {
        sample = sample.app("shop", ["wiki", "reports", "billing", "mailer", "export", "audit"][n], &[node]);
    }
    let number = |name: &Value| name.as_str()?.strip_prefix("worker-")?.parse::<usize>().ok();
    let sample = sample.edit_all(|object| {
        if let Some(n) = number(&object["spec"]["nodeName"]) {
            object["spec"]["nodeName"] = name(n).into();
        } else if let Some(n) = number(&object["metadata"]["name"]) {
            let pool = if n <= behind { ["batch", "gpu"][usize::from(n > 100)] } else { ["general", "spot"][n % 2] };
            let labels = json!({"karpenter.sh/nodepool": pool, "kubernetes.io/hostname": name(n)});
            let address =
                json!({"type": "InternalIP", "address": format!("10.120.{}.{}", 130 + n / 100, 100 + n % 100)});
            let info = json!({"kubeletVersion": if n <= behind { "v1.33.4" } else { "v1.34.3" }});
            let status = json!({"addresses": [address], "nodeInfo": info});
            merge_patch::apply(object, &json!({"metadata": {"name": name(n), "labels": labels}, "status": status}));
        }
    });
    sample.crashloop(&name(workers), &["I0601 01:58:02.113 main.go:211] starting", CAUSE])
}

impl Site {
    fn new(workers: usize, behind: usize, name: fn(usize) -> String) -> Self {
        let snapshot = sample(workers, behind, name).build().unwrap();
        let failing = snapshot.pods.iter().find(|pod| pod.failure(snapshot.now).is_some()).unwrap();
        let crash = Finding {
            evidence: vec![CAUSE.into()],
            fix: Fix::advice("Give its ServiceAccount the role that this release of it needs."),
            objects: vec![ObjectRef::new("Pod", &failing.metadata)],
            ..Finding::new(Id::named("system-pod-crashloop"), Severity::Warning, "kube-flannel crashloops on 1 node")
        };
        let single =
            Finding::new(Id::named("single-replica"), Severity::Info, "Workloads with one replica go down in a drain");
        let view = views::of(snapshot, vec![crash, single]);
        let plan = plan::make(&view.snapshot, &Request { target: target(), ..Request::default() }).unwrap();
        let behind = plan.hops[0].nodes.clone();
        let Some(Proposing::Ready(other)) = views::planned(|_| {}).proposal else { panic!() };
        let proposal = Proposal {
            steps: behind.iter().map(|node| views::step(&node.name)).collect(),
            findings: view.diagnosis.findings.clone(),
            consents: Vec::from_iter(Consent::all(&behind)),
            plan,
            ..Proposal::clone(&other)
        };
        Self { view, behind, proposal }
    }

    pub fn planned(&self, change: impl FnOnce(&mut Proposal)) -> View {
        let mut proposal = self.proposal.clone();
        change(&mut proposal);
        View { proposal: Some(Proposing::Ready(Arc::new(proposal))), ..self.view.clone() }
    }

    /// The place in the order that the night has come to.
    fn turn(&self) -> usize {
        self.behind.len().min(8) / 2
    }

    pub fn current(&self) -> &Text {
        &self.behind[self.turn()].name
    }

    pub fn running(&self, status: StepStatus, change: impl FnOnce(&mut View, &mut RunView)) -> View {
        let (mut view, turn) = (self.view.clone(), self.turn());
        let steps = self.behind.iter().enumerate().map(|(at, node)| {
            let phases = [
                (Phase::Cordon, 1),
                (Phase::Drain, 40 + 9 * at as u64),
                (Phase::Upgrade, 60),
                (Phase::Verify, 20),
                (Phase::Soak, 30),
            ];
            let (status, passed, waits) = match status {
                _ if at < turn || status == StepStatus::Done => {
                    (StepStatus::Done, 5, vec![(0, 25), (3, 840 * u64::from(at == 2))])
                }
                _ if at > turn => (StepStatus::Queued, 0, Vec::new()),
                StepStatus::Active(Phase::Drain) => (status, 2, vec![(0, 12)]),
                StepStatus::Active(_) => (status, 3, vec![(0, 12)]),
                StepStatus::Held(_) => (status, 3, vec![(0, 12), (3, 45)]),
                _ => (status, 0, vec![(0, 12)]),
            };
            StepView {
                id: node.name.clone(),
                node: Some(node.name.clone()),
                title: "upgrade".into(),
                status,
                phases: phases.into_iter().take(passed).map(|(phase, time)| (phase, seconds(time))).collect(),
                waits: waits.into_iter().map(|(after, time)| (after, seconds(time))).collect(),
                starts_in: (status == StepStatus::Queued).then(|| seconds(160 * (at - turn) as u64)),
                drain: Some(StepDrain::default()),
            }
        });
        let passed = ProbeOutcome::Ran(TrafficResult { passed: TrafficCheck::ALL.into(), failed: Default::default() });
        let mut run = RunView {
            steps: steps.collect(),
            nodes_done: turn,
            nodes_total: self.behind.len(),
            elapsed: seconds(260 * turn as u64),
            time_left: Some(seconds(160 * (self.behind.len() - turn) as u64)),
            out_of_time_in: (self.behind.len() > 70).then(|| seconds(160 * 67)),
            probe: ProbeStatus::Latest(self.behind[turn - 1].name.clone(), passed, seconds(42)),
            if_left: (status != StepStatus::Asking).then(|| format!("{} stays cordoned", self.current())),
            ..views::running(1, status, |_, _| {}).run.unwrap()
        };
        for done in &self.behind[..turn] {
            let mut node = view.snapshot.node(&done.name).unwrap().clone();
            node.status.node_info.kubelet_version = "v1.34.3".into();
            view.snapshot.apply(Object::Node(node));
        }
        view.armed = self.planned(|_| {}).proposal;
        view.scope.until = Some(run.now + seconds(3 * 3600));
        change(&mut view, &mut run);
        View { run: Some(run), ..view }
    }

    fn ask(view: &View, run: &mut RunView, step: Step) {
        let node = view.snapshot.node(&step.node.as_ref().unwrap().name).unwrap();
        let forecast = plan::forecast_node(&view.snapshot, node, &run.drain);
        let mut question = views::approval(2, 0).run.unwrap().question.unwrap();
        let Asked::Approval(approval) = &mut question.about else { panic!() };
        (approval.consents, approval.forecast, approval.step) =
            (Vec::from_iter(Consent::all([&forecast])), Some(forecast), step);
        question.choices.retain(|choice| *choice != Choice::ApproveNext || node.role() == Role::Worker);
        run.question = Some(question);
    }

    pub fn approval(&self) -> View {
        self.running(StepStatus::Asking, |view, run| Self::ask(view, run, views::step(self.current())))
    }

    /// Earlier that night: the second control-plane node's turn, with the third's etcd member down if so wished.
    pub fn second_server(&self, is_a_member_down: bool) -> View {
        self.running(StepStatus::Asking, |view, run| {
            for pod in self.view.snapshot.pods.in_namespace("kube-system") {
                let mut pod = pod.clone();
                let retag = |image: &Text| image.replace("v1.34.3", "v1.33.4").replace("3.5.32", "3.5.21").into();
                if pod.spec.node_name != "cp-1" || pod.is_daemon() {
                    let old = |it: &crate::model::Container| crate::model::Container {
                        image: retag(&it.image),
                        ..it.clone()
                    };
                    pod.spec.containers = pod.spec.containers.iter().map(old).collect();
                }
                if is_a_member_down && pod.metadata.name == "etcd-cp-3" {
                    pod.status.conditions = Default::default();
                }
                view.snapshot.apply(Object::Pod(pod));
            }
            for mut node in self.view.snapshot.nodes.iter().filter(|node| *node.name() != "cp-1").cloned() {
                node.status.node_info.kubelet_version = "v1.33.4".into();
                view.snapshot.apply(Object::Node(node));
            }
            Arc::make_mut(&mut view.diagnosis).failing_pods.iter_mut().for_each(|pod| pod.only_on = None);
            run.steps.drain(2..=self.turn());
            for (step, (name, status)) in
                run.steps.iter_mut().zip([("cp-1", StepStatus::Done), ("cp-2", StepStatus::Asking)])
            {
                (step.node, step.status) = (Some(name.into()), status);
                step.phases.retain(|_| status == StepStatus::Done);
            }
            (run.nodes_done, run.nodes_total) = (1, run.steps.len());
            let ProbeStatus::Latest(node, ..) = &mut run.probe else { panic!() };
            *node = "cp-1".into();
            let node = Some(StepNode::from(view.snapshot.node("cp-2").unwrap()));
            Self::ask(view, run, Step { node, ..views::step("cp-2") });
        })
    }

    /// The first pod of `web` has landed and serves, and `search`'s is in this state.
    fn drain(&self, view: &mut View, run: &mut RunView, search: Value) {
        let (snapshot, landing) = (&mut view.snapshot, &self.behind[0].name);
        let mut node = snapshot.node(self.current()).unwrap().clone();
        node.spec.unschedulable = true;
        snapshot.apply(Object::Node(node));
        let pods = Vec::from_iter(self.view.snapshot.pods_on(self.current()).filter(|pod| !pod.is_daemon()).cloned());
        run.moved = Some((pods.iter().map(|pod| snapshot.workload_of(pod)).collect(), snapshot.now - seconds(60)));
        for mut pod in pods {
            if pod.metadata.labels.is("app", "search") {
                pod.status = serde_json::from_value(search.clone()).unwrap();
            } else if !pod.metadata.labels.is("app", "web") {
                continue;
            }
            (pod.spec.node_name, pod.metadata.creation_timestamp) = (landing.clone(), Some(snapshot.now - seconds(40)));
            snapshot.apply(Object::Pod(pod));
        }
    }

    pub fn draining(&self) -> View {
        self.running(StepStatus::Active(Phase::Drain), |view, run| {
            self.drain(view, run, json!({"phase": "Pending"}));
            run.approved_ahead = 3.min(self.behind.len() as u32 - 1);
            run.wait = Some(Wait {
                what: "shop/search to be back".into(),
                left: Some(seconds(560)),
                is_timeout: true,
                is_for_trouble: false,
            });
        })
    }

    pub fn working(&self) -> View {
        let other = views::working(2).run.unwrap();
        self.running(StepStatus::Active(Phase::Upgrade), |view, run| {
            self.drain(view, run, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
            (run.wait, run.output) = (other.wait, other.output);
        })
    }

    /// `search` crashes where it has landed.
    pub fn held(&self) -> View {
        let exit = json!({"exitCode": 2, "reason": "Error", "message": "mmap: cannot allocate the index's memory"});
        let container = json!({"name": "app", "restartCount": 3, "lastState": {"terminated": exit},
            "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
        self.running(StepStatus::Held(Phase::Upgrade), |view, run| {
            self.drain(view, run, json!({"phase": "Running", "containerStatuses": [container]}));
            run.question = views::held(2).run.unwrap().question;
            run.question.as_mut().unwrap().about = Asked::Hold(Hold {
                node: Some(self.current().clone()),
                cause: Some(HoldCause::PodsFailing),
                title: "shop/search fails on an upgraded node, and runs on the others".into(),
                details: vec!["CrashLoopBackOff, 3 restarts: mmap: cannot allocate the index's memory".into()],
                advice: "Fix the cause and check again, or roll the node back.".into(),
                workloads: vec![workload("search")],
                output: Vec::new(),
            });
        })
    }

    pub fn held_with_journal(&self) -> View {
        self.running(StepStatus::Held(Phase::Upgrade), |_, run| {
            run.question = views::held_with_journal().run.unwrap().question;
            let Asked::Hold(hold) = &mut run.question.as_mut().unwrap().about else { panic!() };
            hold.node = Some(self.current().clone());
        })
    }

    pub fn with_exemptions(&self) -> View {
        let mut view = self.approval();
        view.run.as_mut().unwrap().drain.keep =
            ["app=cache", "app in (wiki,billing)"].map(|it| it.parse().unwrap()).into();
        view
    }

    pub fn ended(&self, ending: Ending) -> View {
        self.running(StepStatus::Done, |_, run| {
            (run.nodes_done, run.if_left, run.ending) = (run.nodes_total, None, Some(ending));
        })
    }

    pub fn between_hops(&self) -> View {
        let planned = self.planned(|proposal| {
            let hop = |minor| plan::Hop { to: Some(Version::new(1, minor, 2)), ..proposal.plan.hops[0].clone() };
            proposal.plan.hops = vec![hop(35), hop(36)];
            proposal.target = Some(Version::new(1, 36, 2));
            proposal.driver.caveats.push("This driver has been run only against a stand-in, never the real one".into());
        });
        View { proposal: planned.proposal, ..self.ended(Ending::HopDone) }
    }

    /// A context as long as a cloud's, and text whose characters take two columns.
    pub fn outlandish(&self) -> View {
        let mut view = self.view.clone();
        view.identity.context = "arn:aws:eks:ap-northeast-1:123456789012:cluster/本番-payments".into();
        let said = "ポッドのネットワークに接続できません。設定を確認してから、もう一度やり直してください。";
        Arc::make_mut(&mut view.diagnosis).failing_pods[0].error_line = Some(said.into());
        view
    }

    pub fn unfinished(&self, ownership: Ownership) -> View {
        View { unfinished: views::unfinished(ownership).unfinished, ..self.view.clone() }
    }
}
