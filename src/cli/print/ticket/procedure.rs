//! The ticket's account of the run itself: its time, backup, commands, criteria and ways back.

use std::time::Duration;

use super::{Inputs, roughly};
use crate::cli::print::Assessment;
use crate::cli::print::markdown::{code, escaped, paragraph, table};
use crate::drivers::{About, Proof, Step, TaskKind};
use crate::model::Role;
use crate::model::text::{count, some_of};
use crate::model::time::brief;
use crate::run::{ProbePlan, estimate};

pub struct Procedure<'a> {
    report: &'a Assessment,
    inputs: &'a Inputs<'a>,
    about: Option<About>,
    /// In the order in which each first comes.
    kinds: Vec<StepKind>,
}

/// The steps of one hop that differ only in their node.
struct StepKind {
    hop: usize,
    first: Step,
    commands: Vec<String>,
    /// The commands with the first node's name and address taken out, by which like steps are known.
    shape: Vec<String>,
    nodes: Vec<String>,
    time: Duration,
}

impl StepKind {
    fn is_snapshot(&self) -> bool {
        self.first.proof == Proof::Itself && self.first.title.contains("snapshot")
    }

    fn can_roll_back(&self) -> bool {
        self.first.stages.contains(&TaskKind::Rollback)
    }

    fn name(&self) -> String {
        let to = self.first.to.as_ref().map(|to| format!(" ({to})")).unwrap_or_default();
        match &self.first.node {
            Some(_) => format!("{}{to}: {}", self.first.title, some_of(&self.nodes, 3)),
            None => format!("{}{to}", self.first.title),
        }
    }
}

impl<'a> Procedure<'a> {
    pub fn of(report: &'a Assessment, inputs: &'a Inputs<'a>) -> Self {
        let mut kinds: Vec<StepKind> = Vec::new();
        for (index, (hop, driver)) in report.plan.hops.iter().zip(inputs.driver.into_iter().cycle()).enumerate() {
            let steps = driver.steps(&report.snapshot, hop);
            let times = estimate::step_times(hop, &steps, &inputs.settings.policy, &inputs.pace);
            let first_server =
                steps.iter().position(|step| step.node.as_ref().is_some_and(|it| it.role == Role::ControlPlane));
            for (place, (step, time)) in steps.into_iter().zip(times).enumerate() {
                let commands = driver.commands(&step, first_server == Some(place));
                let nameless = |line: &String| match &step.node {
                    Some(node) => line.replace(node.name.as_str(), "").replace(node.address.as_str(), ""),
                    None => line.clone(),
                };
                let shape = Vec::from_iter(commands.iter().map(nameless));
                let (role, node) = step.node.as_ref().map(|node| (node.role, node.name.to_string())).unzip();
                let is_alike = |kind: &&mut StepKind| {
                    (kind.hop, &kind.first.title, kind.first.node.as_ref().map(|node| node.role)) == (index, &step.title, role)
                        && kind.can_roll_back() == step.stages.contains(&TaskKind::Rollback)
                        // Workers may differ in a name that only their driver knows, such as an instance's.
                        && (role == Some(Role::Worker) || kind.shape == shape)
                };
                match kinds.iter_mut().find(is_alike) {
                    Some(kind) => {
                        kind.nodes.extend(node);
                        kind.time += time;
                    }
                    None => kinds.push(StepKind {
                        hop: index,
                        first: step,
                        commands,
                        shape,
                        nodes: Vec::from_iter(node),
                        time,
                    }),
                }
            }
        }
        Self { report, inputs, about: inputs.driver.map(|driver| driver.about(&report.snapshot)), kinds }
    }

    pub fn is_rolled_by_another(&self) -> bool {
        self.kinds.iter().any(|kind| kind.first.proof == Proof::EveryNode)
    }

    pub fn duration_in_short(&self) -> String {
        let total: Duration = self.kinds.iter().map(|kind| kind.time).sum();
        match self.kinds.is_empty() {
            true => "not known, as no driver was chosen".into(),
            false => format!("about {}, without waits for approval; book {}", roughly(total), roughly(total * 2)),
        }
    }

    pub fn duration(&self) -> String {
        let (pace, soak) = (&self.inputs.pace, brief(self.inputs.settings.policy.soak));
        let rows = self.kinds.iter().map(|kind| {
            let basis = if pace.measured(&kind.first).is_some() {
                format!("measured in run {}", pace.run)
            } else {
                "round figures".into()
            };
            [kind.name(), kind.nodes.len().max(1).to_string(), brief(kind.time), basis]
        });
        let method = format!(
            "A step that was timed on this cluster before is taken at its mean. For the others the round figures are {}. \
             Each node then soaks for {soak}. Twice the sum leaves room for approvals and one hold.",
            estimate::method()
        );
        format!(
            "\n## Expected duration\n{}{}",
            table("", ["Step", "Times", "Together", "From"], rows),
            paragraph(method)
        )
    }

    pub fn backup_in_short(&self) -> String {
        let snapshots = Vec::from_iter(self.kinds.iter().filter(|kind| kind.is_snapshot()));
        let Some(first) = snapshots.first() else { return "upkeel takes none here. Take one before the run".into() };
        let host = first.first.host().map(|host| format!(" on {}", host.name)).unwrap_or_default();
        let hops = if self.report.plan.hops.len() > 1 {
            format!(", in {}", count(snapshots.len(), "hop"))
        } else {
            String::new()
        };
        format!("upkeel will {}{host} before any node changes{hops}", first.first.title)
    }

