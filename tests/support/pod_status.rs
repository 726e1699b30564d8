//! The status that a kubelet would report for a pod.

use serde_json::{Value, json};

use super::{items, now, text};

/// What goes wrong with a pod's containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    CrashLoop,
    PullFailure,
    /// Runs, and fails its readiness probe.
    NeverReady,
    /// Ends with this exit status, as a Job's pod does.
    Exit(i32),
}

/// A merge patch for the status of a started pod.
pub fn status(pod: &Value, fault: Option<Fault>) -> Value {
    let ready = if fault.is_none() { "True" } else { "False" };
    let conditions = [("PodScheduled", "True"), ("Initialized", "True"), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now()}));
    let phase = match fault {
        Some(Fault::PullFailure) if pod["status"]["phase"] == "Pending" => "Pending",
        Some(Fault::Exit(0)) => "Succeeded",
        Some(Fault::Exit(_)) => "Failed",
        _ => "Running",
    };
    let statuses = |list: &str, fault| -> Vec<Value> {
        items(&pod["spec"][list]).iter().map(|container| container_status(container, fault)).collect()
    };
    json!({"metadata": {"uid": pod["metadata"]["uid"]},
           "status": {"phase": phase, "conditions": conditions,
                      "startTime": pod["status"]["startTime"].as_str().map_or_else(now, String::from),
                      "initContainerStatuses": statuses("initContainers", Some(Fault::Exit(0))),
                      "containerStatuses": statuses("containers", fault)}})
}

fn container_status(container: &Value, fault: Option<Fault>) -> Value {
    let (name, image) = (text(&container["name"]), text(&container["image"]));
    let waiting = |reason, message: String| json!({"waiting": {"reason": reason, "message": message}});
    let ended = |code: i32| {
        json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" },
                              "startedAt": now(), "finishedAt": now(), "containerID": "containerd://ended"}})
    };
    let (state, last_state, restarts) = match fault {
        None | Some(Fault::NeverReady) => (json!({"running": {"startedAt": now()}}), json!({}), 0),
        Some(Fault::CrashLoop) => {
            (waiting("CrashLoopBackOff", format!("back-off 40s restarting failed container={name}")), ended(1), 4)
        }
        Some(Fault::PullFailure) => {
            (waiting("ImagePullBackOff", format!("Back-off pulling image \"{image}\"")), json!({}), 0)
        }
        Some(Fault::Exit(code)) => (ended(code), json!({}), 0),
    };
    json!({"name": name, "image": image, "imageID": "", "ready": fault.is_none(), "restartCount": restarts,
           "state": state, "lastState": last_state})
}
