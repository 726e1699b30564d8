//! Command lines, reduced to the names of their flags. A value may be a secret, so only those that a check reads are
//! kept.

use serde::{Deserialize, Deserializer};

use crate::model::{List, Text};

const FLAGS_WITH_KEPT_VALUES: &[&str] = &[
    "--feature-gates",
    "--enable-admission-plugins",
    "--disable-admission-plugins",
    "--admission-control",
    "--runtime-config",
    "--cloud-provider",
    "--service-account-issuer",
    "--api-audiences",
    "--service-cluster-ip-range",
    "--etcd-prefix",
    crate::model::kured::LOCK_FLAG,
    ETCD_SERVERS,
];

/// Only the hosts of its value are kept.
pub const ETCD_SERVERS: &str = "--etcd-servers";

/// The components to which k3s and RKE2 pass an option `COMPONENT-arg` as a flag.
const PASSED_ON_TO: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"];

/// `--name`, or `--name=value` if the value is one that is kept. What is no flag's name may be a secret.
pub(super) fn outline(name: &str, value: &str) -> Option<String> {
    let value = value.trim_matches(['"', '\'']);
    is_flag_name(name).then(|| match name {
        ETCD_SERVERS => format!("{name}={}", Vec::from_iter(value.split(',').map(host)).join(",")),
        _ if FLAGS_WITH_KEPT_VALUES.contains(&name.replace('_', "-").as_str()) => format!("{name}={value}"),
        _ => name.to_owned(),
    })
}

fn is_flag_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
    let words = name.strip_prefix("--").filter(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase()));
    words.is_some_and(|words| words.split(['-', '_']).all(is_word))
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

/// Flags inside a shell's script count too. That follows `-c`, or opens `args` when `command` ends so.
pub(super) fn command_outline<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Text>, D::Error> {
    let line = Option::<Vec<String>>::deserialize(deserializer)?.unwrap_or_default();
    let (mut words, mut may_be_script) = (Vec::new(), true);
    for part in line {
        let precedes_script = part == "--" || (part.starts_with('-') && !part.starts_with("--") && part.contains('c'));
        if may_be_script && !part.starts_with('-') {
            words.extend(shlex::Shlex::new(&part).map(|word| word.trim_end_matches([';', ')', '&']).to_owned()));
        } else {
            words.push(part);
        }
        may_be_script = precedes_script;
    }
    let next = words.iter().skip(1).map(|next| if next.starts_with('-') { "" } else { next }).chain([""]);
    let flags = words.iter().zip(next).map(|(word, next)| word.split_once('=').unwrap_or((word, next)));
    Ok(flags.filter_map(|(name, value)| outline(name, value)).map(Text::from).collect())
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
            // The passed flag may come with its dashes or without. If with them, k3s splits its value off.
            let split_value = words.clone().nth(1).filter(|after| !after.starts_with('-'));
            let is_passed = |next: &&str| {
                !next.starts_with("--")
                    || (receiver(parts(next).0).is_none() && (next.contains('=') || split_value.is_some()))
            };
            let passed = if value.is_empty() { words.next_if(is_passed).unwrap_or_default() } else { value };
            let (flag, value) = passed.split_once('=').unwrap_or_else(|| {
                (passed, split_value.filter(|_| value.is_empty() && passed.starts_with("--")).unwrap_or_default())
            });
            // `name+=` adds to a default.
            let flag = outline(&format!("--{}", flag.trim_start_matches('-').trim_end_matches('+')), value);
            kept.push(flag.map_or_else(|| name.into(), |flag| format!("{name}={flag}")));
        } else if is_flag_name(name) {
            kept.push(name.into());
        }
    }
    serde_json::to_string(&kept).unwrap_or_default().into()
}

/// The component to which an option of k3s or RKE2 passes a flag.
fn receiver(option: &str) -> Option<&'static str> {
    let component = match option.strip_prefix("--")?.strip_suffix("-arg")? {
        "kube-controller" => "kube-controller-manager",
        component => component,
    };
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
        let kept =
            outline(ETCD_SERVERS, "https://me:hunter2@192.0.2.1:2379,http://[::1]:2379/,etcd-3?key=hunter2").unwrap();
        assert_eq!(kept, "--etcd-servers=192.0.2.1,[::1],etcd-3");
        assert_eq!(outline(ETCD_SERVERS, parts(&kept).1).unwrap(), kept);
    }
}
