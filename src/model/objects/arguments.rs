//! Command lines, reduced to the names of their flags. A value may be a secret, so only those that a check reads are kept.

use serde::{Deserialize, Deserializer};

use crate::model::{List, Text};

const FLAGS_WITH_KEPT_VALUES: &[&str] = &[
    "--feature-gates",
    "--enable-admission-plugins",
    "--disable-admission-plugins",
    "--admission-control",
    "--runtime-config",
    "--cloud-provider",
    ETCD_SERVERS,
];

/// Only the hosts of its value are kept.
pub const ETCD_SERVERS: &str = "--etcd-servers";

/// The components to which k3s and RKE2 pass an option `COMPONENT-arg` as a flag.
const PASSED_ON_TO: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"];

/// `--name`, or `--name=value` if the value is one that is kept.
pub(super) fn outline(name: &str, value: &str) -> String {
    let value = value.trim_matches(['"', '\'']);
    match name {
        ETCD_SERVERS => format!("{name}={}", Vec::from_iter(value.split(',').map(host)).join(",")),
        _ if FLAGS_WITH_KEPT_VALUES.contains(&name) => format!("{name}={value}"),
        _ => name.to_owned(),
    }
}

/// A flag's name and its value, which is empty unless it was kept.
pub(super) fn parts(flag: &str) -> (&str, &str) {
    flag.split_once('=').unwrap_or((flag, ""))
}

/// The host of a URL, as a URL has it: an IPv6 address is in brackets.
pub(super) fn host(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest).rsplit('@').next().unwrap_or_default();
    let end = if rest.starts_with('[') { rest.find(']').map(|at| at + 1) } else { rest.find([':', '/', '?']) };
    end.and_then(|end| rest.get(..end)).unwrap_or(rest)
}

/// Flags inside a shell string count too.
pub(super) fn command_outline<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Text>, D::Error> {
    let line = Option::<Vec<String>>::deserialize(deserializer)?.unwrap_or_default();
    let mut words =
        line.iter().flat_map(|part| part.split_whitespace()).map(|w| w.trim_matches(['"', '\''])).peekable();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        if word.starts_with("--") {
            let (name, value) = word.split_once('=').unwrap_or_else(|| (word, value_among(&mut words)));
            flags.push(outline(name, value).into());
        }
    }
    Ok(flags.into())
}

fn value_among<'a>(words: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>) -> &'a str {
    words.next_if(|next| !next.starts_with('-')).unwrap_or_default()
}

/// A k3s or RKE2 node's arguments, which may hold tokens and database passwords: its role, its flags' names, and the
/// outline of what it passes on, as in `--kubelet-arg=--max-pods`.
pub(super) fn node_args_outline(json: &str) -> Text {
    let args: Vec<String> = serde_json::from_str(json).unwrap_or_default();
    let mut words = args.iter().map(String::as_str).peekable();
    let mut kept = Vec::from_iter(words.next_if(|role| matches!(*role, "server" | "agent")).map(String::from));
    while let Some(word) = words.next() {
        let (name, value) = parts(word);
        if receiver(name).is_some() {
            // The passed flag may come with its dashes or without.
            let is_passed =
                |next: &&str| !next.starts_with("--") || next.contains('=') && receiver(parts(next).0).is_none();
            let passed = if value.is_empty() { words.next_if(is_passed).unwrap_or_default() } else { value };
            let (flag, value) = parts(passed.trim_start_matches('-'));
            kept.push(if flag.is_empty() {
                name.into()
            } else {
                format!("{name}={}", outline(&format!("--{flag}"), value))
            });
        } else if name.starts_with("--") {
            kept.push(name.into());
        }
    }
    serde_json::to_string(&kept).unwrap_or_default().into()
}

/// The component to which an option of k3s or RKE2 passes a flag.
fn receiver(option: &str) -> Option<&'static str> {
    let component = option.strip_prefix("--")?.strip_suffix("-arg")?;
    PASSED_ON_TO.into_iter().find(|known| *known == component)
}

/// A flag that k3s or RKE2 is told to give to a component.
pub struct PassedFlag {
    pub component: &'static str,
    pub name: String,
    pub value: String,
}

pub(super) fn passed_flags(node_args: &str) -> Vec<PassedFlag> {
    let passed = |argument: &String| {
        let (option, flag) = argument.split_once('=')?;
        let (name, value) = parts(flag);
        Some(PassedFlag { component: receiver(option)?, name: name.into(), value: value.into() })
    };
    serde_json::from_str::<Vec<String>>(node_args).unwrap_or_default().iter().filter_map(passed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn of_what_a_node_passes_on_only_names_and_gates_are_kept() {
        let args = json!([
            "server",
            "--token",
            "hunter2",
            "--kube-apiserver-arg",
            "oidc-secret=hunter2",
            "--kubelet-arg",
            "--feature-gates=A=true",
            "--kube-proxy-arg=v=hunter2",
            "--etcd-arg",
            "a=hunter2",
            "--kubelet-arg",
            "--b"
        ]);
        let kept = node_args_outline(&args.to_string());
        assert!(!kept.contains("hunter2"), "{kept}");
        assert_eq!(node_args_outline(&kept), kept);
        let passed = passed_flags(&kept).into_iter().map(|it| format!("{} {} {}", it.component, it.name, it.value));
        let expected = ["kube-apiserver --oidc-secret ", "kubelet --feature-gates A=true", "kube-proxy --v "];
        assert_eq!(Vec::from_iter(passed), expected);
    }

    #[test]
    fn of_etcds_addresses_only_the_hosts_are_kept() {
        let kept = outline(ETCD_SERVERS, "https://me:hunter2@192.0.2.1:2379,http://[::1]:2379/,etcd-3?key=hunter2");
        assert_eq!(kept, "--etcd-servers=192.0.2.1,[::1],etcd-3");
        assert_eq!(outline(ETCD_SERVERS, parts(&kept).1), kept);
    }
}
