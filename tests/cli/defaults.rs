//! What goes wrong with no special flag, unless upkeel refuses.

use serde_json::json;

use crate::support::objects::{self, merged};
use crate::support::{NEW, Operator};
use crate::{system_pod, with_snapshot};

fn at(version: &str) -> Operator {
    let operator = Operator::new();
    let items = [objects::server("server-1", version), system_pod()];
    operator.write("cluster/objects.json", json!({"kind": "List", "items": items}).to_string());
    operator
}

fn unattended(to: &str) -> [&str; 8] {
    ["upgrade", "--from", "cluster", "--to", to, "--soak", "0", "--yes"]
}

#[test]
fn a_deadline_that_has_just_passed_does_not_mean_tomorrow() {
    let a_minute_ago = (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(1)).strftime("%H:%M").to_string();
    let operator = with_snapshot(Vec::new()).env("TZ", "UTC");
    operator.run(&[&unattended(NEW)[..], &["--until", &a_minute_ago]].concat()).exits(2).never_says(" armed ");
}

#[test]
fn yes_does_not_go_to_a_release_that_is_known_to_be_bad() {
    at("v1.21.5+k3s2").run(&unattended("v1.21.7+k3s1")).exits(1).says("blocker known-bad-release");
}

#[test]
fn yes_does_not_go_past_a_removed_api_that_is_still_called() {
    let operator = at("v1.24.3");
    let call = json!({"group": "batch", "version": "v1beta1", "resource": "cronjobs", "removedRelease": "1.25"});
    let index = json!({"apiVersion": "upkeel.io/v1", "kind": "UpkeelSnapshot", "schema": 1,
        "deprecatedCalls": {"state": "live", "value": [call]}});
    operator.write("cluster/snapshot.json", index.to_string());
    operator.run(&["plan", "--from", "cluster", "--to", "v1.25.3"]).says("batch/v1beta1 is in use").exits(1);
    operator.run(&unattended("v1.25.3")).exits(1).says("blocker removed-api");
}

#[test]
fn a_password_in_a_pods_last_words_is_not_shown() {
    for message in ["dial redis://:hunter2@cache:6379", "config:\n  token: hunter2\nfatal"] {
        let crashing = json!({"name": "main", "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 1, "message": message}}});
        let status = json!({"status": {"phase": "Running", "containerStatuses": [crashing]}});
        let operator = with_snapshot(vec![merged(objects::pod("kube-system", "agent", "worker-1"), status)]);
        operator.run(&["check", "--from", "cluster"]).never_says("hunter2").says("[redacted]");
    }
}