    pub fn backup(&self) -> String {
        let rest = match self.kinds.iter().any(StepKind::is_snapshot) {
            true => {
                "If that fails, the run holds. Its place and the steps to restore it are printed, and kept in the report. \
                     It holds the cluster's objects, and no volume's data."
            }
            false => "Name it here, with how it is restored, before this ticket is approved.",
        };
        format!("\n## Backup\n{}", paragraph(format!("{}. {rest}", self.backup_in_short())))
    }

    pub fn commands(&self) -> String {
        let mut page = format!(
            "\n## Commands\n\nThe operator opens the console with this line, and the plan there with u:\n{}",
            code("sh", [&self.inputs.command])
        );
        if let Some(about) = &self.about {
            page += &paragraph(format!("The driver is {}: {}.", about.name, about.why.trim_end_matches('.')));
            page.extend(about.caveats.iter().map(|caveat| paragraph(format!("Note: {caveat}"))));
        }
        page += &paragraph(match self.is_rolled_by_another() {
            true => "Each step waits for the operator's approval.",
            false => {
                "Each step waits for the operator's approval. Around a step that drains, upkeel cordons the node, evicts its pods, and uncordons it once it is verified."
            }
        });
        let probe = self.report.probe.iter().filter(|probe| matches!(probe, ProbePlan::Runs { .. }));
        page.extend(probe.map(paragraph));
        for kind in &self.kinds {
            let example = kind.nodes.first().filter(|_| kind.nodes.len() > 1).map(|node| format!("As on {node}:"));
            page += &format!("\n### Step: {}\n", escaped(kind.name()));
            page.extend(example.map(paragraph));
            page += &code("text", &kind.commands);
        }
        page
    }

    pub fn success_criteria(&self) -> String {
        let target = self.report.target.as_ref().map(ToString::to_string).unwrap_or_default();
        let soak = brief(self.inputs.settings.policy.soak);
        let resolved = self.report.findings.iter().filter(|finding| finding.resolved_by_upgrade);
        let probe = match &self.report.probe {
            Some(ProbePlan::Runs { .. }) => {
                "A new pod there reaches cluster DNS, a Service and a pod on another node.".into()
            }
            other => other.as_ref().map(ToString::to_string).unwrap_or_default(),
        };
        let lasting = match self.is_rolled_by_another() {
            true => format!("All that holds for {soak} after the last node. upkeel cannot stop the roll at a bad one."),
            false => {
                format!("All that holds for {soak} before the next node is touched. Otherwise the run stops there.")
            }
        };
        let criteria = [
            ("Each node", "It reports the hop's version and is Ready, and its kubelet renews its Lease.".to_owned()),
            ("Each node", "Its DaemonSet and static pods serve again, and the workloads that left it are back.".into()),
            ("Each node", probe),
            ("Each node", lasting),
            ("At the end", format!("Every node runs {target}, and nothing that the run set is left on the cluster.")),
            ("At the end", "No finding is worse than at the start, unless it was waived with a reason.".into()),
        ];
        let criteria =
            criteria.into_iter().chain(resolved.map(|finding| ("At the end", format!("Gone: {}", finding.title))));
        table("## Success criteria", ["When", "Criterion"], criteria.map(|(when, what)| [when.into(), what]))
    }

    pub fn point_of_no_return(&self) -> String {
        let changes_nodes = |kind: &&StepKind| kind.first.proof != Proof::Itself;
        match self.kinds.iter().filter(changes_nodes).find(|kind| !kind.can_roll_back()) {
            Some(StepKind { first: Step { node: Some(node), title, .. }, .. }) => {
                format!("approving the step \"{title}\" on {}", node.name)
            }
            Some(kind) => format!("approving the step \"{}\"", kind.first.title),
            None if self.kinds.is_empty() => "not known, as no driver was chosen".into(),
            None => "for each node, the end of its soak. Until then it can be rolled back".into(),
        }
    }

    pub fn back_out(&self) -> String {
        let before = [
            [
                "Between two steps",
                "Stop, then upkeel resume --abandon. It takes off all that the run set. Nodes that are done stay upgraded.",
            ],
            [
                "Cordon and drain",
                "Stop or defer, and the node goes back in service unchanged. Evicted pods stay where they landed, and a loss is final.",
            ],
        ];
        let mut ways: Vec<(&str, Vec<String>)> = Vec::new();
        for kind in self.kinds.iter().filter(|kind| !kind.is_snapshot()) {
            let way = match kind.first.no_rollback.as_str() {
                _ if kind.can_roll_back() => "Roll back at the hold: the previous version is put back and verified.",
                "" => "upkeel has no way back from it.",
                way => way,
            };
            match ways.iter_mut().find(|(known, _)| *known == way) {
                Some((_, steps)) => steps.push(kind.name()),
                None => ways.push((way, vec![kind.name()])),
            }
        }
        let steps = ways.into_iter().map(|(way, steps)| [steps.join("\n"), way.to_owned()]);
        let after = [
            "Verification and soak",
            "A node that fails stays cordoned and the run holds. Retry, take its step's way back, or park a worker and go on.",
        ];
        let is_ours = !self.is_rolled_by_another();
        let before = before.into_iter().take(if is_ours { 2 } else { 1 }).map(|row| row.map(String::from));
        let rows = before.chain(steps).chain(is_ours.then(|| after.map(String::from)));
        table("## Back-out", ["Phase", "Way back"], rows)
            + &paragraph(format!("The point of no return is {}.", self.point_of_no_return()))
    }
}
