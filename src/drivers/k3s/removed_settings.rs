//! The settings of k3s and RKE2 themselves that a later release exits on.

use crate::checks::{Fix, Id, Severity};
use crate::drivers::ssh::NodeFindings;
use crate::model::{Text, Version};

/// RKE2's profiles come and go with patches. `None` for a name that is not on record.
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

/// The first minor of k3s that refuses a setting, and what to do about it.
fn removal(key: &str, value: &str) -> Option<(u32, &'static str)> {
    const TO_NATIVE: &str =
        "Set flannel-backend to wireguard-native on every server, and reboot every node, servers first.";
    Some(match (key, value) {
        ("no-deploy", _) => (25, "Rename it to disable."),
        ("cluster-secret", _) => (25, "Rename it to token."),
        ("no-flannel", _) => (25, "Remove it, and set flannel-backend to none on the servers."),
        ("disable-selinux", _) => (26, "Remove it."),
        ("flannel-backend", "wireguard") => (26, TO_NATIVE),
        ("flannel-backend", "ipsec") => (27, TO_NATIVE),
        _ => return None,
    })
}

/// `then` is what must follow the change for upkeel to see it.
pub fn check_setting(findings: &mut NodeFindings, node: &Text, (key, value): (&str, &str), to: &Version, then: &str) {
    if key == "profile" {
        check_profile(findings, node, value, to, then);
    } else if let Some((minor, advice)) = removal(key, value).filter(|(minor, _)| *minor <= to.minor) {
        let title = format!("From 1.{minor}, k3s does not start with this setting of {key}");
        let evidence = format!("its service or its config sets {key}");
        findings.add(
            node,
            Severity::Blocker,
            Id::SettingRefused,
            &title,
            &evidence,
            Fix::advice(format!("{advice}{then}")),
        );
    }
}

fn check_profile(findings: &mut NodeFindings, node: &Text, profile: &str, to: &Version, then: &str) {
    if takes(to, profile) != Some(false) {
        return;
    }
    let instead = ["cis", "cis-1.23"].into_iter().find(|name| takes(to, name) == Some(true)).unwrap_or("cis-1.6");
    let title = format!("RKE2 {to} would not start with the profile {profile}");
    let fix = format!(
        "Set `profile: {instead}` on these nodes.{then}\nA release that does not know the new name would not start with \
         it. From such a one, first upgrade as far as the hop before {to}, then make the change and restart nothing."
    );
    findings.add(
        node,
        Severity::Blocker,
        Id::SettingRefused,
        &title,
        "its settings name that profile",
        Fix::advice(fix),
    );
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
