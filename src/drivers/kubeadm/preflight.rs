//! Runs kubeadm's preflight on every node of a hop, and judges the facts that come back.

use std::collections::BTreeMap;

use base64::Engine;

use super::steps::{KubeadmAction, KubeadmPayload};
use super::{KubeadmDriver, add_ons, edits, kubelet_config, packages};
use crate::checks::{Fix, Id, Severity};
use crate::drivers::script::Script;
use crate::drivers::ssh::{NodeFacts, NodeFindings};
use crate::drivers::{Driver, Preflight, StepNode};
use crate::model::{Snapshot, Text, Version};
use crate::plan::Hop;

fn keep_the_edit() -> Fix {
    Fix::advice(
        "Write it as a patch, and set patches under [drivers.kubeadm]. Proxy variables come from root's environment on \
         the node. Or add it to extraArgs, extraVolumes, extraEnvs or etcd's dataDir here:",
    ) + Fix::action("kubectl -n kube-system edit configmap kubeadm-config")
}

fn keep_the_setting() -> Fix {
    Fix::advice(
        "Keep it for some nodes with a patch named kubeletconfiguration.yaml, and set patches under [drivers.kubeadm]. \
         Or for every node, here:",
    ) + Fix::action("kubectl -n kube-system edit configmap kubelet-config")
        + Fix::advice("Or give it up, if the ConfigMap is right:")
        + Fix::action_on_node("kubeadm upgrade node phase kubelet-config")
}

/// The static pods read their certificates only when they start. The kubelet starts again what is ended here, and
/// would not do so for an etcd that runs as a service.
fn renew_certificates() -> Fix {
    Fix::advice("Renew them and restart the control plane, on one node at a time.")
        + Fix::action_on_node("kubeadm certs renew all")
        + Fix::action_on_node("[ ! -f /etc/kubernetes/manifests/etcd.yaml ] || pkill --ns 1 --nslist net -x etcd")
        + Fix::action_on_node("pkill --ns 1 --nslist net -x 'kube-apiserver|kube-controller|kube-scheduler'")
}

/// Whether a hop is the one to be armed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HopPosition {
    Next,
    Later,
}

impl KubeadmDriver {
    /// Each node's script, which is told what kubeadm will be told there.
    fn scripts(&self, snapshot: &Snapshot, hop: &Hop, to: &Version, position: HopPosition) -> Vec<(StepNode, Script)> {
        let mut by_node: BTreeMap<Text, (StepNode, Vec<KubeadmAction>)> = BTreeMap::new();
        for step in self.steps(snapshot, hop) {
            if let (Ok(node), Ok(payload)) = (step.host(), KubeadmPayload::of(&step)) {
                by_node.entry(node.name.clone()).or_insert((node, Vec::new())).1.push(payload.action);
            }
        }
        let script = |(node, actions): (StepNode, Vec<KubeadmAction>)| {
            let applies = actions.contains(&KubeadmAction::Apply);
            let options = [
                actions.contains(&KubeadmAction::Snapshot).then_some("snapshot"),
                applies.then_some("upgrade=apply"),
                actions.contains(&KubeadmAction::Follow).then_some("upgrade=node"),
                self.artifacts.is_some().then_some("offline"),
            ];
            let script = self.script(if position == HopPosition::Next { "preflight" } else { "look-ahead" }, &node, to);
            let kubeadms = self.extra_args(if applies { KubeadmAction::Apply } else { KubeadmAction::Kubelet });
            (node, script.args(options.into_iter().flatten()).arg("--").args(kubeadms))
        };
        by_node.into_values().map(script).collect()
    }

