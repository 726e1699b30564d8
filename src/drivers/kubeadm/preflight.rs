//! Runs kubeadm's preflight on every node of a hop, and judges the facts that come back.

use std::collections::BTreeMap;

use base64::Engine;

use super::steps::Action;
use super::{Kubeadm, edits, packages};
use crate::checks::Severity;
use crate::drivers::ssh::{Facts, Findings};
use crate::drivers::{Driver, Preflight};
use crate::model::{Snapshot, Text, Version};
use crate::plan::Hop;

const KEEP_THE_EDIT: &str = "Add it to extraArgs, extraVolumes, extraEnvs or etcd's dataDir with `kubectl -n kube-system \
                             edit configmap kubeadm-config`, or write it as a patch and set patches under \
                             [drivers.kubeadm]. Proxy variables come from root's environment on the node.";
const CHECK_BY_HAND: &str = "Put that right. Or compare the manifest with kubeadm-config yourself, and waive this.";

impl Kubeadm {
    pub(super) async fn look(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        let Some(to) = &hop.to else { return Preflight::default() };
        let steps = self.steps(snapshot, hop);
        let mut scripts = BTreeMap::new();
        // The snapshot is the first step, so its host gets the script that checks for it too.
        for (step, node) in steps.iter().filter_map(|step| Some((step, step.host().ok()?))) {
            let saves = Action::of(step).is_ok_and(|action| action == Action::Snapshot);
            let options = [saves.then_some("snapshot"), self.artifacts.is_some().then_some("offline")];
            let script = self.script("preflight", &node, to).args(options.into_iter().flatten());
            scripts.entry(node.name.clone()).or_insert((node, script));
        }
        let (mut findings, facts) = self.nodes.preflight(snapshot, scripts.into_values().collect()).await;
        for (node, facts) in &facts {
            findings.add_refused_settings(node, facts, to, Findings::remove_it);
            check_certificates(&mut findings, node, &text(facts, "certificates", "all").unwrap_or_default());
            check_static_pods(&mut findings, node, facts);
            if facts.get("package-manager") == Some("rpm") {
                let title = "The kubeadm driver has not been run on a real cluster that uses dnf or yum";
                findings.add(
                    node,
                    Severity::Info,
                    "driver-untried",
                    title,
                    "its packages are RPMs",
                    "Watch the first node.",
                );
            }
        }
        self.check_artifacts(&mut findings, snapshot, &facts, to).await;
        findings.into()
    }

    async fn check_artifacts(
        &self,
        findings: &mut Findings,
        snapshot: &Snapshot,
        facts: &BTreeMap<Text, Facts>,
        to: &Version,
    ) {
        let Some(folder) = &self.artifacts else { return };
        let mut by_architecture = BTreeMap::new();
        for (node, facts) in facts.iter().filter_map(|(name, facts)| Some((snapshot.node(name)?, facts))) {
            let architecture = &node.status.node_info.architecture;
            if !by_architecture.contains_key(architecture) {
                by_architecture.insert(architecture, packages::verified(folder, to, architecture).await);
            }
            let format = if facts.get("package-manager") == Some("rpm") { ".rpm" } else { ".deb" };
            let problem = match by_architecture.get(architecture) {
                Some(Err(error)) => format!("{error:#}"),
                Some(Ok(files)) if files.iter().filter(|file| file.name.ends_with(format)).count() < 3 => {
                    format!("it needs kubeadm, kubelet and kubectl as {format} files")
                }
                _ => continue,
            };
            let (title, fix) = (
                format!("The artifacts cannot take nodes to {to}"),
                "Fetch the files again from the release's repository.",
            );
            findings.add(node.name(), Severity::Blocker, "target-unavailable", &title, &problem, fix);
        }
    }
}

fn text(facts: &Facts, key: &str, name: &str) -> Option<String> {
    let encoded = facts.all(key).find(|fields| fields.first().is_some_and(|found| found == name))?.get(1)?;
    Some(String::from_utf8_lossy(&base64::engine::general_purpose::STANDARD.decode(encoded).ok()?).into())
}

