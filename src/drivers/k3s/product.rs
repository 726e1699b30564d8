//! What differs between k3s and RKE2, and where their releases are published.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::drivers::channel;
use crate::model::time::typed;
use crate::model::{Flavor, Target, Text, Version};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    K3s,
    Rke2,
}

/// `[drivers.k3s]` and `[drivers.rke2]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The list of channels. Empty, it is not asked.
    pub channel: Option<String>,
    /// What the nodes download from: `DOWNLOAD/VERSION/FILE`.
    pub download: Option<String>,
    #[serde(with = "typed")]
    pub restart_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { channel: None, download: None, restart_timeout: Duration::from_secs(600) }
    }
}

impl Product {
    /// Of its program, its driver and its section of the config.
    pub fn name(self) -> &'static str {
        match self {
            Self::K3s => "k3s",
            Self::Rke2 => "rke2",
        }
    }

    pub fn flavor(self) -> Flavor {
        match self {
            Self::K3s => Flavor::K3s,
            Self::Rke2 => Flavor::Rke2,
        }
    }

    pub fn settings(self, all: &crate::drivers::Settings) -> &Settings {
        match self {
            Self::K3s => &all.k3s,
            Self::Rke2 => &all.rke2,
        }
    }

    pub fn download(self, settings: &Settings) -> &str {
        settings.download.as_deref().unwrap_or(match self {
            Self::K3s => "https://github.com/k3s-io/k3s/releases/download",
            Self::Rke2 => "https://github.com/rancher/rke2/releases/download",
        })
    }

    /// The file that holds the program, for an architecture as Kubernetes names it.
    pub fn release_file(self, arch: &str) -> String {
        match (self, arch) {
            (Self::Rke2, _) => format!("rke2.linux-{arch}.tar.gz"),
            (Self::K3s, "amd64") => "k3s".into(),
            (Self::K3s, "arm") => "k3s-armhf".into(),
            (Self::K3s, _) => format!("k3s-{arch}"),
        }
    }

    /// The latest patch of a minor by the channel, and the channel's address.
    pub async fn latest(self, settings: &Settings, target: &Target) -> Option<(Version, String)> {
        let Target::Minor { major, minor } = *target else { return None };
        let url = settings
            .channel
            .clone()
            .unwrap_or_else(|| format!("https://update.{}.io/v1-release/channels", self.name()));
        let latest = self.latest_in(&channel::get(&url).await?, major, minor)?;
        Some((latest, Text::redacted(url).to_string()))
    }

    fn latest_in(self, channels: &str, major: u32, minor: u32) -> Option<Version> {
        let channels: serde_json::Value = serde_json::from_str(channels).ok()?;
        let channel = channels["data"].as_array()?.iter().find(|it| it["id"] == format!("v{major}.{minor}"))?;
        let latest: Version = channel["latest"].as_str()?.parse().ok()?;
        (latest.minor == minor && latest.flavor() == Some(self.flavor()) && !latest.is_prerelease()).then_some(latest)
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::K3s => "k3s",
            Self::Rke2 => "RKE2",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_believed_only_for_a_release_of_its_own_minor() {
        let channels = r#"{"data": [{"id": "stable", "latest": "v1.30.9+k3s1"}, {"id": "v1.31", "latest": "v1.31.4+k3s2"},
            {"id": "v1.32"}, {"id": "v1.33", "latest": "v1.34.0+k3s1"}, {"id": "v1.34", "latest": "v1.34.0-rc1+k3s1"},
            {"id": "v1.35", "latest": "v1.35.0+k3s1;reboot"}]}"#;
        assert_eq!(Product::K3s.latest_in(channels, 1, 31).unwrap().to_string(), "v1.31.4+k3s2");
        assert_eq!(Product::Rke2.latest_in(channels, 1, 31), None);
        assert!([30, 32, 33, 34, 35].iter().all(|minor| Product::K3s.latest_in(channels, 1, *minor).is_none()));
        assert_eq!(Product::K3s.latest_in("<html>", 1, 31), None);
    }
}