    pub(super) async fn inspect(&self, snapshot: &Snapshot, hop: &Hop, position: HopPosition) -> Preflight {
        let Some(to) = &hop.to else { return Preflight::default() };
        let (mut findings, facts) = self.ssh.preflight(snapshot, self.scripts(snapshot, hop, to, position)).await;
        for (node, facts) in &facts {
            findings.add_refused_settings(node, facts, to, NodeFindings::remove_it);
            check_certificates(&mut findings, node, &text(facts, "certificates", "all").unwrap_or_default());
            check_static_pods(&mut findings, node, facts);
            check_kubelet_config(&mut findings, node, facts, to);
            check_add_ons(&mut findings, node, facts, snapshot, to);
            if facts.get("package-manager") == Some("rpm") {
                let title = "The kubeadm driver has not been run on a real cluster that uses dnf or yum";
                findings.add(
                    node,
                    Severity::Info,
                    Id::DriverUntried,
                    title,
                    "its packages are RPMs",
                    Fix::advice("Watch the first node."),
                );
            }
        }
        self.check_artifacts(&mut findings, snapshot, &facts, to).await;
        findings.into()
    }

    async fn check_artifacts(
        &self,
        findings: &mut NodeFindings,
        snapshot: &Snapshot,
        facts: &BTreeMap<Text, NodeFacts>,
        to: &Version,
    ) {
        let Some(directory) = &self.artifacts else { return };
        let mut by_architecture = BTreeMap::new();
        for (node, facts) in facts.iter().filter_map(|(name, facts)| Some((snapshot.node(name)?, facts))) {
            let architecture = &node.status.node_info.architecture;
            if !by_architecture.contains_key(architecture) {
                by_architecture.insert(architecture, packages::verified(directory, to, architecture).await);
            }
            let format = if facts.get("package-manager") == Some("rpm") { ".rpm" } else { ".deb" };
            let needs = facts.all("needs").filter_map(|fields| Some((fields.first()?, fields.get(1)?.parse().ok()?)));
            let problem = match by_architecture.get(architecture) {
                Some(Ok(files)) => packages::lack(files, format, needs.map(|(name, least)| (name.as_str(), least))),
                Some(Err(error)) => Some(format!("{error:#}")),
                None => None,
            };
            let Some(problem) = problem else { continue };
            let (title, fix) = (
                format!("The artifacts cannot take nodes to {to}"),
                "Fetch the files again from the release's repository.",
            );
            findings.add(node.name(), Severity::Blocker, Id::TargetUnavailable, &title, &problem, Fix::advice(fix));
        }
    }
}

fn text(facts: &NodeFacts, key: &str, name: &str) -> Option<String> {
    let encoded = facts.all(key).find(|fields| fields.first().is_some_and(|found| found == name))?.get(1)?;
    Some(String::from_utf8_lossy(&base64::engine::general_purpose::STANDARD.decode(encoded).ok()?).into())
}

fn check_static_pods(findings: &mut NodeFindings, node: &Text, facts: &NodeFacts) {
    let diff = text(facts, "diff", "all").unwrap_or_default();
    for component in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let Some(manifest) = text(facts, "manifest", component) else { continue };
        let patches = text(facts, "patches", component).unwrap_or_default();
        let lost = match (component, text(facts, "configuration", "cluster")) {
            ("etcd", Some(configuration)) => edits::etcd::lost(&manifest, &configuration, &patches),
            ("etcd", None) => Err("kubectl is not on the node, to read kubeadm's configuration".into()),
            (_, configuration) => edits::generated(&diff, component).map_or(Ok(Vec::new()), |new| {
                let mut lines = edits::lost(&manifest, &new, &patches)?;
                // Another minor of kubeadm has other flags of its own.
                if facts.get("kubeadm-wrote-these").is_some() {
                    lines.extend(edits::deleted_flags(&manifest, &new, &configuration.unwrap_or_default(), &patches)?);
                }
                Ok(lines)
            }),
        };
        let (title, lines, fix) = match lost {
            Ok(lines) => (format!("The upgrade would drop a hand edit to {component}"), lines, keep_the_edit()),
            Err(why) => {
                let fix =
                    Fix::advice("Fix that. Or compare the manifest with kubeadm-config yourself, and waive this.");
                (format!("{component} could not be checked for hand edits"), vec![why], fix)
            }
        };
        for line in lines {
            findings.add(node, Severity::Blocker, Id::StaticPodEdited, &title, &line, fix.clone());
        }
    }
}

