//! k3s, RKE2 and k3OS without SSH: one system-upgrade-controller Plan for each node.

mod arguments;
mod bundled;
mod job;
mod leftovers;
mod manifest;
mod others;
mod preflight;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use self::leftovers::{Leftovers, Removal};
use self::manifest::{Controller, Preset, Root, node_label, plan_name, with_script};
use super::api_progress::ApiProgress;
use super::k3s::{self, K3sSettings, Product};
use super::script::Script;
use super::steps::{cluster_step, node_steps, nodes_of};
use super::{
    About, Driver, DriverInputs, DriverKind, Postponed, Preflight, Progress, Step, Task, TaskKind, TaskState, locked,
};
use crate::cluster::{ApiPath, Cluster, LogRequest, Permission};
use crate::model::text::count;
use crate::model::{Distribution, Snapshot, Target, Text, UpgradePlan, Version, k3os};
use crate::plan::{Hop, fits_elsewhere};

const BUILD_MONTH: Script =
    Script::new("k3s/build_month.sh", &[include_str!("../../../assets/scripts/k3s/build_month.sh")]);
const DISABLE_BUNDLED: &str = "disable-bundled-plan";
const LOG_PERIOD: Duration = Duration::from_secs(2);
/// The log comes through the kubelet that is being restarted.
const LOG_DEADLINE: Duration = Duration::from_secs(4);
const LOG_LINES: u32 = 1000;

/// `[drivers.plan]`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PlanSettings {
    /// The controller's, where the cluster has more than one.
    pub namespace: Option<Text>,
    /// The upgrade image in a mirror, with no tag.
    pub image: Option<String>,
    pub image_pull_secrets: Vec<String>,
    /// Off for servers on which the snapshot's script cannot run. That is a blocker until it is waived.
    pub snapshot: bool,
}

impl Default for PlanSettings {
    fn default() -> Self {
        Self { namespace: None, image: None, image_pull_secrets: Vec::new(), snapshot: true }
    }
}

/// Whether the cluster has a controller of its own. Rancher installs one whether it is wanted or not.
pub fn is_installed(snapshot: &Snapshot, settings: &PlanSettings) -> bool {
    Controller::find(snapshot, settings).is_some_and(|controller| controller.namespace != "cattle-system")
}

pub struct UpgradeControllerDriver {
    cluster: Cluster,
    settings: PlanSettings,
    /// These two are for their channels.
    k3s: K3sSettings,
    rke2: K3sSettings,
    why: String,
    api_progress: ApiProgress,
    /// The hop of the last preflight, which the later ones start from.
    next_hop: Mutex<Option<Hop>>,
}

impl UpgradeControllerDriver {
    pub fn new(
        inputs: DriverInputs,
        settings: &PlanSettings,
        k3s: &K3sSettings,
        rke2: &K3sSettings,
    ) -> anyhow::Result<Self> {
        let DriverInputs { cluster, snapshot, why, .. } = inputs;
        let distribution = Distribution::of(snapshot);
        // A run can be resumed with the API down, and nothing known of the cluster.
        if Preset::of(distribution).is_none() && !snapshot.nodes.is_empty() {
            bail!(
                "the system-upgrade-controller driver upgrades k3s, RKE2 and k3OS, and this cluster looks like {distribution}"
            );
        }
        Ok(Self {
            cluster: cluster.clone(),
            settings: settings.clone(),
            k3s: k3s.clone(),
            rke2: rke2.clone(),
            why,
            api_progress: ApiProgress::default(),
            next_hop: Mutex::default(),
        })
    }

    fn preset(&self) -> Preset {
        Preset::of(Distribution::of(&self.cluster.snapshot())).unwrap_or(Preset::K3s)
    }

    fn controller(&self, snapshot: &Snapshot) -> anyhow::Result<Controller> {
        Controller::find(snapshot, &self.settings).context("the cluster has no system-upgrade-controller")
    }

