//! The JSON that `check`, `plan` and `report` promise. Fields may be added; a removal or change needs a new schema.

use serde::Serialize;

use super::Survey;
use crate::checks::Finding;
use crate::model::{Distribution, Role, Text, Version};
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
struct Surveyed<'a, T> {
    context: Option<&'a Text>,
    distribution: String,
    server_version: Option<&'a Version>,
    target: Option<&'a Version>,
    findings: &'a [Finding],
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
struct Planned<'a> {
    driver: Option<Driver<'a>>,
    obstacles: Vec<String>,
    #[serde(flatten)]
    plan: &'a Plan,
}

#[derive(Serialize)]
struct Driver<'a> {
    name: &'a Text,
    why: &'a str,
    caveats: &'a [String],
}

pub fn versioned(body: impl Serialize) -> impl Serialize {
    Versioned { schema: SCHEMA, body }
}

pub fn check(survey: &Survey) -> impl Serialize {
    let nodes = survey.snapshot.nodes.iter().map(|node| NodeRow {
        name: node.name(),
        role: node.role(),
        version: &node.status.node_info.kubelet_version,
        ready: node.is_ready(),
        cordoned: node.is_cordoned(),
    });
    surveyed(survey, Checked { nodes: nodes.collect() })
}

pub fn plan(survey: &Survey) -> impl Serialize {
    let driver = survey.driver.as_ref().map(|it| Driver { name: &it.name, why: &it.why, caveats: &it.caveats });
    let obstacles = survey.obstacles.iter().map(ToString::to_string).collect();
    surveyed(survey, Planned { driver, obstacles, plan: &survey.plan })
}

fn surveyed(survey: &Survey, own: impl Serialize) -> impl Serialize {
    versioned(Surveyed {
        context: survey.context.as_ref(),
        distribution: Distribution::of(&survey.snapshot).to_string(),
        server_version: survey.snapshot.server_version.as_ref(),
        target: survey.target.as_ref(),
        findings: &survey.findings,
        own,
    })
}