fn check_add_ons(findings: &mut NodeFindings, node: &Text, facts: &NodeFacts, snapshot: &Snapshot, to: &Version) {
    let coredns = snapshot.deployments.find("kube-system", "coredns");
    let image = coredns.and_then(|it| it.spec.template.spec.containers.first()).map(|it| it.image.as_str());
    let next_image = text(facts, "configuration", "cluster").and_then(|it| add_ons::coredns_image(&it, to));
    let kept = (image.is_some() && image == next_image.as_deref()).then_some(add_ons::COREDNS_IMAGE);
    for name in ["coredns", "kube-proxy"] {
        let title = format!("The upgrade would drop a hand edit to {name}");
        let fix = format!(
            "Waive this, and make the edit again afterwards. Or upgrade {name} yourself: add --skip-phases=addon/{name} to \
             apply-args and node-args under [drivers.kubeadm], which kubeadm takes from 1.32. For CoreDNS it also takes a \
             patch named corednsdeployment.yaml, from 1.31."
        );
        for line in add_ons::edits(&text(facts, "writers", name).unwrap_or_default(), kept) {
            findings.add(node, Severity::Blocker, Id::AddOnEdited, &title, &line, Fix::advice(&fix));
        }
    }
}

fn check_kubelet_config(findings: &mut NodeFindings, node: &Text, facts: &NodeFacts, to: &Version) {
    let (Some(now), Some(next)) = (text(facts, "kubelet-config", "now"), text(facts, "kubelet-config", "next")) else {
        return;
    };
    let mut add = |severity, title, line: &str, fix| findings.add(node, severity, Id::KubeletEdited, title, line, fix);
    let Some(changes) = kubelet_config::changes(&now, &next, to.minor) else {
        let why = "/var/lib/kubelet/config.yaml is not valid YAML";
        return add(
            Severity::Blocker,
            "The kubelet could not be checked for hand edits",
            why,
            Fix::advice("Fix that file."),
        );
    };
    for line in &changes.lost {
        add(Severity::Blocker, "The upgrade would drop a setting of the kubelet", line, keep_the_setting());
    }
    for line in &changes.added {
        let fix =
            "They come from the ConfigMap kubelet-config, or a patch. Take them out there if they are not wanted.";
        add(
            Severity::Warning,
            "The upgrade gives the kubelet settings that it does not have yet",
            line,
            Fix::advice(fix),
        );
    }
}

/// Reads the table of `kubeadm certs check-expiration`, where the seventh word of a row is the time left.
fn check_certificates(findings: &mut NodeFindings, node: &Text, table: &str) {
    for row in table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()) {
        let [name, _, _, _, _, "UTC", left, ..] = row.as_slice() else { continue };
        let days = left.strip_suffix('d').and_then(|days| days.parse::<u32>().ok());
        if *left == "<invalid>" {
            let evidence = format!("{name} has expired");
            findings.add(
                node,
                Severity::Blocker,
                Id::NodeCertificateExpired,
                "Certificates have expired",
                &evidence,
                renew_certificates(),
            );
        } else if !left.contains('y') && days.is_none_or(|days| days < 7) {
            let (title, evidence) = ("Certificates expire within a week", format!("{name} has {left} left"));
            findings.add(node, Severity::Warning, Id::NodeCertificateExpiring, title, &evidence, renew_certificates());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_certificates_at_their_end_are_reported() {
        let mut findings = NodeFindings::default();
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
            let mut findings = NodeFindings::default();
            let row = format!("{name}   Jan 02, 2027 15:04 UTC   {}   ca   no", time_left(seconds));
            check_certificates(&mut findings, &"cp1".into(), &row);
            let expected = (seconds < 7 * 86_400).then_some(if seconds < 0 { Severity::Blocker } else { Severity::Warning });
            prop_assert_eq!(Preflight::from(findings).findings.first().map(|found| found.severity), expected);
        }
    }
}
