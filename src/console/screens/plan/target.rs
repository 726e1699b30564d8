//! Asking for the version that a plan is to reach.

use crate::console::facts::Facts;
use crate::console::keys::Tab;
use crate::console::prompt::PromptKind;
use crate::console::screen::Intent;
use crate::model::Target;

fn unless_running(facts: &Facts, intent: Intent) -> Vec<Intent> {
    match facts.live_run() {
        Some(_) => vec![Intent::Show(Tab::Run), Intent::say("This run is on. Stop it before you plan another.")],
        None => vec![intent],
    }
}

pub fn begin_upgrade(facts: &Facts) -> Vec<Intent> {
    match facts.options.target.clone() {
        Some(target) => unless_running(facts, Intent::Propose(Some(target))),
        None => ask_version(facts),
    }
}

pub fn begin_roll(facts: &Facts) -> Vec<Intent> {
    unless_running(facts, Intent::Propose(None))
}

pub fn ask_version(facts: &Facts) -> Vec<Intent> {
    let suggested = facts.options.suggested.clone().filter(|_| facts.view.run.is_none());
    unless_running(facts, Intent::Prompt(PromptKind::Target(suggested.or_else(|| likely_target(facts)))))
}

/// The version that some nodes have reached already, else the next minor.
fn likely_target(facts: &Facts) -> Option<Target> {
    let versions = facts.derived.fleet.kubelet_versions();
    let newest = versions.clone().chain(facts.derived.fleet.api.as_ref().map(|api| &api.newest)).max()?;
    if versions.into_iter().any(|version| !version.reaches(newest)) {
        return Some(Target::Exact(newest.clone()));
    }
    let minors = [newest.minor + 1, newest.minor].map(|minor| Target::Minor { major: newest.major, minor });
    let is_newer =
        |minor: &Target| crate::plan::resolve(&facts.view.snapshot, minor).is_ok_and(|v| !newest.reaches(&v));
    minors.into_iter().find(is_newer)
}
