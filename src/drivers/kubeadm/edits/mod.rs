//! Hand edits to static pods, which kubeadm drops when it writes the manifests anew.
//!
//! Manifests are compared by meaning: order, quoting and comments are nobody's loss.

pub mod etcd;

use serde_json::Value;

use crate::checks::data::is_written_by_kubeadm;

/// kubeadm mounts these by what exists on the host, and the set has changed between its versions.
const TRUST_STORES: &[(&str, &str)] = &[
    ("ca-certs", "/etc/ssl/certs"),
    ("etc-pki", "/etc/pki"),
    ("etc-ca-certificates", "/etc/ca-certificates"),
    ("usr-share-ca-certificates", "/usr/share/ca-certificates"),
    ("usr-local-share-ca-certificates", "/usr/local/share/ca-certificates"),
];

/// The fields that `settings` reads one by one, and those that are nobody's edit.
const READ_APART: &[&str] = &[
    "command",
    "args",
    "env",
    "volumeMounts",
    "resources",
    "containers",
    "initContainers",
    "volumes",
    "hostAliases",
    "creationTimestamp",
    "status",
];

/// One thing that a manifest sets.
#[derive(Clone, Debug, PartialEq)]
struct Setting {
    /// As in `--oidc-issuer-url` or `volume audit`.
    name: String,
    value: String,
}

impl Setting {
    fn shown(&self) -> String {
        match self.value.as_str() {
            value if value.is_empty() || self.name.starts_with("env ") => self.name.clone(),
            value if self.name.starts_with('-') => format!("{}={value}", self.name),
            value => format!("{}: {value}", self.name),
        }
    }

    /// kubeadm changes these from one of its versions to the next, and the node may have the target's already.
    fn is_kubeadms_own(&self) -> bool {
        let is_probes = |part, values: &[&str]| self.name.ends_with(part) && values.contains(&self.value.as_str());
        is_written_by_kubeadm(&self.name)
            || is_probes("Probe httpGet path", &["/healthz", "/livez", "/readyz"])
            || self.name.ends_with("Probe httpGet port")
    }

    fn is_proxy(&self) -> bool {
        self.name.starts_with("env ") && self.name.to_lowercase().ends_with("_proxy")
    }

    /// Whether a patch or kubeadm's configuration spells it out.
    fn is_in(&self, text: &str) -> bool {
        let name = self.name.rsplit(' ').next().unwrap_or_default().trim_start_matches('-');
        has_word(text, name) && (self.value.is_empty() || has_word(text, &self.value))
    }
}

/// `--audit-log-maxage=3` is not spelt out by a patch with `30`, nor `/var/log` by one with `/var/log/audit`.
fn has_word(text: &str, word: &str) -> bool {
    let continues = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    text.match_indices(word).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        !before.strip_suffix("--").unwrap_or(before).ends_with(continues) && !after.starts_with(continues)
    })
}

fn settings(manifest: &str) -> Result<Vec<Setting>, String> {
    // The parser's message would quote the manifest, secrets and all.
    let pod: Value = serde_saphyr::from_str(manifest).map_err(|_| "its manifest is not valid YAML")?;
    let items = |owner: &Value, path: &str| owner.pointer(path).and_then(Value::as_array).cloned().unwrap_or_default();
    let at = |owner: &Value, path: &str| owner.pointer(path).map(word).unwrap_or_default();
    let containers = items(&pod, "/spec/containers");
    let (main, sidecars) = containers.split_first().ok_or("its manifest has no container")?;

    let mut found: Vec<Setting> = Vec::new();
    for argument in [items(main, "/command"), items(main, "/args")].concat().iter().skip(1).map(word) {
        match found.last_mut() {
            Some(flag) if !argument.starts_with('-') && flag.value.is_empty() => flag.value = argument,
            _ => {
                let (name, value) = argument.split_once('=').unwrap_or((&argument, ""));
                found.push(Setting { name: name.into(), value: value.into() });
            }
        }
    }
    let named = [
        ("env", items(main, "/env"), "/name", "/value"),
        ("mount", items(main, "/volumeMounts"), "/name", "/mountPath"),
        ("volume", items(&pod, "/spec/volumes"), "/name", "/hostPath/path"),
        ("container", [sidecars, &items(&pod, "/spec/initContainers")].concat(), "/name", "/image"),
        ("host alias", items(&pod, "/spec/hostAliases"), "/ip", "/hostnames/0"),
    ];
    for (kind, list, name, value) in named {
        let own = list.iter().filter(|item| !TRUST_STORES.contains(&(&at(item, name), &at(item, value))));
        found.extend(own.map(|item| Setting { name: format!("{kind} {}", at(item, name)), value: at(item, value) }));
    }
    for kind in ["requests", "limits"] {
        let amounts = main.pointer(&format!("/resources/{kind}")).and_then(Value::as_object).into_iter().flatten();
        found.extend(amounts.map(|(name, amount)| Setting { name: format!("{kind} {name}"), value: word(amount) }));
    }
    Ok(found)
}

