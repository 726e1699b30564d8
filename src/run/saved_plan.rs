//! A plan as it was approved, and how a later one differs from it.
//!
//! It is a list of statements that stay true while nothing of note changes: they name workloads, and never pods or ages.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Consent, Obstacle, Settings};
use crate::checks::{Finding, Severity};
use crate::drivers;
use crate::model::text::hex;
use crate::model::time::brief;
use crate::model::{Snapshot, Text, Timestamp, Version, merge_patch};
use crate::plan::{DrainMode, Outcome, Plan, Request};

const FORMAT: u32 = 1;
const LARGEST: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPlan {
    #[serde(rename = "upkeel-plan")]
    format: u32,
    /// A digest of the rest, which the ticket quotes.
    pub id: Text,
    made: Timestamp,
    /// The UID of `kube-system`. Empty if that was not read.
    cluster: Text,
    pub target: Version,
    /// `None` if it was made from files.
    driver: Option<Text>,
    settings: BTreeSet<Text>,
    statements: BTreeSet<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanChanges {
    pub id: Text,
    /// What holds now, and was not in the approved plan.
    pub added: Vec<Text>,
    /// What it had, and no longer holds.
    pub gone: Vec<Text>,
}

impl PlanChanges {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.added.iter().map(|it| format!("new: {it}")).chain(self.gone.iter().map(|it| format!("no longer: {it}")))
    }
}

/// What a plan is made of.
pub struct PlanFacts<'a> {
    pub snapshot: &'a Snapshot,
    pub request: &'a Request,
    pub plan: &'a Plan,
    pub findings: &'a [Finding],
    pub settings: &'a Settings,
    /// `None` in a rehearsal, and for files.
    pub driver: Option<&'a Text>,
}

impl PlanFacts<'_> {
    fn cluster(&self) -> Text {
        self.snapshot.namespaces.find("", "kube-system").map(|it| it.metadata.uid.clone()).unwrap_or_default()
    }

    fn statements(&self) -> BTreeSet<Text> {
        let drain = &self.request.drain;
        let mut all = Vec::from_iter((drain.mode == DrainMode::None).then(|| "no node is drained".to_owned()));
        all.extend(drain.keep.iter().map(|selector| format!("pods with {selector} stay through each step")));
        all.extend(self.request.reliefs.iter().map(ToString::to_string));
        for hop in &self.plan.hops {
            let to = hop.to.as_ref().map(ToString::to_string).unwrap_or_default();
            for node in &hop.nodes {
                all.push(format!("{} {} goes to {to}", node.role, node.name));
                all.extend(node.outage.iter().map(|_| format!("an outage of the control plane at {}", node.name)));
                all.extend(node.downtime.iter().map(|it| format!("{} goes down", it.workload)));
                let blocked = node.pods.iter().filter(|pod| pod.outcome == Outcome::Blocked);
                all.extend(blocked.map(|pod| format!("{} blocks a drain", pod.workload)));
            }
            all.extend(Consent::all(&hop.nodes).iter().map(Consent::to_string));
        }
        for finding in self.findings.iter().filter(|it| it.severity > Severity::Info && !it.resolved_by_upgrade) {
            let waived = if finding.waived.is_some() { "waived " } else { "" };
            let what = format!("{waived}{} {}", finding.severity, finding.id);
            let objects = Vec::from_iter(finding.objects.iter().filter(|object| object.kind != "Pod"));
            all.extend(objects.iter().map(|object| format!("{what} on {object}")));
            all.extend(objects.is_empty().then_some(what));
        }
        all.iter().map(Text::redacted).collect()
    }

    /// Those that a rehearsal does not go by.
    fn settings_in_words(&self) -> BTreeSet<Text> {
        let policy = &self.settings.policy;
        let mut all = vec![
            format!("the soak is {}", brief(policy.soak)),
            format!("the probe is {}", json!(policy.probe).as_str().unwrap_or_default()),
        ];
        // How the nodes are reached is each operator's own matter.
        let own = drivers::Settings::default();
        let mut drivers = merge_patch::between(&json!(own), &json!(self.settings.drivers)).unwrap_or_default();
        merge_patch::apply(&mut drivers, &json!({"driver": null, "ssh": null, "ssh-config": null, "artifacts": null}));
        flatten("drivers", &drivers, &mut all);
        all.iter().map(Text::redacted).collect()
    }
}

fn flatten(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| flatten(&format!("{path}.{name}"), value, lines))
        }
        value => lines.push(format!("{path} = {value}")),
    }
}

impl SavedPlan {
    pub fn new(facts: &PlanFacts, target: Version) -> Self {
        let (made, cluster, driver) = (facts.snapshot.now, facts.cluster(), facts.driver.cloned());
        let plan = Self {
            format: FORMAT,
            id: Text::default(),
            made,
            cluster,
            target,
            driver,
            settings: facts.settings_in_words(),
            statements: facts.statements(),
        };
        Self { id: plan.digest(), ..plan }
    }

    fn digest(&self) -> Text {
        let content = json!([self.made, self.cluster, self.target, self.driver, self.settings, self.statements]);
        hex(Sha256::digest(content.to_string()).get(..6).unwrap_or_default()).into()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = crate::cluster::text_file::read(path, LARGEST)?;
        let stored = serde_json::from_str::<Value>(&text);
        if let (Err(error), true) = (&stored, text.contains("\"upkeel-plan\"")) {
            bail!("it is damaged: {error}. Take the approved copy again");
        }
        let stored = stored.unwrap_or_default();
        let format =
            stored["upkeel-plan"].as_u64().context("it is no saved plan: `upkeel plan --save FILE` writes one")?;
        ensure!(format <= FORMAT.into(), "it has format {format}, from a newer upkeel: use that one");
        let plan = Self::deserialize(stored).context("it is damaged")?;
        ensure!(
            plan.id == plan.digest(),
            "it has been edited since it was saved as plan {}. Take the approved copy again",
            plan.id
        );
        Ok(plan)
    }

    /// An error if it is a plan for something else. What an earlier hop has done is no change.
    pub fn compare(&self, facts: &PlanFacts, is_later_hop: bool) -> Result<PlanChanges, Obstacle> {
        let cluster = facts.cluster();
        if !cluster.is_empty() && !self.cluster.is_empty() && cluster != self.cluster {
            return Err(Obstacle::NotTheApprovedPlan(format!("{} is for another cluster", self.id)));
        }
        if facts.request.target.as_ref() != Some(&self.target) {
            return Err(Obstacle::NotTheApprovedPlan(format!("{} is for {}", self.id, self.target)));
        }
        let (mut then, mut now) = (self.statements.clone(), facts.statements());
        if facts.driver.is_some() {
            then.extend(self.settings.iter().cloned());
            now.extend(facts.settings_in_words());
        }
        if let Some((approved, driver)) = self.driver.as_ref().zip(facts.driver) {
            then.insert(format!("the driver is {approved}").into());
            now.insert(format!("the driver is {driver}").into());
        }
        let gone = then.difference(&now).filter(|_| !is_later_hop).cloned().collect();
        Ok(PlanChanges { id: self.id.clone(), added: now.difference(&then).cloned().collect(), gone })
    }
}
