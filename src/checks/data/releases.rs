//! Releases, their ends of life, and the hops that need care.

use std::sync::LazyLock;

use jiff::civil::Date;
use serde::Deserialize;

use crate::model::{Flavor, Version};

#[derive(Deserialize)]
struct Releases {
    as_of: Date,
    minors: Vec<Minor>,
    known_bad: Vec<KnownBad>,
    stepping_stone: Vec<SteppingStone>,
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

/// The newest known release of 1.`minor`. Where no k3s or RKE2 build is on record, the upstream patch's first stands in.
pub fn latest(minor: u32, flavor: Option<Flavor>) -> Option<Version> {
    let row = row(minor)?;
    let Some(flavor) = flavor else { return Some(row.latest.clone()) };
    let recorded = match flavor {
        Flavor::K3s => &row.k3s,
        Flavor::Rke2 => &row.rke2,
    };
    Some(recorded.clone().unwrap_or_else(|| row.latest.with_revision(flavor, 1)))
}

pub fn end_of_life(minor: u32) -> Option<Date> {
    row(minor).map(|row| row.end_of_life)
}

pub fn known_bad(release: &Version) -> Option<&'static KnownBad> {
    RELEASES.known_bad.iter().find(|bad| bad.release == *release && bad.release.flavor() == release.flavor())
}

/// What must come between `from` and `to`, if the servers run etcd themselves. `via` may be of the minor after `from`'s.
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
            for flavor in [None, Some(Flavor::K3s), Some(Flavor::Rke2)] {
                let release = latest(minor, flavor).unwrap();
                assert_eq!((release.minor, release.flavor()), (minor, flavor));
                assert!(known_bad(&release).is_none(), "{release}");
            }
        }
        assert_eq!(latest(newest_minor() + 1, None), None);
    }

    #[test]
    fn a_bad_release_is_one_distribution_s() {
        assert!(known_bad(&v("v1.22.4+k3s1")).is_some());
        for good in ["v1.22.4", "v1.22.4+k3s2", "v1.22.4+rke2r1"] {
            assert!(known_bad(&v(good)).is_none(), "{good}");
        }
    }

    #[test]
    fn etcd_3_6_is_reached_only_from_3_5_26() {
        for (from, to, via) in [
            ("v1.33.4+k3s1", "v1.34.3+k3s1", Some("v1.33.7+k3s3")),
            ("v1.33.7+k3s1", "v1.34.3+k3s1", Some("v1.33.7+k3s3")),
            ("v1.33.7+k3s3", "v1.34.3+k3s1", None),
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