fn check_static_pods(findings: &mut Findings, node: &Text, facts: &Facts) {
    let diff = text(facts, "diff", "all").unwrap_or_default();
    for component in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let Some(manifest) = text(facts, "manifest", component) else { continue };
        let patches = text(facts, "patches", component).unwrap_or_default();
        let lost = match (component, text(facts, "configuration", "cluster")) {
            ("etcd", Some(configuration)) => edits::of_etcd(&manifest, &configuration, &patches),
            ("etcd", None) => Err("kubectl is not on the node, to read kubeadm's configuration".into()),
            _ => {
                edits::generated(&diff, component).map_or(Ok(Vec::new()), |new| edits::lost(&manifest, &new, &patches))
            }
        };
        let (title, lines, fix) = match lost {
            Ok(lines) => (format!("The upgrade would drop a hand edit to {component}"), lines, KEEP_THE_EDIT),
            Err(why) => (format!("{component} could not be checked for hand edits"), vec![why], CHECK_BY_HAND),
        };
        for line in lines {
            findings.add(node, Severity::Blocker, "static-pod-edited", &title, &line, fix);
        }
    }
}

/// Reads the table of `kubeadm certs check-expiration`, where the seventh word of a row is the time left.
fn check_certificates(findings: &mut Findings, node: &Text, table: &str) {
    let fix = "Run `kubeadm certs renew all` on the node, and restart its static pods.";
    for row in table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()) {
        let [name, _, _, _, _, "UTC", left, ..] = row.as_slice() else { continue };
        let days = left.strip_suffix('d').and_then(|days| days.parse::<u32>().ok());
        if *left == "<invalid>" {
            let evidence = format!("{name} has expired");
            findings.add(
                node,
                Severity::Blocker,
                "node-certificate-expired",
                "Certificates have expired",
                &evidence,
                fix,
            );
        } else if !left.contains('y') && days.is_none_or(|days| days < 7) {
            let (title, evidence) = ("Certificates expire within a week", format!("{name} has {left} left"));
            findings.add(node, Severity::Warning, "node-certificate-expiring", title, &evidence, fix);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_certificates_at_their_end_are_reported() {
        let mut findings = Findings::default();
        let table = "CERTIFICATE EXPIRES RESIDUAL TIME\n!MISSING! super-admin.conf\n\
                     admin.conf  Dec 25, 2027 09:15 UTC  364d  ca  no\nca  Dec 22, 2036 09:15 UTC  9y  no\n\
                     apiserver  Jan 01, 2026 09:15 UTC  <invalid>  ca  no\netcd-peer  Dec 26, 2026 08:15 UTC  23h  ca  no";
        check_certificates(&mut findings, &"cp1".into(), table);
        let found: Vec<_> =
            Preflight::from(findings).findings.into_iter().map(|f| (f.severity, f.evidence.concat())).collect();
        let expired = (Severity::Blocker, "cp1: apiserver has expired".into());
        assert_eq!(found, [expired, (Severity::Warning, "cp1: etcd-peer has 23h left".into())]);
    }

    /// As apimachinery's `ShortHumanDuration` writes it.
    fn time_left(seconds: i64) -> String {
        let units = [(365 * 86_400, 'y'), (86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
        let largest = units.into_iter().find(|(length, _)| seconds >= *length);
        largest.map_or("<invalid>".into(), |(length, unit)| format!("{}{unit}", seconds / length))
    }

    proptest! {
        #[test]
        fn a_row_is_judged_by_the_time_that_it_stands_for(
            seconds in prop_oneof![-999..-1i64, 1..9000i64, 1..9 * 86_400i64, 1..4000 * 86_400i64],
            name in "[a-z][a-z.-]{0,24}",
        ) {
            let mut findings = Findings::default();
            let row = format!("{name}   Jan 02, 2027 15:04 UTC   {}   ca   no", time_left(seconds));
            check_certificates(&mut findings, &"cp1".into(), &row);
            let expected = (seconds < 7 * 86_400).then_some(if seconds < 0 { Severity::Blocker } else { Severity::Warning });
            prop_assert_eq!(Preflight::from(findings).findings.first().map(|found| found.severity), expected);
        }
    }
}
