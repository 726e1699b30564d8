//! The probe's two pods: their manifests, and what their status tells.

use serde_json::{Value, json};

use crate::model::{PROBE_LABEL, ProbeSpec, Text, TrafficResult};

const SCRIPT: &str = include_str!("../../../assets/scripts/probe.sh");
const CONTAINER: &str = "probe";
const PEER_PORT: &str = "8080";
/// The kubelet ends a pod that was left behind this many seconds after the probe's patience.
const SPARE_SECONDS: u64 = 30;
const NOBODY: u32 = 65534;
/// Reasons for a container to wait that the next few seconds will not fix.
const HOPELESS: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"];

pub fn peer(spec: &ProbeSpec, node: &str) -> Value {
    // Any answer will do, so it serves a directory that every pod has and that is empty.
    manifest(spec, &spec.peer_name(), node, &format!("exec httpd -f -p {PEER_PORT} -h /dev/shm"), &[])
}

pub fn client(spec: &ProbeSpec, peer_ip: Option<&str>) -> Value {
    let env = Vec::from_iter(peer_ip.into_iter().flat_map(|ip| [("PEER_IP", ip), ("PEER_PORT", PEER_PORT)]));
    manifest(spec, &spec.client_name(), &spec.node, SCRIPT, &env)
}

fn manifest(spec: &ProbeSpec, name: &str, node: &str, script: &str, env: &[(&str, &str)]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {
                PROBE_LABEL: spec.id,
                "app.kubernetes.io/managed-by": "upkeel",
                "sidecar.istio.io/inject": "false",
                "istio.io/dataplane-mode": "none",
                "kuma.io/sidecar-injection": "disabled",
            },
            "annotations": {
                "sidecar.istio.io/inject": "false",
                "linkerd.io/inject": "disabled",
                "consul.hashicorp.com/connect-inject": "false",
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            },
        },
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": spec.patience.as_secs() + SPARE_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": NOBODY, "runAsGroup": NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": CONTAINER,
                "image": spec.image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-c", script],
                "env": Vec::from_iter(env.iter().map(|(name, value)| json!({"name": name, "value": value}))),
                "resources": {
                    "requests": {"cpu": "10m", "memory": "16Mi"},
                    "limits": {"cpu": "250m", "memory": "64Mi"},
                },
                "securityContext": {
                    "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    })
}

#[derive(Debug, PartialEq)]
pub enum PodProgress {
    /// With the kubelet's reason, if it gives one that tells anything.
    Waiting(Option<Text>),
    Running {
        ip: Text,
    },
    Finished(TrafficResult),
    /// It will give no result, for this reason.
    Failed(Text),
}

/// As in `ErrImagePull: not found`.
fn explanation(status: &Value) -> Option<Text> {
    let parts = ["reason", "message"].map(|field| status[field].as_str().filter(|text| !text.is_empty()));
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| Text::redacted(parts.join(": ")))
}

pub fn progress(pod: &Value) -> PodProgress {
    let status = &pod["status"];
    // Admission may have added containers of its own.
    let ours = status["containerStatuses"].as_array().into_iter().flatten().find(|it| it["name"] == CONTAINER);
    let state = ours.map_or(&Value::Null, |container| &container["state"]);
    let (ended, waiting) = (&state["terminated"], &state["waiting"]);
    if ended["exitCode"] == 0 {
        return match ended["message"].as_str().unwrap_or_default() {
            "" => PodProgress::Failed("it ended without a result: the image must be a busybox".into()),
            message => TrafficResult::parse(message)
                .map_or_else(|| PodProgress::Failed("its result could not be read".into()), PodProgress::Finished),
        };
    }
    if status["phase"] == "Failed" || status["phase"] == "Succeeded" || ended.is_object() {
        let exit = ended["exitCode"].as_i64().map(|code| {
            format!("it exited with {code} ({})", explanation(ended).unwrap_or_else(|| "no reason".into())).into()
        });
        return PodProgress::Failed(explanation(status).or(exit).unwrap_or_else(|| "it ended without a result".into()));
    }
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return PodProgress::Failed("the pod was deleted".into());
    }
    let ip = status["podIP"].as_str().filter(|ip| ip.parse::<std::net::IpAddr>().is_ok());
    match (waiting["reason"].as_str(), ip) {
        (Some(reason), _) if HOPELESS.contains(&reason) => {
            PodProgress::Failed(explanation(waiting).unwrap_or_default())
        }
        (_, Some(ip)) if state["running"].is_object() => PodProgress::Running { ip: ip.into() },
        (reason, _) => PodProgress::Waiting(explanation(waiting).filter(|_| reason != Some("ContainerCreating"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelet_finds_nothing_to_expand_in_the_script() {
        assert!(!regex::Regex::new(r"\$\$|\$\([A-Z_]+\)").unwrap().is_match(SCRIPT));
    }

    #[test]
    fn only_a_clean_exit_with_a_sound_message_is_a_result() {
        let of =
            |state: Value| progress(&json!({"status": {"containerStatuses": [{"name": CONTAINER, "state": state}]}}));
        let ended =
            |code, reason, message| of(json!({"terminated": {"exitCode": code, "reason": reason, "message": message}}));
        let failed = |why: &str| PodProgress::Failed(why.into());
        assert_eq!(ended(0, "Completed", "dns=ok"), PodProgress::Finished(TrafficResult::parse("dns=ok").unwrap()));
        assert_eq!(ended(137, "OOMKilled", "dns=ok"), failed("it exited with 137 (OOMKilled: dns=ok)"));
        assert_eq!(ended(128, "StartError", "no sh"), failed("it exited with 128 (StartError: no sh)"));
        assert_eq!(ended(0, "Completed", "dns=fine"), failed("its result could not be read"));
        assert!(matches!(ended(0, "Completed", ""), PodProgress::Failed(_)));
        assert_eq!(of(json!({"waiting": {"reason": "ErrImagePull", "message": "403"}})), failed("ErrImagePull: 403"));
        assert_eq!(of(json!({"waiting": {"reason": "ContainerCreating"}})), PodProgress::Waiting(None));
        let rejected = json!({"status": {"phase": "Failed", "reason": "OutOfpods", "message": "no room"}});
        assert_eq!(progress(&rejected), failed("OutOfpods: no room"));
    }
}