/// All that `settings` leaves out, as in `livenessProbe timeoutSeconds`.
fn other_fields(manifest: &str) -> Vec<Setting> {
    fn collect(name: &str, value: &Value, found: &mut Vec<Setting>) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields.iter().filter(|(key, _)| !READ_APART.contains(&key.as_str())) {
                    collect(format!("{name} {key}").trim_start(), value, found);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| collect(name, item, found)),
            value => found.push(Setting { name: name.into(), value: word(value) }),
        }
    }
    let (pod, mut found) = (serde_saphyr::from_str::<Value>(manifest).unwrap_or_default(), Vec::new());
    [&pod, &pod["spec"]["containers"][0]].into_iter().for_each(|part| collect("", part, &mut found));
    found
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// kubeadm's own manifest, from `kubeadm upgrade diff` with whole files as context. `None` if it is unchanged.
pub fn generated(diff: &str, component: &str) -> Option<String> {
    let is_header = |line: &str| line.starts_with("--- /");
    let begins = |line: &str| is_header(line) && line.trim_end().ends_with(&format!("/{component}.yaml"));
    let lines = diff.lines().skip_while(|line| !begins(line)).skip(3).take_while(|line| !is_header(line));
    let manifest: Vec<&str> = lines.filter_map(|line| line.strip_prefix([' ', '+'])).collect();
    (!manifest.is_empty()).then(|| manifest.join("\n"))
}

/// A diff of what `current` has and neither kubeadm's manifest nor the patches would keep.
pub fn lost(current: &str, generated: &str, patches: &str) -> Result<Vec<String>, String> {
    let all = |manifest| settings(manifest).map(|found| [found, other_fields(manifest)].concat());
    let (current, kept) = (all(current)?, all(generated)?);
    let mut diff = differences(&current, &kept, |setting| setting.is_in(patches) || setting.is_kubeadms_own());
    // kubeadm copies these from root's environment, so one that was taken out by hand comes back.
    let is_back =
        |new: &&Setting| new.is_proxy() && current.iter().all(|now| now.name != new.name) && !new.is_in(patches);
    diff.extend(kept.iter().filter(is_back).map(|new| format!("+ {}", new.shown())));
    Ok(diff)
}

/// Flags of kubeadm's own that were taken out by hand, and would come back.
pub fn deleted_flags(
    current: &str,
    generated: &str,
    configuration: &str,
    patches: &str,
) -> Result<Vec<String>, String> {
    if ["remove", "replace", "command:", "\"command\""].iter().any(|word| patches.contains(word)) {
        return Ok(Vec::new());
    }
    let (current, mut new) = (settings(current)?, settings(generated)?);
    new.retain(|new| new.name.starts_with("--") && current.iter().all(|now| now.name != new.name));
    Ok(new.iter().filter(|new| !new.is_in(configuration)).map(|new| format!("+ {}", new.shown())).collect())
}