    /// k3OS's own image has no shell, so its snapshot is taken from k3s's.
    fn why_no_snapshot_plan(&self) -> Option<&'static str> {
        if !self.settings.snapshot {
            return Some("[drivers.plan] has snapshot = false");
        }
        let is_mirrored_k3os = self.preset() == Preset::K3os && self.settings.image.is_some();
        is_mirrored_k3os.then_some("on k3OS it takes the image rancher/k3s-upgrade, and `image` names another source")
    }

    fn spec(&self, controller: &Controller, step: &Step, stage: TaskKind, task: &str) -> anyhow::Result<Value> {
        let (node, to) = (step.host()?.name, step.to.as_ref().context("a Plan needs a version")?);
        let spec = |preset| manifest::spec(preset, &self.settings, controller, &node, to);
        let save = |preset, product| {
            Ok(with_script(spec(preset), Root::Node, &k3s::snapshot_script(product, step, task, "plan")?))
        };
        match (self.preset(), &step.node, stage) {
            (Preset::Rke2, None, _) => save(Preset::Rke2, Product::Rke2),
            (_, None, _) => save(Preset::K3s, Product::K3s),
            (preset, _, TaskKind::Prepare) => {
                let script = BUILD_MONTH.args(["/host", "/opt/k3s", "/bin/upgrade.sh"]);
                Ok(with_script(spec(preset), Root::Image, &script))
            }
            (preset, ..) => Ok(spec(preset)),
        }
    }

    async fn create(&self, task: &Task, node: &str) -> anyhow::Result<()> {
        let controller = self.controller(&self.cluster.snapshot())?;
        let name = plan_name(&task.id);
        let spec = self.spec(&controller, &task.step, task.stage, &task.id)?;
        // An earlier attempt's Job must not go on beside this one's.
        let removal = Leftovers::remove(&self.cluster, &controller, node, Some(&name)).await?;
        ensure!(removal == Removal::AtOnce, Postponed("an earlier attempt's Plan, Job or node label is there again"));
        // An old CRD would otherwise drop a field that it lacks, without a word.
        let path = controller.plans_path().with_strict_validation();
        match self.cluster.create(&path, &manifest::plan(&name, node, spec)).await {
            Err(error) if error.code() != Some(409) => Err(error).context(format!("cannot create Plan {name}")),
            _ => Ok(()),
        }
    }

    async fn leftovers(&self, node: &str) -> anyhow::Result<Leftovers> {
        Leftovers::find(&self.cluster, &self.controller(&self.cluster.snapshot())?, node, None).await
    }

    async fn disable_bundled(&self, task: &Task) -> anyhow::Result<()> {
        for active in bundled::still_active(&self.cluster.snapshot()) {
            let patch = json!({"metadata": {"labels": {node_label(&active.plan): "disabled"}}});
            // Said first, since a second go after a failed patch no longer knows the labels that the first replaced.
            self.api_progress.say(&task.id, format!("disabling Plan {}; this would enable it again:", active.plan));
            for command in active.undoing_commands() {
                self.api_progress.say(&task.id, command);
            }
            for node in active.nodes.keys() {
                self.cluster.merge_patch(&ApiPath::node(node), &patch).await?;
            }
        }
        self.api_progress.end(&task.id);
        Ok(())
    }

    async fn follow(&self, task: &Task, node: &str) -> anyhow::Result<TaskState> {
        ensure!(self.cluster.link().is_live(), "the API server is unreachable");
        let snapshot = self.cluster.snapshot();
        let (controller, name) = (self.controller(&snapshot)?, plan_name(&task.id));
        let plan: UpgradePlan = match snapshot.upgrade_plans.find(&controller.namespace, &name) {
            Some(plan) => plan.clone(),
            // The watch may not have shown it yet.
            None => match self.cluster.get(&controller.plans_path().join(&name)).await? {
                Some(plan) => serde_json::from_value(plan)?,
                None => return Ok(TaskState::Unclaimed),
            },
        };
        self.api_progress.say(&task.id, format!("Plan {} selects {node}", plan.metadata.key()));
        let (state, sentence) = job::judge(&snapshot, &plan, node);
        if state != TaskState::Running || self.api_progress.is_due(&task.id, LOG_PERIOD) {
            // Enough for the pod that runs now and the last that failed.
            for pod in job::pods_of(&snapshot, &plan).iter().rev().take(3).rev() {
                let request = LogRequest { pod: pod.metadata.key(), tail: LOG_LINES, ..LogRequest::default() };
                if let Ok(Ok(log)) = tokio::time::timeout(LOG_DEADLINE, self.cluster.logs(&request)).await {
                    self.api_progress.relay(&task.id, &pod.metadata.name, &log);
                }
            }
        }
        self.api_progress.say(&task.id, sentence);
        Ok(state)
    }
}

