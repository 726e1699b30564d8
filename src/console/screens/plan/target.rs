//! Asking for the version that a plan is to reach.

use super::{Focus, State};
use crate::console::app::App;
use crate::console::prompt::{Prompt, Purpose};
use crate::console::screens::Screen;
use crate::model::Target;
use crate::run::Command;

fn may_plan(app: &mut App) -> bool {
    if app.live_run().is_some() {
        app.show(Screen::Run);
        app.say("This run is on. Stop it before you plan another.");
    }
    app.live_run().is_none()
}

pub fn begin_upgrade(app: &mut App) {
    match app.options.target.clone() {
        Some(target) if may_plan(app) => propose(app, Some(target)),
        Some(_) => {}
        None => ask_version(app),
    }
}

pub fn begin_roll(app: &mut App) {
    if may_plan(app) {
        propose(app, None);
    }
}

pub fn ask_version(app: &mut App) {
    if !may_plan(app) {
        return;
    }
    let suggested = app.options.suggested.clone().filter(|_| app.view.run.is_none());
    app.prompt = Some(Prompt::new(Purpose::Target(suggested.or_else(|| likely_target(app)))));
}

/// The version that some nodes have reached already, else the next minor.
fn likely_target(app: &App) -> Option<Target> {
    let versions = app.digest.fleet.groups.iter().filter_map(|group| group.version.as_ref());
    let newest = versions.clone().chain(app.digest.fleet.api.as_ref().map(|api| &api.newest)).max()?;
    if versions.into_iter().any(|version| !version.reaches(newest)) {
        return Some(Target::Exact(newest.clone()));
    }
    let minors = [newest.minor + 1, newest.minor].map(|minor| Target::Minor { major: newest.major, minor });
    let is_newer = |minor: &Target| crate::plan::resolve(&app.view.snapshot, minor).is_ok_and(|v| !newest.reaches(&v));
    minors.into_iter().find(is_newer)
}

pub fn propose(app: &mut App, target: Option<Target>) {
    app.show(Screen::Plan);
    app.plan = State { focus: Focus::Name, ..State::default() };
    app.send(Command::Propose(target));
}
