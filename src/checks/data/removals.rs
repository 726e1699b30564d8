//! APIs, volume plugins, runtimes and Corefile directives that a minor takes away.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::Version;

#[derive(Deserialize)]
pub struct Removals {
    pub api: Vec<RemovedApi>,
    pub volume: Vec<RemovedVolume>,
    pub runtime: Vec<RemovedRuntime>,
    pub corefile: Vec<RemovedDirective>,
    pub cgroup_v1: CgroupV1,
}

#[derive(Deserialize)]
pub struct RemovedApi {
    pub minor: u32,
    pub api_version: String,
    #[serde(default)]
    kinds: Vec<String>,
    pub instead: String,
}

#[derive(Deserialize)]
pub struct RemovedVolume {
    pub plugin: String,
    pub minor: u32,
    pub driver: Option<String>,
    pub instead: Option<String>,
}

#[derive(Deserialize)]
pub struct RemovedRuntime {
    pub minor: u32,
    #[serde(default)]
    pub planned: bool,
    pub name: String,
    pub older_than: (u32, u32),
    pub reason: String,
}

#[derive(Deserialize)]
pub struct RemovedDirective {
    pub directive: String,
    pub coredns: Version,
    pub minor: u32,
    pub fix: String,
}

#[derive(Deserialize)]
pub struct CgroupV1 {
    pub minor: u32,
    pub systems: Vec<String>,
}

pub static REMOVALS: LazyLock<Removals> =
    LazyLock::new(|| super::embedded(include_str!("../../../assets/data/removals.toml")));

/// `name` is a kind, as in `NetworkPolicy`, or a resource, as in `networkpolicies`.
pub fn removed_api(api_version: &str, name: &str) -> Option<&'static RemovedApi> {
    let names = |kind: &String| kind == name || crate::model::is_plural_of(name, kind);
    REMOVALS
        .api
        .iter()
        .find(|api| api.api_version == api_version && (api.kinds.is_empty() || api.kinds.iter().any(names)))
}
