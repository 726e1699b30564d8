//! What changes for a kubelet when kubeadm writes its configuration anew.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::checks::data::refusals;

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    /// A diff of the settings that the node has, and that go or get another value.
    pub lost: Vec<String>,
    pub added: Vec<String>,
}

/// `None` if either is no configuration.
pub fn changes(now: &str, next: &str, to_minor: u32) -> Option<Changes> {
    let (now, next) = (settings(now)?, settings(next)?);
    let mut changes = Changes::default();
    for (name, value) in &now {
        match next.get(name) {
            Some(new) if is_same(value, new) => {}
            _ if is_refused(name, value, to_minor) => {}
            Some(new) if is_written_when_unset(name, value) => changes.added.push(line('+', name, new)),
            Some(new) => changes.lost.extend([line('-', name, value), line('+', name, new)]),
            None if is_written_when_unset(name, value) => {}
            None => changes.lost.push(line('-', name, value)),
        }
    }
    let added = next.iter().filter(|(name, value)| !now.contains_key(*name) && !is_written_when_unset(name, value));
    changes.added.extend(added.map(|(name, value)| line('+', name, value)));
    Some(changes)
}

/// By path, as in `evictionHard.memory.available`. A list is one setting.
fn settings(config: &str) -> Option<BTreeMap<String, Value>> {
    fn collect(path: &str, value: Value, found: &mut BTreeMap<String, Value>) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    collect(format!("{path}.{key}").trim_start_matches('.'), value, found);
                }
            }
            Value::Null => {}
            value => _ = found.insert(path.into(), value),
        }
    }
    let mut found = BTreeMap::new();
    collect("", serde_saphyr::from_str(config).ok().filter(Value::is_object)?, &mut found);
    Some(found)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn line(sign: char, name: &str, value: &Value) -> String {
    // The headers for a URL of static pods are its login.
    let is_secret = name.starts_with("staticPodURLHeader");
    if is_secret { format!("{sign} {name}") } else { format!("{sign} {name}: {}", text(value)) }
}

/// kubeadm writes `5m` as `5m0s`.
fn is_same(a: &Value, b: &Value) -> bool {
    let duration = |value: &Value| value.as_str()?.parse::<jiff::SignedDuration>().ok();
    text(a) == text(b) || duration(a).is_some_and(|a| Some(a) == duration(b))
}

/// kubeadm writes some fields out though nobody has set them, and which ones differs by version. Other zeros are meant.
fn is_written_when_unset(name: &str, value: &Value) -> bool {
    let value = text(value);
    value == "0s"
        || (value.is_empty() && name != "resolvConf")
        || (value == "0" && (name.starts_with("logging.") || name == "readOnlyPort"))
}

/// Taking such a gate out of the ConfigMap is the fix for another finding, and so no loss.
fn is_refused(name: &str, value: &Value, to_minor: u32) -> bool {
    let gate = name.strip_prefix("featureGates.");
    let refusals = gate.map(|gate| refusals("kubelet", "--feature-gates", &format!("{gate}={}", text(value))));
    refusals.into_iter().flatten().any(|refusal| refusal.minor <= to_minor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_own_settings_are_lost_and_the_config_maps_new_ones_are_added() {
        let now =
            "maxPods: 250\nsystemReserved: {memory: 2Gi}\nhealthzPort: 0\nresolvConf: ''\nshutdownGracePeriod: 0s";
        let next = "maxPods: 110\nfailCgroupV1: false\nshutdownGracePeriod: 30s";
        let Changes { lost, added } = changes(now, next, 34).unwrap();
        let expected =
            ["- healthzPort: 0", "- maxPods: 250", "+ maxPods: 110", "- resolvConf: ", "- systemReserved.memory: 2Gi"];
        assert_eq!(lost, expected);
        assert_eq!(added, ["+ shutdownGracePeriod: 30s", "+ failCgroupV1: false"]);
    }

    #[test]
    fn spelling_unset_fields_and_a_gate_that_had_to_go_are_no_change() {
        let now =
            "syncFrequency: 5m\nkubeReserved: {cpu: 1}\nlogging: {flushFrequency: 0}\nfeatureGates: {NodeSwap: false}";
        let next =
            r#"{"kubeReserved": {"cpu": "1"}, "syncFrequency": "5m0s", "imageMaximumGCAge": "0s", "memorySwap": {}}"#;
        assert_eq!(changes(now, next, 34), Some(Changes::default()));
        let lost = changes(&format!("{now}\nenforceNodeAllocatable: []"), next, 33).unwrap().lost;
        assert_eq!(lost, ["- enforceNodeAllocatable: []", "- featureGates.NodeSwap: false"]);
        assert_eq!(changes("a: [", next, 34), None);
    }

    #[test]
    fn a_login_is_named_and_not_shown() {
        let lost = changes("staticPodURLHeader: {X-Key: [hunter2]}", "{}", 34).unwrap().lost;
        assert_eq!(lost, ["- staticPodURLHeader.X-Key"]);
    }
}
