//! Flags, feature gates and admission plugins, by the first minor that refuses them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

type ByMinor = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
struct Flags {
    checked_to: u32,
    written_by_kubeadm: Vec<String>,
    admission_plugins: ByMinor,
    flags: BTreeMap<String, ByMinor>,
    gates: ByMinor,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| super::embedded(include_str!("../../../assets/data/flags.toml")));

fn minor_of(table: &ByMinor, name: &str) -> Option<u32> {
    table.iter().find(|(_, names)| names.iter().any(|listed| listed == name))?.0.parse().ok()
}

/// `component` is as in `kubelet`, and `flag` as in `--network-plugin`.
pub fn removed_flag(component: &str, flag: &str) -> Option<u32> {
    minor_of(FLAGS.flags.get(component)?, &flag.replace('_', "-"))
}

pub fn removed_gate(gate: &str) -> Option<u32> {
    minor_of(&FLAGS.gates, gate)
}

pub fn removed_admission_plugin(plugin: &str) -> Option<u32> {
    minor_of(&FLAGS.admission_plugins, plugin)
}

pub fn is_written_by_kubeadm(flag: &str) -> bool {
    FLAGS.written_by_kubeadm.iter().any(|listed| listed == flag)
}

/// The newest minor whose removals are all known.
pub fn flags_checked_to() -> u32 {
    FLAGS.checked_to
}
