//! RKE2's `profile`, whose names come and go with patches. It exits on one that it does not know.

use crate::checks::Severity;
use crate::drivers::ssh::Findings;
use crate::model::{Text, Version};

/// `None` for a name that is not on record. From `pkg/cli/cmds/profile_linux.go` in each of RKE2's tags.
fn takes(release: &Version, profile: &str) -> Option<bool> {
    let at = (release.minor, release.patch);
    let has_dropped_numbers = matches!(at, (30, 14..) | (31, 10..) | (32, 6..) | (33, 2..) | (34.., _));
    Some(match profile {
        "cis-1.5" | "cis-1.6" => release.minor < 25,
        "cis-1.23" => release.minor >= 25 && !has_dropped_numbers,
        "cis" => matches!(at, (25, 15..) | (26, 10..) | (27, 7..) | (28, 2..) | (29.., _)),
        "etcd" => has_dropped_numbers,
        _ => return None,
    })
}

/// `then` is what must follow the change for upkeel to see it.
pub fn check_profile(findings: &mut Findings, node: &Text, profile: &str, to: &Version, then: &str) {
    if takes(to, profile) != Some(false) {
        return;
    }
    let instead = ["cis", "cis-1.23"].into_iter().find(|name| takes(to, name) == Some(true)).unwrap_or("cis-1.6");
    let title = format!("RKE2 {to} would not start with the profile {profile}");
    let fix = format!(
        "Set `profile: {instead}` on these nodes.{then}\nA release that does not know the new name would not start with \
         it. From such a one, first upgrade as far as the hop before {to}, then make the change and restart nothing."
    );
    findings.add(node, Severity::Blocker, "setting-refused", &title, "its settings name that profile", &fix);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_enough_to_lose_a_profile() {
        for (release, expected) in [
            ("v1.24.17", "cis-1.6"),
            ("v1.25.14", "cis-1.23"),
            ("v1.25.15", "cis-1.23 cis"),
            ("v1.31.9", "cis-1.23 cis"),
            ("v1.31.10", "cis etcd"),
            ("v1.32.5", "cis-1.23 cis"),
            ("v1.34.1", "cis etcd"),
        ] {
            let is_taken = |name: &&str| takes(&release.parse().unwrap(), name) != Some(false);
            let taken: Vec<&str> = ["cis-1.6", "cis-1.23", "cis", "etcd"].into_iter().filter(is_taken).collect();
            assert_eq!(taken.join(" "), expected, "{release}");
        }
    }
}