#[async_trait::async_trait]
impl Driver for UpgradeControllerDriver {
    fn about(&self, snapshot: &Snapshot) -> About {
        let namespace = self.controller(snapshot).map(|controller| controller.namespace).unwrap_or_default();
        let usual = ["system-upgrade", "k3os-system", "cattle-system"].into_iter().find(|usual| namespace == *usual);
        let permissions = |group, resource, verbs: &'static [&'static str]| {
            verbs.iter().map(move |verb| Permission { verb, group, resource, namespace: usual, name: None })
        };
        let mut caveats = vec![
            "upkeel cannot roll a node back without SSH".into(),
            "This driver has been run with the real controller, and only with stand-ins for the upgrade images".into(),
        ];
        if self.preset() == Preset::K3os {
            caveats.push("Each node reboots".into());
            caveats.extend(bundled::still_active(snapshot).iter().map(|active| {
                format!(
                    "Plan {} is disabled on {}, and stays so after the run",
                    active.plan,
                    count(active.nodes.len(), "node")
                )
            }));
        }
        About {
            name: DriverKind::UpgradeController.into(),
            why: self.why.clone(),
            caveats,
            permissions: (permissions("upgrade.cattle.io", "plans", &["get", "list", "create", "delete"]))
                .chain(permissions("batch", "jobs", &["list", "delete"]))
                .collect(),
            tasks_are_shared: true,
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let controller = self.controller(snapshot).ok();
        let no_rollback = match self.preset() {
            Preset::K3os => "Boot the node's previous k3OS, which its boot menu offers as `k3OS Previous`.",
            Preset::K3s | Preset::Rke2 => {
                "A Plan needs a working node and keeps no old binary. Within a minor, put the previous release's \
                 binary back by hand and restart the service; across minors, restore the snapshot, as its step said."
            }
        };
        // The preparation needs a shell, which k3OS's image lacks.
        let stages = if self.preset() == Preset::K3os {
            vec![TaskKind::CleanUp]
        } else {
            vec![TaskKind::Prepare, TaskKind::CleanUp]
        };
        let upgrades = nodes_of(snapshot, hop).zip(node_steps(snapshot, hop)).map(|(node, step)| {
            // With the controller gone, nothing would act on the Plan.
            let needed = (controller.iter().flat_map(|controller| controller.pods(snapshot)))
                .filter(|pod| pod.node() == Some(node.name()) && !fits_elsewhere(snapshot, pod, node.name()));
            Step {
                stages: stages.clone(),
                no_rollback: no_rollback.into(),
                spare: needed.map(|pod| pod.metadata.key()).collect(),
                ..step
            }
        });
        let has_bundled_plan =
            self.preset() == Preset::K3os && !hop.nodes.is_empty() && !bundled::still_active(snapshot).is_empty();
        let disable = has_bundled_plan.then(|| Step {
            no_rollback: "Only labels were set, and the step's output has the commands that put them back.".into(),
            ..cluster_step(DISABLE_BUNDLED, "keep k3OS's own Plan off the nodes", hop)
        });
        let save =
            k3s::snapshot_step(snapshot, hop).filter(|_| self.why_no_snapshot_plan().is_none()).map(|step| Step {
                stages: vec![TaskKind::CleanUp],
                no_rollback:
                    "It changes no node. If it cannot work on this server, set snapshot = false under [drivers.plan]."
                        .into(),
                ..step
            });
        disable.into_iter().chain(save).chain(upgrades).collect()
    }

