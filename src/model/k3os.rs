//! k3OS releases. The project has ended, so the list is complete; it is the tags of github.com/rancher/k3os.

use super::{Version, VersionSuffix};

/// The last k3OS release of each k3s version: that version's minor, patch and revision, and the tag.
const RELEASES: &[(u32, u32, u32, &str)] = &[
    (17, 7, 1, "v0.10.3"),
    (18, 6, 1, "v0.11.0"),
    (18, 9, 1, "v0.11.1"),
    (19, 8, 1, "v0.19.8-k3s1r0"),
    (19, 10, 1, "v0.19.10-k3s1r0"),
    (19, 11, 1, "v0.19.11-k3s1r0"),
    (19, 15, 1, "v0.19.15-k3s1r1"),
    (19, 15, 2, "v0.19.15-k3s2r0"),
    (20, 4, 1, "v0.20.4-k3s1r0"),
    (20, 6, 1, "v0.20.6-k3s1r0"),
    (20, 7, 1, "v0.20.7-k3s1r0"),
    (20, 11, 1, "v0.20.11-k3s1r1"),
    (20, 11, 2, "v0.20.11-k3s2r1"),
    (21, 0, 1, "v0.21.0-k3s1r0"),
    (21, 1, 1, "v0.21.1-k3s1r0"),
    (21, 5, 1, "v0.21.5-k3s1r1"),
    (21, 5, 2, "v0.21.5-k3s2r1"),
    (22, 2, 2, "v0.22.2-k3s2r0"),
];

fn releases() -> impl Iterator<Item = (Version, &'static str)> {
    let version = |minor, patch, revision| Version::new(1, minor, patch).with_revision(VersionSuffix::K3s, revision);
    RELEASES.iter().map(move |&(minor, patch, revision, tag)| (version(minor, patch, revision), tag))
}

/// The newest k3s of a minor that k3OS shipped.
pub fn latest(minor: u32) -> Option<Version> {
    releases().map(|(version, _)| version).filter(|version| version.minor == minor).max()
}

/// The k3OS release that ships this k3s.
pub fn tag(k3s: &Version) -> Option<&'static str> {
    releases().find(|(version, _)| version == k3s).map(|(_, tag)| tag)
}
