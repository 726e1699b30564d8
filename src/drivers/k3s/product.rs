//! What differs between k3s and RKE2, and where their releases are published.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::data;
use crate::drivers::channel;
use crate::model::time::typed;
use crate::model::{Target, Text, Version, VersionSuffix};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    K3s,
    Rke2,
}

/// `[drivers.k3s]` and `[drivers.rke2]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct K3sSettings {
    /// The list of channels. Empty, it is not asked.
    pub channel: Option<String>,
    /// What the nodes download from: `DOWNLOAD/VERSION/FILE`.
    pub download: Option<String>,
    #[serde(with = "typed")]
    pub restart_timeout: Duration,
}

impl Default for K3sSettings {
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

    pub fn flavor(self) -> VersionSuffix {
        match self {
            Self::K3s => VersionSuffix::K3s,
            Self::Rke2 => VersionSuffix::Rke2,
        }
    }

    pub fn download(self, settings: &K3sSettings) -> &str {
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

    /// The latest patch of a minor by the channel, and the channel's address. A channel also names releases that only
    /// paying customers can download, from a source of their own.
    pub async fn latest(
        self,
        settings: &K3sSettings,
        target: &Target,
        has_own_source: bool,
    ) -> Option<(Version, String)> {
        let Target::Minor { major, minor } = *target else { return None };
        let url = settings
            .channel
            .clone()
            .unwrap_or_else(|| format!("https://update.{}.io/v1-release/channels", self.name()));
        let latest = self.latest_in(&channel::get(&url).await?, major, minor)?;
        (has_own_source || data::open_instead_of(&latest).is_none()).then(|| (latest, Text::redacted(url).to_string()))
    }

    fn latest_in(self, channels: &str, major: u32, minor: u32) -> Option<Version> {
        let channels: serde_json::Value = serde_json::from_str(channels).ok()?;
        let named = channels["data"].as_array()?.iter().find(|it| it["id"] == format!("v{major}.{minor}"))?;
        let latest = channel::release_of(named["latest"].as_str()?, major, minor)?;
        (latest.flavor() == Some(self.flavor())).then_some(latest)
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
    use crate::drivers::script::Script;
    use crate::drivers::testing::output_of;
    use proptest::prelude::*;
    use serde_json::json;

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

    proptest! {
        #[test]
        fn each_minor_gets_its_own_channels_release(
            patches in prop::collection::hash_map(prop::sample::select(&[3u32, 30, 31, 33]), prop::option::of(0..20u32), 0..4),
            minor in prop::sample::select(&[3u32, 30, 31, 33]),
        ) {
            let release = |minor, patch| Version::new(1, minor, patch).with_revision(VersionSuffix::Rke2, 2);
            let channel = |(minor, patch): (&u32, &Option<u32>)| {
                json!({"id": format!("v1.{minor}"), "latest": patch.map(|patch| release(*minor, patch))})
            };
            let stable = json!({"id": "stable", "latest": release(minor, 99)});
            let list = json!({"data": Vec::from_iter(std::iter::once(stable).chain(patches.iter().map(channel)))});
            let expected = patches.get(&minor).copied().flatten().map(|patch| release(minor, patch));
            prop_assert_eq!(Product::Rke2.latest_in(&list.to_string(), 1, minor), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        /// A node that downloads for itself must pick the file and the sum that `--artifacts` would.
        #[test]
        fn the_nodes_script_reads_the_published_sums_as_we_do(
            product in prop::sample::select(&[Product::K3s, Product::Rke2]),
            (arch, before, end) in ("amd64|arm64|arm|s390x", " [ *](dist/)?", "\r?\n"),
            sums in prop::collection::hash_map(
                r"k3s(-arm64|-armhf|-s390x|-images\.txt)?|rke2\.linux-(amd64|arm64|s390x)\.tar\.gz", "[0-9a-f]{64}", 4..9),
        ) {
            const ASK: &[&str] = &[
                include_str!("../../../assets/scripts/k3s/release.sh"),
                r#"PRODUCT=$1 list=$3; fetch() { say "$list"; }; published_sum base v1 "$2" || say none"#,
            ];
            let list = sums.iter().fold(String::new(), |list, (name, sum)| format!("{list}{sum}{before}{name}{end}"));
            let said = output_of(&Script::new("test", ASK).args([product.name(), &arch, &list]));
            prop_assert_eq!(said.lines().last(), Some(sums.get(&product.release_file(&arch)).map_or("none", String::as_str)));
        }
    }
}
