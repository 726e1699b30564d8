//! Looks at every k3s or RKE2 node, and at the files meant for it.

use std::collections::{BTreeMap, BTreeSet};

use super::air_gap::{ReleaseFiles, lacking_archives};
use super::steps::arch_of;
use super::{K3sDriver, PREFLIGHT, check_setting, no_snapshot, snapshot_host_of, why_no_snapshot};
use crate::checks::{Fix, Id, Severity};
use crate::drivers::Preflight;
use crate::drivers::ssh::{NodeFacts, NodeFindings};
use crate::drivers::steps::nodes_of;
use crate::model::{Node, Snapshot, Text, Version};
use crate::plan::Hop;

/// Where a hop stands on the route.
#[derive(Clone, Copy, PartialEq)]
pub enum HopPosition {
    Next,
    Between,
    Last,
}

impl K3sDriver {
    pub(super) async fn inspect(&self, snapshot: &Snapshot, hop: &Hop, position: HopPosition) -> Preflight {
        let Some(to) = &hop.to else { return Preflight::default() };
        let is_windows = |node: &&Node| node.metadata.labels.is("kubernetes.io/os", "windows");
        let (windows, nodes): (Vec<&Node>, Vec<&Node>) = nodes_of(snapshot, hop).partition(is_windows);
        let script = |node: &&Node| {
            let args = [&to.to_string(), arch_of(node), self.source(), &node.status.node_info.kubelet_version];
            ((*node).into(), self.script(PREFLIGHT).args(args))
        };
        let (mut findings, facts) = self.ssh.preflight(snapshot, nodes.iter().map(script).collect()).await;
        for node in windows {
            let (title, fix) = ("upkeel cannot upgrade Windows nodes", "Leave them out with --skip.");
            findings.add(
                node.name(),
                Severity::Blocker,
                Id::InstallationUnknown,
                title,
                "it runs Windows",
                Fix::advice(fix),
            );
        }
        for (node, facts) in &facts {
            // What one minor refuses, every later one does.
            if position != HopPosition::Between {
                findings.add_refused_settings(node, facts, to, NodeFindings::remove_it);
            }
            for fields in facts.all("setting") {
                if let [key, value] = fields {
                    check_setting(&mut findings, node, (key, value), to, "");
                }
            }
        }
        self.check_files(&mut findings, snapshot, &nodes, &facts, to, position).await;
        let on_the_host = || {
            let host = snapshot_host_of(snapshot, hop)?;
            datastore_fault(host, facts.get(host.name())?)
        };
        let mut preflight = Preflight::from(findings);
        preflight.findings.extend(why_no_snapshot(snapshot, hop).or_else(on_the_host).map(no_snapshot));
        preflight
    }

    /// Reads `--artifacts` once for each architecture. It is empty without that flag.
    async fn releases<'a>(&self, nodes: &[&'a Node], to: &Version) -> BTreeMap<&'a str, anyhow::Result<ReleaseFiles>> {
        let mut releases = BTreeMap::new();
        let Some(directory) = &self.artifacts else { return releases };
        for arch in nodes.iter().map(|node| arch_of(node)).collect::<BTreeSet<_>>() {
            let release = async { ReleaseFiles::find(directory, self.product, to, arch).await?.verified(arch).await };
            releases.insert(arch, release.await);
        }
        releases
    }

    async fn check_files(
        &self,
        findings: &mut NodeFindings,
        snapshot: &Snapshot,
        nodes: &[&Node],
        facts: &BTreeMap<Text, NodeFacts>,
        to: &Version,
        position: HopPosition,
    ) {
        let releases = self.releases(nodes, to).await;
        for node in nodes {
            let fact = |key| facts.get(node.name())?.get(key);
            let release = releases.get(arch_of(node));
            let fault = match (release, fact("method").zip(fact("role"))) {
                (Some(Err(error)), _) => Some(format!("{error:#}")),
                (Some(Ok(release)), _) if position != HopPosition::Next && release.may_be_of_any_version => {
                    Some(format!("there is no directory {to}, and the files beside it are taken for the first hop's"))
                }
                (Some(Ok(release)), Some((method, role))) => {
                    release.files_for(method, role).err().map(|e| e.to_string())
                }
                _ => None,
            };
            if let Some(fault) = fault {
                let title = format!("--artifacts does not hold {} {to} for every node", self.product);
                let fix = "Put the release's files and its sha256sum-ARCH.txt there, with the names that they have. \
                           For several hops, give each version a directory of its name.";
                findings.add(node.name(), Severity::Blocker, Id::ArtifactsUnusable, &title, &fault, Fix::advice(fix));
            } else if let Some(facts) = facts.get(node.name()) {
                let brought = release.iter().flat_map(|it| it.iter()).flat_map(|it| &it.images).map(|it| &*it.name);
                let present = facts.all("archive").flatten().map(String::as_str);
                let lacking = lacking_archives(snapshot, present, brought, to);
                self.check_images(findings, node, facts, &lacking, to);
            }
        }
    }

    fn check_images(
        &self,
        findings: &mut NodeFindings,
        node: &Node,
        facts: &NodeFacts,
        lacking: &[&str],
        to: &Version,
    ) {
        // A node that downloads the release from its makers can pull their images too.
        let may_pull =
            facts.get("registry").is_some() || (self.artifacts.is_none() && self.settings.download.is_none());
        let severity = if may_pull { Severity::Warning } else { Severity::Blocker };
        let title = format!("Nodes load their images from archives, and some are not brought for {to}");
        let fix = "Add the release's archives to --artifacts DIR. If a registry has the new images, waive this.";
        for part in lacking {
            let evidence = format!("no archive has the {part} images");
            findings.add(node.name(), severity, Id::ImagesMissing, &title, &evidence, Fix::advice(fix));
        }
    }
}

/// What the API does not show: a datastore named only in the service's environment, or none where it should be.
fn datastore_fault(host: &Node, facts: &NodeFacts) -> Option<String> {
    let why = match facts.get("datastore")? {
        "external" => "its datastore is external",
        "missing" => "its data directory holds no datastore",
        _ => return None,
    };
    Some(format!("{}: {why}", host.name()))
}
