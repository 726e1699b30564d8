//! Hand edits to static pods, which kubeadm drops when it writes the manifests anew.
//!
//! Manifests are compared by meaning: order, quoting and comments are nobody's loss.

use serde_json::Value;

use crate::checks::data::is_written_by_kubeadm;

/// kubeadm mounts these by what exists on the host, and the set has changed between its versions.
const TRUST_STORES: &[&str] =
    &["ca-certs", "etc-pki", "etc-ca-certificates", "usr-share-ca-certificates", "usr-local-share-ca-certificates"];

/// The flags that kubeadm has given etcd, with the value where it is the same on every node.
/// `kubeadm upgrade diff` leaves etcd out.
const ETCD_FLAGS: &[(&str, &[&str])] = &[
    ("--advertise-client-urls", &[]),
    ("--cert-file", &[]),
    ("--client-cert-auth", &["true"]),
    ("--data-dir", &[]),
    ("--experimental-initial-corrupt-check", &["true"]),
    ("--experimental-watch-progress-notify-interval", &["5s"]),
    ("--feature-gates", &["InitialCorruptCheck=true"]),
    ("--initial-advertise-peer-urls", &[]),
    ("--initial-cluster", &[]),
    ("--initial-cluster-state", &[]),
    ("--key-file", &[]),
    ("--listen-client-urls", &[]),
    ("--listen-metrics-urls", &["http://127.0.0.1:2381", "http://[::1]:2381"]),
    ("--listen-peer-urls", &[]),
    ("--name", &[]),
    ("--peer-cert-file", &[]),
    ("--peer-client-cert-auth", &["true"]),
    ("--peer-key-file", &[]),
    ("--peer-trusted-ca-file", &[]),
    ("--snapshot-count", &["10000"]),
    ("--trusted-ca-file", &[]),
    ("--watch-progress-notify-interval", &["5s"]),
];

/// One thing that a manifest sets.
#[derive(Debug, PartialEq)]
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
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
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
        let own = list.iter().filter(|item| !TRUST_STORES.contains(&at(item, name).as_str()));
        found.extend(own.map(|item| Setting { name: format!("{kind} {}", at(item, name)), value: at(item, value) }));
    }
    for kind in ["requests", "limits"] {
        let amounts = main.pointer(&format!("/resources/{kind}")).and_then(Value::as_object).into_iter().flatten();
        found.extend(amounts.map(|(name, amount)| Setting { name: format!("{kind} {name}"), value: word(amount) }));
    }
    Ok(found)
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
    let kept = settings(generated)?;
    let mut diff = Vec::new();
    for setting in settings(current)? {
        if !kept.contains(&setting) && !setting.is_in(patches) && !is_written_by_kubeadm(&setting.name) {
            diff.push(format!("- {}", setting.shown()));
            diff.extend(kept.iter().find(|new| new.name == setting.name).map(|new| format!("+ {}", new.shown())));
        }
    }
    Ok(diff)
}

pub fn of_etcd(current: &str, configuration: &str, patches: &str) -> Result<Vec<String>, String> {
    let configuration: Value =
        serde_saphyr::from_str(configuration).map_err(|_| "kubeadm's configuration is not valid YAML")?;
    let configured = configuration.get("etcd").ok_or("kubeadm's configuration could not be read")?.to_string();
    let is_default = |setting: &Setting| {
        let as_given = |values: &[&str]| values.is_empty() || values.contains(&setting.value.as_str());
        ETCD_FLAGS.iter().any(|(name, values)| *name == setting.name && as_given(values))
    };
    let flags = settings(current)?.into_iter().filter(|setting| setting.name.starts_with('-'));
    let edits = flags.filter(|flag| !is_default(flag) && !flag.is_in(&configured) && !flag.is_in(patches));
    Ok(edits.map(|flag| format!("- {}", flag.shown())).collect())
}

/// kubeadm copies these from its own environment, so they are lost only if that has changed.
pub fn is_proxy_setting(line: &str) -> bool {
    line.get(2..).is_some_and(|name| name.starts_with("env ") && name.to_lowercase().ends_with("_proxy"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn manifest(flags: &str, rest: &str) -> String {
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
        let current = manifest("'--b=2', --a=1, --c=3, --port=0", "  # a comment\n  volumes: [{name: etc-pki}]");
        let patch = r#"[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--c=3"}]"#;
        assert_eq!(lost(&current, &manifest("--a=1, --b=2, --new=1", ""), patch), Ok(Vec::new()));
    }

    #[test]
    fn etcds_flags_are_judged_by_kubeadms_configuration() {
        let current = manifest("--name=cp1, --quota-backend-bytes=8000, --listen-metrics-urls=http://0.0.0.0:2381", "");
        let configuration = "etcd: {local: {extraArgs: [{name: quota-backend-bytes, value: '8000'}]}}";
        assert_eq!(of_etcd(&current, configuration, "").unwrap(), ["- --listen-metrics-urls=http://0.0.0.0:2381"]);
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
