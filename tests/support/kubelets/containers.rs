//! The life of a pod's containers, and the status that a kubelet would report for it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{items, now, text};

/// What goes wrong with a pod's containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Crashes before it is ready, and is restarted with the kubelet's back-off.
    CrashLoop,
    /// Crashloops with no readiness probe, so that it is Ready for a second at each restart.
    ReadyBetweenCrashes,
    /// The runtime refuses to create the container.
    CannotStart,
    /// Stays in `ContainerCreating`, as with no pod network.
    NoSandbox,
    /// Runs, and fails its readiness probe.
    NeverReady,
    /// Fails its readiness probe for 0.7 s in every three.
    Flapping,
    /// Ends with this exit status, as a Job's pod does.
    Exit(i32),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    Unready,
    /// With the number of crashes that this fault has caused.
    BackOff(u32),
    Waiting(&'static str),
    Ended(i32),
}

impl State {
    /// Once a fault has lasted this long.
    pub fn under(fault: Option<Fault>, lasted: Duration) -> Self {
        let Some(fault) = fault else { return Self::Ready };
        let (mut crashes, mut since_restart, mut back_off) = (1, lasted, Duration::from_secs(10));
        while since_restart >= back_off {
            (crashes, since_restart) = (crashes + 1, since_restart - back_off);
            back_off = (back_off * 2).min(Duration::from_secs(300));
        }
        match fault {
            Fault::ReadyBetweenCrashes if since_restart < Duration::from_secs(1) => Self::Ready,
            Fault::CrashLoop | Fault::ReadyBetweenCrashes => Self::BackOff(crashes),
            Fault::CannotStart => Self::Waiting("CreateContainerError"),
            Fault::NoSandbox => Self::Waiting("ContainerCreating"),
            Fault::Flapping if lasted.as_millis() % 3000 >= 700 => Self::Ready,
            Fault::Flapping | Fault::NeverReady => Self::Unready,
            Fault::Exit(code) => Self::Ended(code),
        }
    }

    fn is_running(self) -> bool {
        matches!(self, Self::Ready | Self::Unready)
    }
}

/// What a kubelet remembers of a pod's containers, which all fare alike.
#[derive(Clone)]
pub struct Containers {
    pub state: State,
    /// The termination message.
    pub message: Option<String>,
    first_seen: String,
    started: Option<String>,
    readiness_changed: String,
    last_crash: Option<Value>,
    restarts: u32,
}

impl Containers {
    /// A time changes only with what it is the time of, and the restart count never falls.
    pub fn after(before: Option<&Self>, state: State) -> Self {
        let was = before.map(|before| before.state);
        let mut next = before.cloned().unwrap_or_else(|| Self {
            state,
            message: None,
            first_seen: now(),
            started: None,
            readiness_changed: now(),
            last_crash: None,
            restarts: 0,
        });
        next.state = state;
        if (was == Some(State::Ready)) != (state == State::Ready) {
            next.readiness_changed = now();
        }
        let backs_off = matches!(state, State::BackOff(_));
        if !was.is_some_and(State::is_running) && !matches!(state, State::Waiting(_)) {
            next.restarts += u32::from(next.started.is_some());
            next.started = Some(now());
        }
        if backs_off {
            // The first restart is immediate.
            next.restarts = next.restarts.max(1);
            next.last_crash = Some(next.ended(1));
        }
        next
    }

    /// A merge patch for the pod's status.
    pub fn status(&self, pod: &Value, address: &str) -> Value {
        let ready = if self.state == State::Ready { "True" } else { "False" };
        let (first, changed) = (&self.first_seen, &self.readiness_changed);
        let conditions = [
            ("PodScheduled", "True", first),
            ("Initialized", "True", first),
            ("ContainersReady", ready, changed),
            ("Ready", ready, changed),
        ]
        .map(|(kind, status, time)| json!({"type": kind, "status": status, "lastTransitionTime": time}));
        let phase = match self.state {
            State::Waiting(_) if pod["status"]["phase"] == "Pending" => "Pending",
            State::Ended(0) => "Succeeded",
            State::Ended(_) => "Failed",
            _ => "Running",
        };
        let initialized = Self { state: State::Ended(0), last_crash: None, restarts: 0, ..self.clone() };
        let statuses = |list: &str, of: &Self| -> Vec<Value> {
            items(&pod["spec"][list]).iter().map(|container| of.container_status(container)).collect()
        };
        let mut status = json!({"phase": phase, "conditions": conditions,
                                "startTime": pod["status"]["startTime"].as_str().unwrap_or(first),
                                "initContainerStatuses": statuses("initContainers", &initialized),
                                "containerStatuses": statuses("containers", self)});
        if self.state != State::Waiting("ContainerCreating") {
            (status["podIP"], status["podIPs"]) = (json!(address), json!([{"ip": address}]));
        }
        json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status})
    }

    fn ended(&self, code: i32) -> Value {
        json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" },
                              "message": self.message, "startedAt": self.started, "finishedAt": now(),
                              "containerID": "containerd://ended"}})
    }

    fn container_status(&self, container: &Value) -> Value {
        let (name, image) = (text(&container["name"]), text(&container["image"]));
        let waiting = |reason, message: &str| json!({"waiting": {"reason": reason, "message": message}});
        let state = match self.state {
            State::Ready | State::Unready => json!({"running": {"startedAt": self.started}}),
            State::BackOff(_) => {
                waiting("CrashLoopBackOff", &format!("back-off 40s restarting failed container={name}"))
            }
            State::Waiting(reason @ "ImagePullBackOff") => {
                waiting(reason, &format!("Back-off pulling image \"{image}\""))
            }
            State::Waiting(reason @ "CreateContainerError") => waiting(reason, "failed to create containerd container"),
            State::Waiting(reason) => waiting(reason, ""),
            State::Ended(code) => self.ended(code),
        };
        json!({"name": name, "image": image, "imageID": "", "ready": self.state == State::Ready,
               "restartCount": self.restarts, "state": state, "lastState": self.last_crash.clone().unwrap_or(json!({}))})
    }
}