fn differences(current: &[Setting], kept: &[Setting], survives: impl Fn(&Setting) -> bool) -> Vec<String> {
    let mut diff = Vec::new();
    for setting in current.iter().filter(|setting| !kept.contains(setting) && !survives(setting)) {
        diff.push(format!("- {}", setting.shown()));
        diff.extend(kept.iter().find(|new| new.name == setting.name).map(|new| format!("+ {}", new.shown())));
    }
    diff
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    pub(super) fn manifest(flags: &str, rest: &str) -> String {
        format!("spec:\n  containers:\n  - command: [server, {flags}]\n    name: main\n{rest}")
    }

    #[test]
    fn added_and_changed_settings_are_a_diff() {
        let rest =
            "    env: [{name: KEY, value: hunter2}]\n  volumes: [{name: audit, hostPath: {path: /var/log/audit}}]";
        let current = manifest("--bind-address=0.0.0.0, --oidc-client-id, k8s", rest);
        let diff = lost(&current, &manifest("--bind-address=127.0.0.1", ""), "").unwrap();
        let expected = [
            "- --bind-address=0.0.0.0",
            "+ --bind-address=127.0.0.1",
            "- --oidc-client-id=k8s",
            "- env KEY",
            "- volume audit: /var/log/audit",
        ];
        assert_eq!(diff, expected);
    }

    #[test]
    fn order_quoting_patches_and_kubeadms_old_habits_are_no_edit() {
        let current = manifest(
            "'--b=2', --a=1, --c=3, --port=0",
            "  # a comment\n  volumes: [{name: etc-pki, hostPath: {path: /etc/pki}}]",
        );
        let patch = r#"[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--c=3"}]"#;
        assert_eq!(lost(&current, &manifest("--a=1, --b=2, --new=1", ""), patch), Ok(Vec::new()));
    }

    #[test]
    fn a_probe_a_proxy_and_any_other_field_count_as_edits() {
        let with = |rest: &str| manifest("--a=1", rest);
        let (patient, usual) =
            (with("    livenessProbe: {failureThreshold: 30}"), with("    livenessProbe: {failureThreshold: 8}"));
        let probe = ["- livenessProbe failureThreshold: 30", "+ livenessProbe failureThreshold: 8"];
        assert_eq!(lost(&patient, &usual, "").unwrap(), probe);
        assert_eq!(etcd::lost(&patient.replace("--a=1", "--name=a"), "etcd: {}", "").unwrap(), probe);
        assert_eq!(lost(&patient, &usual, "livenessProbe: {failureThreshold: 30}").unwrap(), [""; 0]);
        assert_eq!(lost(&with("  dnsPolicy: None"), &with(""), "").unwrap(), ["- spec dnsPolicy: None"]);
        let proxied = with("    env: [{name: HTTPS_PROXY, value: 'http://me:pw@proxy'}]");
        assert_eq!(lost(&proxied, &with(""), "").unwrap(), ["- env HTTPS_PROXY"]);
        assert_eq!(lost(&with(""), &proxied, "").unwrap(), ["+ env HTTPS_PROXY"]);
    }

    #[test]
    fn a_deleted_flag_and_a_moved_trust_store_are_edits_and_a_newer_kubeadms_probe_is_none() {
        let (bare, whole) = (manifest("--a=1", ""), manifest("--a=1, --bind-address=127.0.0.1, --asked=7", ""));
        let configuration = "extraArgs: [{name: asked, value: '7'}]";
        assert_eq!(deleted_flags(&bare, &whole, configuration, "").unwrap(), ["+ --bind-address=127.0.0.1"]);
        let moved = manifest("--a=1", "  volumes: [{name: ca-certs, hostPath: {path: /etc/corp}}]");
        assert_eq!(lost(&moved, &bare, "").unwrap(), ["- volume ca-certs: /etc/corp"]);
        let probing = |at| manifest("--a=1", &format!("    livenessProbe: {{httpGet: {at}}}"));
        let (old, new) = (probing("{path: /healthz, port: 10257}"), probing("{path: /livez, port: probe-port}"));
        assert_eq!(lost(&old, &new, "").unwrap(), [""; 0]);
    }

    #[test]
    fn the_new_manifest_is_read_from_the_diff() {
        let diff = "[upgrade/diff] Reading\n--- /m/kube-scheduler.yaml\n+++ new manifest\n@@ -1,2 +1,2 @@\n a: 1\n-b: 1\n+b: 2\n\
                    --- /m/kube-apiserver.yaml\n+++ new manifest\n@@ -1 +1 @@\n+c: 3\n";
        assert_eq!(generated(diff, "kube-scheduler").unwrap(), "a: 1\nb: 2");
        assert_eq!(generated(diff, "kube-apiserver").unwrap(), "c: 3");
        assert_eq!(generated(diff, "kube-controller-manager"), None);
    }

    proptest! {
        #[test]
        fn a_manifest_loses_nothing_to_itself(flags in r"(--[a-z]{1,3}(=[a-z0-9]{0,3})?, |[a-z]{1,2}, ){0,6}") {
            let manifest = manifest(&flags, "");
            prop_assert_eq!(lost(&manifest, &manifest, ""), Ok(Vec::new()));
        }

        /// Names and values this short are often parts of each other.
        #[test]
        fn a_flag_is_lost_unless_kubeadm_or_the_patch_has_that_very_flag(
            [ours, kubeadms, patched] in prop::array::uniform3("--a(-?b)?=(3|30|/3|3/0)"),
        ) {
            let patch = format!(r#"[{{"op": "add", "path": "/spec/containers/0/command/-", "value": "{patched}"}}]"#);
            let diff = lost(&manifest(&ours, ""), &manifest(&kubeadms, ""), &patch).unwrap();
            prop_assert_eq!(diff.first().cloned(), (ours != kubeadms && ours != patched).then(|| format!("- {ours}")));
        }

        #[test]
        fn a_diff_gives_back_each_components_new_file(
            files in prop::array::uniform2(prop::collection::vec(("[ +-]", "(- |--|\\+\\+|@@)?[a-z: ]{1,6}"), 1..8)),
        ) {
            let components = ["kube-apiserver", "kube-scheduler"];
            let mut diff = String::from("[upgrade/diff] Reading\n");
            for (component, lines) in components.iter().zip(&files) {
                diff += &format!("--- /etc/kubernetes/manifests/{component}.yaml\n+++ new manifest\n@@ -1,8 +1,8 @@\n");
                diff.extend(lines.iter().map(|(mark, line)| format!("{mark}{line}\n")));
            }
            for (component, lines) in components.iter().zip(&files) {
                let new: Vec<&str> = lines.iter().filter(|(mark, _)| mark != "-").map(|(_, line)| line.as_str()).collect();
                prop_assert_eq!(generated(&diff, component).unwrap_or_default(), new.join("\n"));
            }
        }
    }
}