    fn commands(&self, step: &Step, _first: bool) -> Vec<String> {
        let snapshot = self.cluster.snapshot();
        if step.id == DISABLE_BUNDLED {
            let note =
                "# The labels stay after the run, or that Plan would install its own version on the nodes.".into();
            return bundled::still_active(&snapshot)
                .iter()
                .flat_map(bundled::BundledPlan::commands)
                .chain([note])
                .collect();
        }
        let controller = match self.controller(&snapshot) {
            Ok(controller) => controller,
            Err(error) => return vec![format!("nothing: {error}")],
        };
        if step.node.is_none() {
            let host = step.host().map(|host| host.name).unwrap_or_default();
            return vec![
                format!("create a Plan in {} whose Job runs k3s/snapshot.sh on {host}", controller.namespace),
                "#   saves the datastore there, and the steps to restore it in /var/lib/upkeel/snapshots".into(),
            ];
        }
        let prepare = "before the drain: a Plan whose Job pulls the upgrade image, and changes nothing";
        let spec = self.spec(&controller, step, TaskKind::Act, "ID").unwrap_or_default();
        let fields = spec.as_object().into_iter().flatten().map(|(field, value)| format!("  {field}: {value}"));
        (step.stages.contains(&TaskKind::Prepare).then(|| prepare.into()).into_iter())
            .chain([format!("create a Plan in {} with this spec:", controller.namespace)])
            .chain(fields)
            .chain(["follow its Job, then delete the Plan, the Job and the node's label".into()])
            .collect()
    }

    async fn resolve(&self, _snapshot: &Snapshot, target: &Target) -> Option<(Version, String)> {
        let has_own_source = self.settings.image.is_some();
        match (self.preset(), target) {
            (Preset::K3os, Target::Minor { minor, .. }) => Some((k3os::latest(*minor)?, "k3OS's releases".into())),
            (Preset::Rke2, _) => Product::Rke2.latest(&self.rke2, target, has_own_source).await,
            _ => Product::K3s.latest(&self.k3s, target, has_own_source).await,
        }
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        *locked(&self.next_hop) = Some(hop.clone());
        self.inspect(snapshot, std::slice::from_ref(hop)).await
    }

    async fn look_ahead(&self, snapshot: &Snapshot, later: &[Hop]) -> Preflight {
        let route: Vec<Hop> = locked(&self.next_hop).iter().chain(later).cloned().collect();
        self.inspect(snapshot, &route).await
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        if task.step.id == DISABLE_BUNDLED {
            return self.disable_bundled(task).await;
        }
        let node = task.step.host()?.name;
        match task.stage {
            TaskKind::Prepare | TaskKind::Act => self.create(task, &node).await,
            TaskKind::CleanUp => {
                Leftovers::remove(&self.cluster, &self.controller(&self.cluster.snapshot())?, &node, None)
                    .await
                    .map(drop)
            }
            stage => bail!("the system-upgrade-controller driver has no stage {stage:?}"),
        }
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        // What is done within `start` has no claim: the cluster shows whether it is still to do.
        let done_if = |done| if done { TaskState::Exited(0) } else { TaskState::Unclaimed };
        let state = if task.step.id == DISABLE_BUNDLED {
            done_if(self.api_progress.has_ended(&task.id) || bundled::still_active(&self.cluster.snapshot()).is_empty())
        } else if task.stage == TaskKind::CleanUp {
            done_if(self.leftovers(&task.step.host()?.name).await?.is_empty())
        } else {
            self.follow(task, &task.step.host()?.name).await?
        };
        Ok(self.api_progress.progress(&task.id, state, offset))
    }
}
