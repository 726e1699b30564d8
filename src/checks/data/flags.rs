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
    api_versions: ByMinor,
    cloud_providers: ByMinor,
    kubeadm_gates: ByMinor,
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
pub struct RefusedSetting {
    /// The first Kubernetes minor that refuses it. For etcd, the first whose kubeadm installs an etcd that does.
    pub minor: u32,
    /// As in `--network-plugin` and `feature gate NodeSwap=false`.
    pub what: String,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    Removed,
    LockedTo(bool),
    ProviderRemoved,
    ProviderDisabled,
}

/// The minor from which the cloud providers that are still built in are off, unless a gate says otherwise.
const PROVIDERS_DISABLED: u32 = 29;

impl RefusedSetting {
    fn removed(table: &ByMinor, name: &str, what: String) -> Option<Self> {
        Some(Self { minor: minor_of(table, name)?, what, cause: Cause::Removed })
    }

    /// As in `removed in 1.24` and `locked to true in 1.34`.
    pub fn why(&self) -> String {
        const INSTEAD: &str = "Move to the cloud's own controller manager first, with --cloud-provider=external";
        match self.cause {
            Cause::Removed => format!("removed in 1.{}", self.minor),
            Cause::LockedTo(value) => format!("locked to {value} in 1.{}", self.minor),
            Cause::ProviderRemoved => format!("removed in 1.{}. {INSTEAD}", self.minor),
            Cause::ProviderDisabled => format!("off by default in 1.{}. {INSTEAD}", self.minor),
        }
    }
}

/// What any minor refuses of one flag. `component` is as in `kubelet` and `etcd`, and `flag` as in `--network-plugin`.
/// Only the values of `--feature-gates`, `--runtime-config`, `--cloud-provider` and the lists of admission plugins
/// matter.
pub fn refusals(component: &str, flag: &str, value: &str) -> Vec<RefusedSetting> {
    refusals_after(0, component, flag, value)
}

/// [`refusals`] for a component that runs at minor `from`, and so has got past the locks until then.
pub fn refusals_after(from: u32, component: &str, flag: &str, value: &str) -> Vec<RefusedSetting> {
    let (name, items) = (flag.replace('_', "-"), value.split(',').map(str::trim));
    let removed = FLAGS.flags.get(component).and_then(|table| RefusedSetting::removed(table, &name, flag.into()));
    match name.as_str() {
        // etcd has gates of its own.
        "--feature-gates" if component != "etcd" => items.filter_map(|gate| refused_gate(gate, from)).collect(),
        "--enable-admission-plugins" | "--disable-admission-plugins" | "--admission-control" => items
            .filter_map(|name| {
                RefusedSetting::removed(&FLAGS.admission_plugins, name, format!("admission plugin {name}"))
            })
            .collect(),
        "--runtime-config" => items.filter_map(refused_api).collect(),
        // A cloud's own controller manager has the same flag, and the same names.
        "--cloud-provider" if !component.contains("cloud") => {
            removed_provider(value).into_iter().chain(removed).collect()
        }
        _ => Vec::from_iter(removed),
    }
}

/// A setting is `GROUP/VERSION`, perhaps with `/RESOURCE` and `=VALUE`.
fn refused_api(setting: &str) -> Option<RefusedSetting> {
    let api = Vec::from_iter(setting.split(['/', '=']).take(2).map(str::trim)).join("/");
    RefusedSetting::removed(&FLAGS.api_versions, &api, format!("{api} in --runtime-config"))
}

fn removed_provider(name: &str) -> Option<RefusedSetting> {
    let removed = RefusedSetting::removed(&FLAGS.cloud_providers, name, format!("--cloud-provider={name}"))?;
    Some(RefusedSetting { cause: Cause::ProviderRemoved, ..removed })
}

/// What is refused of a component's flags taken together: a built-in cloud provider that no gate keeps on.
pub fn disabled_provider(flags: &[(&str, &str)]) -> Option<RefusedSetting> {
    let values = |wanted: &'static str| flags.iter().filter(move |(flag, _)| *flag == wanted).map(|(_, value)| *value);
    let mut gates = values("--feature-gates").flat_map(|gates| gates.split(',')).map(gate_and_value);
    let is_kept_on = gates.any(|gate| gate == ("DisableCloudProviders", Some(false)));
    let removed = removed_provider(values("--cloud-provider").next_back()?)?;
    let is_disabled = !is_kept_on && removed.minor > PROVIDERS_DISABLED;
    is_disabled.then_some(RefusedSetting { minor: PROVIDERS_DISABLED, cause: Cause::ProviderDisabled, ..removed })
}

/// For one of the `featureGates` of kubeadm's own.
pub fn removed_kubeadm_gate(name: &str) -> Option<RefusedSetting> {
    RefusedSetting::removed(&FLAGS.kubeadm_gates, name, format!("feature gate {name}"))
}

/// A gate may be named with its component, which for Kubernetes's own is `kube`.
fn gate_and_value(setting: &str) -> (&str, Option<bool>) {
    let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
    let value = match value.trim().to_ascii_lowercase().as_str() {
        "false" | "f" | "0" => Some(false),
        "true" | "t" | "1" => Some(true),
        _ => None,
    };
    (name.trim().trim_start_matches("kube:").trim(), value)
}

/// A gate is locked some minors before it is removed, so the lock is met first.
fn refused_gate(setting: &str, from: u32) -> Option<RefusedSetting> {
    let (name, value) = gate_and_value(setting);
    let locked = |table, to: bool| {
        let what = format!("feature gate {name}={}", !to);
        Some(RefusedSetting { minor: minor_of(table, name)?, what, cause: Cause::LockedTo(to) })
    };
    let lock = value.and_then(|on| locked(if on { &FLAGS.gates.locked_off } else { &FLAGS.gates.locked_on }, !on));
    lock.filter(|lock| lock.minor > from)
        .or_else(|| RefusedSetting::removed(&FLAGS.gates.removed, name, format!("feature gate {name}")))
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
