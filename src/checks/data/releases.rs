//! Releases, their ends of life, and the hops that need care.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::civil::Date;
use serde::Deserialize;

use crate::model::{Distribution, Version, VersionSuffix};

#[derive(Deserialize)]
struct Releases {
    as_of: Date,
    minors: Vec<Minor>,
    known_bad: Vec<KnownBad>,
    stepping_stone: Vec<SteppingStone>,
    k3s_months: BTreeMap<String, Vec<Version>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Minor {
    latest: Version,
    end_of_life: Date,
    k3s: Option<Version>,
    rke2: Option<Version>,
}

/// A release that has broken upgrades.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownBad {
    pub release: Version,
    #[serde(default)]
    kubeadm_only: bool,
    /// A good release of the same minor.
    pub instead: Version,
    pub problem: String,
    pub source: String,
}

/// A release that a cluster with embedded etcd must run before it goes further.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SteppingStone {
    before: Version,
    /// Each from its first version up to, and without, its second.
    safe: Vec<(Version, Version)>,
    pub via: Version,
    pub reason: String,
    pub source: String,
}

static RELEASES: LazyLock<Releases> =
    LazyLock::new(|| super::embedded(include_str!("../../../assets/data/releases.toml")));

fn row(minor: u32) -> Option<&'static Minor> {
    RELEASES.minors.iter().find(|row| row.latest.minor == minor)
}

/// The day on which the data was true.
pub fn as_of() -> Date {
    RELEASES.as_of
}

pub fn newest_minor() -> u32 {
    RELEASES.minors.iter().map(|row| row.latest.minor).max().unwrap_or_default()
}

/// The newest known release of 1.`minor`. Where no k3s or RKE2 build is on record, the upstream patch's first stands
/// in.
pub fn latest(minor: u32, flavor: Option<VersionSuffix>) -> Option<Version> {
    let row = row(minor)?;
    let Some(flavor) = flavor else { return Some(row.latest.clone()) };
    let recorded = match flavor {
        VersionSuffix::K3s => &row.k3s,
        VersionSuffix::Rke2 => &row.rke2,
    };
    Some(recorded.clone().unwrap_or_else(|| row.latest.with_revision(flavor, 1)))
}

pub fn end_of_life(minor: u32) -> Option<Date> {
    row(minor).map(|row| row.end_of_life)
}

pub fn known_bad(release: &Version, distribution: Distribution) -> Option<&'static KnownBad> {
    let mut known = RELEASES.known_bad.iter().filter(|bad| !bad.kubeadm_only || distribution.traits().is_kubeadm());
    known.find(|bad| bad.release == *release && bad.release.flavor() == release.flavor())
}

/// If this RKE2 release went to paying customers only, the last one of its minor that anyone can download.
pub fn open_instead_of(release: &Version) -> Option<&'static Version> {
    let last = row(release.minor).filter(|row| row.end_of_life < as_of())?.rke2.as_ref()?;
    (release.flavor() == last.flavor() && release.numbers() == last.numbers() && release > last).then_some(last)
}

/// The earliest and the latest month in which a k3s release can have been built, by its neighbours on record.
pub fn k3s_months(release: &Version) -> (Option<&'static str>, Option<&'static str>) {
    let all = RELEASES.k3s_months.iter().flat_map(|(month, releases)| releases.iter().map(move |it| (month, it)));
    let of_minor = all.filter(|(_, known)| known.minor == release.minor);
    let earliest = of_minor.clone().filter(|(_, known)| *known <= release).map(|(month, _)| month.as_str()).max();
    (earliest, of_minor.filter(|(_, known)| *known >= release).map(|(month, _)| month.as_str()).min())
}

/// Whether the embedded etcd changes its minor between these releases. The older one does not open the newer's data.
pub fn changes_etcd_minor(from: &Version, to: &Version) -> bool {
    let mut changes = RELEASES.stepping_stone.iter().map(|stone| &stone.before);
    changes.any(|at| at.flavor() == to.flavor() && from.numbers() < at.numbers() && at.numbers() <= to.numbers())
}

