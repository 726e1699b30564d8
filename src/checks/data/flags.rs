//! Flags, feature gates and admission plugins, by the first minor that refuses them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

type ByMinor = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
struct Flags {
    checked_to: u32,
    written_by_kubeadm: Vec<String>,
    written_by_kubeadm_for_etcd: Vec<String>,
    admission_plugins: ByMinor,
    flags: BTreeMap<String, ByMinor>,
    gates: Gates,
}

#[derive(Deserialize)]
struct Gates {
    removed: ByMinor,
    locked_on: ByMinor,
    locked_off: ByMinor,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| super::embedded(include_str!("../../../assets/data/flags.toml")));

/// A setting with which a component does not start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Refusal {
    /// The first Kubernetes minor that refuses it. For etcd, the first whose kubeadm installs an etcd that does.
    pub minor: u32,
    /// As in `--network-plugin` and `feature gate NodeSwap=false`.
    pub what: String,
    locked_to: Option<bool>,
}

impl Refusal {
    fn removed(table: &ByMinor, name: &str, what: String) -> Option<Self> {
        Some(Self { minor: minor_of(table, name)?, what, locked_to: None })
    }

    /// As in `removed in 1.24` and `locked to true in 1.34`.
    pub fn why(&self) -> String {
        match self.locked_to {
            Some(value) => format!("locked to {value} in 1.{}", self.minor),
            None => format!("removed in 1.{}", self.minor),
        }
    }
}

/// What any minor refuses of one flag. `component` is as in `kubelet` and `etcd`, and `flag` as in `--network-plugin`.
/// Only the values of `--feature-gates` and of the lists of admission plugins matter.
pub fn refusals(component: &str, flag: &str, value: &str) -> Vec<Refusal> {
    refusals_after(0, component, flag, value)
}

/// [`refusals`] for a component that runs at minor `from`, and so has got past the locks until then.
pub fn refusals_after(from: u32, component: &str, flag: &str, value: &str) -> Vec<Refusal> {
    let (name, items) = (flag.replace('_', "-"), value.split(',').map(str::trim));
    match name.as_str() {
        // etcd has gates of its own.
        "--feature-gates" if component != "etcd" => items.filter_map(|gate| refused_gate(gate, from)).collect(),
        "--enable-admission-plugins" | "--disable-admission-plugins" | "--admission-control" => items
            .filter_map(|name| Refusal::removed(&FLAGS.admission_plugins, name, format!("admission plugin {name}")))
            .collect(),
        _ => Vec::from_iter(FLAGS.flags.get(component).and_then(|table| Refusal::removed(table, &name, flag.into()))),
    }
}

/// A gate is locked some minors before it is removed, so the lock is met first.
fn refused_gate(setting: &str, from: u32) -> Option<Refusal> {
    let (name, value) = setting.split_once('=').map_or((setting, ""), |(name, value)| (name.trim(), value.trim()));
    let locked = |table, to: bool| {
        let what = format!("feature gate {name}={}", !to);
        Some(Refusal { minor: minor_of(table, name)?, what, locked_to: Some(to) })
    };
    let lock = match value.to_ascii_lowercase().as_str() {
        "false" | "f" | "0" => locked(&FLAGS.gates.locked_on, true),
        "true" | "t" | "1" => locked(&FLAGS.gates.locked_off, false),
        _ => None,
    };
    lock.filter(|lock| lock.minor > from)
        .or_else(|| Refusal::removed(&FLAGS.gates.removed, name, format!("feature gate {name}")))
}

fn minor_of(table: &ByMinor, name: &str) -> Option<u32> {
    table.iter().find(|(_, names)| names.iter().any(|listed| listed == name))?.0.parse().ok()
}

pub fn is_written_by_kubeadm(flag: &str) -> bool {
    FLAGS.written_by_kubeadm.iter().any(|listed| listed == flag)
}

pub fn is_written_by_kubeadm_for_etcd(flag: &str) -> bool {
    FLAGS.written_by_kubeadm_for_etcd.iter().any(|listed| listed == flag)
}

/// The newest minor whose removals are all known.
pub fn flags_checked_to() -> u32 {
    FLAGS.checked_to
}
