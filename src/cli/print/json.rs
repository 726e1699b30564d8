//! The JSON that `check`, `plan` and `report` promise. Fields may be added; a removal or change needs a new schema.

use serde::Serialize;

use super::{Assessment, NodeChecks};
use crate::checks::Finding;
use crate::checks::add_ons::AddOn;
use crate::model::{Distribution, InputSummary, Role, Text, Version};
use crate::plan::Plan;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Versioned<T> {
    schema: u32,
    #[serde(flatten)]
    body: T,
}

/// What `check` and `plan` share, and each one's own fields.
#[derive(Serialize)]
struct CommonFields<'a, T> {
    context: Option<&'a Text>,
    distribution: String,
    server_version: Option<&'a Version>,
    target: Option<&'a Version>,
    findings: &'a [Finding],
    add_ons: &'a [AddOn],
    preflight: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a InputSummary>,
    #[serde(flatten)]
    own: T,
}

#[derive(Serialize)]
struct Checked<'a> {
    nodes: Vec<NodeRow<'a>>,
}

#[derive(Serialize)]
struct NodeRow<'a> {
    name: &'a Text,
    role: Role,
    version: &'a Text,
    ready: bool,
    cordoned: bool,
}

#[derive(Serialize)]
struct PlanFields<'a> {
    driver: Option<DriverFields<'a>>,
    obstacles: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    saved_as: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approved_plan: Option<&'a crate::run::PlanChanges>,
    #[serde(flatten)]
    plan: &'a Plan,
}

#[derive(Serialize)]
struct DriverFields<'a> {
    name: &'a Text,
    why: &'a str,
    caveats: &'a [String],
}

pub fn versioned(body: impl Serialize) -> impl Serialize {
    Versioned { schema: SCHEMA, body }
}

pub fn check(report: &Assessment) -> impl Serialize {
    let nodes = report.snapshot.nodes.iter().map(|node| NodeRow {
        name: node.name(),
        role: node.role(),
        version: &node.status.node_info.kubelet_version,
        ready: node.is_ready(),
        cordoned: node.is_cordoned(),
    });
    with_shared_fields(report, Checked { nodes: nodes.collect() })
}

pub fn plan(report: &Assessment) -> impl Serialize {
    let driver = report.driver.as_ref().map(|it| DriverFields { name: &it.name, why: &it.why, caveats: &it.caveats });
    let obstacles = report.obstacles.iter().map(ToString::to_string).collect();
    let (saved_as, approved_plan) = (report.saved_as.as_ref(), report.since_approval.as_ref());
    with_shared_fields(report, PlanFields { driver, obstacles, saved_as, approved_plan, plan: &report.plan })
}

fn with_shared_fields(report: &Assessment, own: impl Serialize) -> impl Serialize {
    versioned(CommonFields {
        context: report.context.as_ref(),
        distribution: Distribution::of(&report.snapshot).to_string(),
        server_version: report.snapshot.server_version.as_ref(),
        target: report.target.as_ref(),
        findings: &report.findings,
        add_ons: &report.add_ons,
        preflight: matches!(report.node_checks, NodeChecks::Run { .. }),
        input: report.snapshot.input.as_deref(),
        own,
    })
}