/// What must come between `from` and `to`, if the servers run etcd themselves. `via` may be of the minor after
/// `from`'s.
pub fn stepping_stone(from: &Version, to: &Version) -> Option<&'static SteppingStone> {
    RELEASES.stepping_stone.iter().find(|stone| {
        stone.via.flavor() == from.flavor()
            && *from < stone.before
            && to.numbers() >= stone.before.numbers()
            && !stone.safe.iter().any(|(first, end)| first <= from && from < end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn every_minor_has_a_release_that_is_not_known_bad() {
        for minor in 16..=newest_minor() {
            for flavor in [None, Some(VersionSuffix::K3s), Some(VersionSuffix::Rke2)] {
                let release = latest(minor, flavor).unwrap();
                assert_eq!((release.minor, release.flavor()), (minor, flavor));
                assert!(known_bad(&release, Distribution::Kubeadm).is_none(), "{release}");
            }
        }
        assert_eq!(latest(newest_minor() + 1, None), None);
    }

    #[test]
    fn a_bad_release_is_one_distribution_s() {
        assert!(known_bad(&v("v1.22.4+k3s1"), Distribution::K3s).is_some());
        assert!(known_bad(&v("v1.35.0"), Distribution::Kubeadm).is_some());
        assert!(known_bad(&v("v1.35.0"), Distribution::Kops).is_none());
        for good in ["v1.22.4", "v1.22.4+k3s2", "v1.22.4+rke2r1"] {
            assert!(known_bad(&v(good), Distribution::K3s).is_none(), "{good}");
        }
    }

    #[test]
    fn a_later_build_is_closed_only_for_rke2_and_once_its_minor_has_ended() {
        assert_eq!(open_instead_of(&v("v1.32.13+rke2r2")), Some(&v("v1.32.13+rke2r1")));
        for open in ["v1.32.13+rke2r1", "v1.32.11+rke2r3", "v1.32.13+k3s2", "v1.35.7+rke2r2"] {
            assert_eq!(open_instead_of(&v(open)), None, "{open}");
        }
    }

    #[test]
    fn a_release_that_is_not_on_record_was_built_between_its_neighbours() {
        assert_eq!(k3s_months(&v("v1.34.3+k3s1")), (Some("2025-12"), Some("2025-12")));
        assert_eq!(k3s_months(&v("v1.34.3+k3s2")), (Some("2025-12"), Some("2026-02")));
        assert_eq!(k3s_months(&v("v1.33.99+k3s1")), (Some("2026-06"), None));
        assert_eq!(k3s_months(&v("v1.22.4+k3s1")), (None, None));
    }

    #[test]
    fn etcd_3_6_is_reached_only_from_3_5_26() {
        for (from, to, via) in [
            ("v1.33.4+k3s1", "v1.34.3+k3s1", Some("v1.33.7+k3s3")),
            ("v1.33.7+k3s1", "v1.34.3+k3s1", Some("v1.33.7+k3s3")),
            ("v1.33.7+k3s3", "v1.34.3+k3s1", None),
            ("v1.33.4+k3s1", "v1.33.11+k3s1", Some("v1.33.7+k3s3")),
            ("v1.33.4+k3s1", "v1.33.10+k3s1", None),
            ("v1.32.11+k3s1", "v1.33.13+k3s1", Some("v1.33.7+k3s3")),
            ("v1.32.11+k3s3", "v1.33.13+k3s1", None),
            ("v1.33.4+rke2r1", "v1.33.13+rke2r2", Some("v1.33.10+rke2r3")),
            ("v1.33.4+rke2r1", "v1.33.9+rke2r1", None),
            ("v1.32.13+rke2r1", "v1.33.13+rke2r2", None),
            ("v1.33.12+rke2r1", "v1.34.3+rke2r1", None),
            ("v1.33.4", "v1.34.3", None),
        ] {
            let found = stepping_stone(&v(from), &v(to)).map(|stone| stone.via.to_string());
            assert_eq!(found.as_deref(), via, "{from} to {to}");
        }
    }
}
