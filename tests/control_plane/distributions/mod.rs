//! The drivers that need no SSH, against the programs and controllers that they drive, or stand-ins for them.

mod cloud;
mod controller;
mod follow;
mod kops;
mod kured;
mod moto;
mod plan;
mod real_kops;
mod real_rke;
mod rke1;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Scope;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Cluster, Operator, items, program, text, wait_for};

/// A version that is all shell syntax, and would leave this file in the operator's home.
const HOSTILE_VERSION: &str = "v1.34.3-$(touch ran);`touch ran`";

fn upgrade<'a>(to: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["upgrade", "--to", to, "--yes", "--soak", "0s"], more].concat()
}

fn versions(cluster: &Cluster) -> Vec<String> {
    cluster.api.nodes().iter().map(|node| text(&node["status"]["nodeInfo"]["kubeletVersion"]).to_owned()).collect()
}

/// Ends a stand-in's loop when dropped, so that a failing test ends too.
struct Acting(Arc<AtomicBool>);

impl Drop for Acting {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

fn keep_acting<'scope>(scope: &'scope Scope<'scope, '_>, mut act: impl FnMut() + Send + 'scope) -> Acting {
    let going = Arc::new(AtomicBool::new(true));
    let acting = Acting(going.clone());
    scope.spawn(move || {
        while going.load(Ordering::Relaxed) {
            act();
            std::thread::sleep(Duration::from_millis(150));
        }
    });
    acting
}

/// An operator who has a stand-in program on the PATH. It keeps its files in `state`.
fn operator_with(cluster: &Cluster, name: &str, script: &str, state: &Path) -> Operator {
    let operator = cluster.operator().env("STAND_IN", state);
    let path = operator.write(&format!("bin/{name}"), script);
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    let search = format!("{}:{}", path.parent().unwrap().display(), std::env::var("PATH").unwrap());
    operator.env("PATH", search)
}

/// The fix of a finding, once `check` with these further arguments shows it.
#[track_caller]
fn fix_of(operator: &Operator, id: &str, more: &[&str]) -> String {
    let findings = || items(&operator.run(&[&["check", "-o", "json"], more].concat()).json()["findings"]).to_vec();
    let finding: Value = wait_for(id, || findings().into_iter().find(|finding| finding["id"] == id));
    text(&finding["fix"]).to_owned()
}

/// The version that a finding's fix says to go to.
#[track_caller]
fn advised_target(operator: &Operator, id: &str, more: &[&str]) -> String {
    let fix = fix_of(operator, id, more);
    fix.lines().find_map(|line| line.strip_prefix("upkeel plan --to ")).expect(&fix).to_owned()
}

#[track_caller]
fn apply_fix(cluster: &Cluster, operator: &Operator, id: &str) {
    paste(cluster, operator, &fix_of(operator, id, &[]));
}

/// Runs the kubectl commands in what upkeel has shown, as an operator would who has checked those behind a `#`.
#[track_caller]
fn paste(cluster: &Cluster, operator: &Operator, shown: &str) {
    let lines = shown.lines().map(|line| line.trim().trim_start_matches("#   "));
    let lines: Vec<&str> = lines.filter(|line| line.starts_with("kubectl ")).collect();
    assert!(!lines.is_empty(), "there is nothing to paste in:\n{shown}");
    let kubectl = program(text(&cluster.api.get("/version")["gitVersion"]), "kubectl");
    let script = format!("kubectl() {{ '{}' \"$@\"; }}\n{}", kubectl.display(), lines.join("\n"));
    let done = operator.other_command("sh", &["-ec", &script]).output().unwrap();
    assert!(done.status.success(), "{script}\n{}", String::from_utf8_lossy(&done.stderr));
}
