//! What would keep the controller from upgrading a node.

use std::collections::{BTreeSet, HashMap};

use super::manifest::{Controller, HOSTNAME, Preset};
use super::{PlanSettings, UpgradeControllerDriver, arguments, others};
use crate::checks::{Finding, Fix, Id, Severity, data};
use crate::drivers::k3s::{no_snapshot, snapshot_host_of, why_no_snapshot};
use crate::drivers::script::quote;
use crate::drivers::ssh::NodeFindings;
use crate::drivers::steps::nodes_of;
use crate::drivers::{Preflight, blocker};
use crate::model::{Node, ObjectRef, ReadState, Snapshot, Text, Version, image, k3os};
use crate::plan::Hop;

const LONGEST_LABEL: usize = 63;

impl UpgradeControllerDriver {
    /// `hops` follow one another.
    pub(super) async fn inspect(&self, snapshot: &Snapshot, hops: &[Hop]) -> Preflight {
        let mut all = self.inspect_arguments(snapshot, hops).await;
        for hop in hops {
            let mut findings = findings(snapshot, hop, self.preset(), &self.settings);
            let turned_off = snapshot_host_of(snapshot, hop).and(self.why_no_snapshot_plan()).map(String::from);
            findings.extend(why_no_snapshot(snapshot, hop).or(turned_off).map(no_snapshot));
            all.join(Preflight { findings, password_prompt: None });
        }
        all.findings.extend(others::at_work(snapshot));
        if self.preset() == Preset::K3s {
            all.findings.extend(older_builds(snapshot, hops));
        }
        all
    }

    async fn inspect_arguments(&self, snapshot: &Snapshot, hops: &[Hop]) -> Preflight {
        let hosts: Vec<&Text> = hops.iter().filter_map(|hop| snapshot_host_of(snapshot, hop)).map(Node::name).collect();
        let nodes = hops.iter().flat_map(|hop| nodes_of(snapshot, hop)).filter(|node| arguments::are_published(node));
        let names: BTreeSet<&Text> = nodes.map(Node::name).chain(hosts.iter().copied()).collect();
        let (mut findings, mut external) = (NodeFindings::default(), None);
        let planned = Vec::from_iter(hops.iter().map(|hop| BTreeSet::from_iter(hop.nodes.iter().map(|it| &it.name))));
        for (node, found) in arguments::read(&self.cluster, names.into_iter().cloned().collect()).await {
            let visits = hops.iter().zip(&planned).filter(|(_, nodes)| nodes.contains(&node));
            let releases: Vec<&Version> = visits.filter_map(|(hop, _)| hop.to.as_ref()).collect();
            match found {
                Ok(arguments) => {
                    releases.iter().for_each(|to| arguments.check_own(&mut findings, &node, to));
                    // What one minor refuses, every later one does.
                    releases.last().inspect(|to| arguments.check_components(&mut findings, &node, to));
                    if hosts.contains(&&node) && arguments.has_external_datastore() {
                        external = Some(format!("{node}: its datastore is external"));
                    }
                }
                Err(error) => {
                    let (title, fix) = ("Some nodes' settings could not be read", "Fix the cause and check again.");
                    findings.add(
                        &node,
                        Severity::Unknown,
                        Id::PreflightFailed,
                        title,
                        &format!("{error:#}"),
                        Fix::advice(fix),
                    );
                }
            }
        }
        let mut preflight = Preflight::from(findings);
        preflight.findings.extend(external.map(no_snapshot));
        preflight
    }
}

/// k3s's upgrade image fails when the node's binary was built in a later month than its own.
fn older_builds(snapshot: &Snapshot, hops: &[Hop]) -> Vec<Finding> {
    let mut findings = NodeFindings::default();
    let mut reached: HashMap<&Text, Version> = HashMap::new();
    for (hop, to) in hops.iter().filter_map(|hop| Some((hop, hop.to.as_ref()?))) {
        // An image from before the record does not compare them.
        let month = match data::k3s_months(to) {
            (Some(_), latest) => latest,
            (None, _) => None,
        };
        for node in nodes_of(snapshot, hop) {
            let Some(from) = reached.insert(node.name(), to.clone()).or_else(|| node.version()) else { continue };
            if let Some((old, new)) = data::k3s_months(&from).0.zip(month).filter(|(old, new)| old > new) {
                let title = format!("The upgrade image refuses {to}, which is an older build than the one before it");
                let evidence = format!("it would go from {from}, of {old} or later, to {to}, of {new} or earlier");
                let fix = format!("Go to the newest patch, with --to 1.{}. Or use --driver k3s.", to.minor);
                findings.add(node.name(), Severity::Blocker, Id::PlanOlderBuild, &title, &evidence, Fix::advice(fix));
            }
        }
    }
    Preflight::from(findings).findings
}

fn findings(snapshot: &Snapshot, hop: &Hop, preset: Preset, settings: &PlanSettings) -> Vec<Finding> {
    let nodes = || nodes_of(snapshot, hop);
    let about_nodes = |title: &str, fault: fn(&Node) -> Option<String>, fix: &str| {
        let faults = nodes().filter_map(|node| Some((ObjectRef::node(node.name()), fault(node)?)));
        let (objects, evidence): (Vec<_>, Vec<_>) = faults.unzip();
        (!objects.is_empty())
            .then(|| Finding { objects, ..blocker(Id::PlanCannotReachNode, title, evidence, Fix::advice(fix)) })
    };
    [
        controller(snapshot, settings),
        release(hop, preset, settings),
        about_nodes(
            "The controller cannot run a Job on some nodes",
            unreachable,
            "Upgrade them over SSH with --driver k3s or --driver rke2, or leave them out with --skip.",
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn unreachable(node: &Node) -> Option<String> {
    let (name, labels) = (node.name(), &node.metadata.labels);
    let fault = if name.len() > LONGEST_LABEL {
        "its name is too long for the label that the controller puts on the Job".into()
    } else if !labels.is(HOSTNAME, name) {
        let label = labels.get(HOSTNAME).map_or("missing", |value| value.as_str());
        format!("its {HOSTNAME} label is {label}, and the controller deletes a Job unless that is the node's name")
    } else if labels.is("k3os.io/mode", "live") {
        "it runs k3OS from a live image, which an upgrade does not outlast".into()
    } else if labels.is("kubernetes.io/os", "windows") {
        "it runs Windows".into()
    } else if !node.is_ready() && node.status.conditions.of_type("Ready").is_none_or(|it| it.status == "Unknown") {
        "its kubelet is silent, so no pod will start there".into()
    } else {
        return None;
    };
    Some(format!("{name}: {fault}"))
}

fn controller(snapshot: &Snapshot, settings: &PlanSettings) -> Option<Finding> {
    let missing = |evidence: String| {
        let fix = "Install system-upgrade-controller and its CRD, from the manifests of a release at \
                   github.com/rancher/system-upgrade-controller, or use --driver k3s or --driver rke2.";
        Some(blocker(
            Id::PlanController,
            "No system-upgrade-controller is ready to act on a Plan",
            [evidence],
            Fix::advice(fix),
        ))
    };
    if snapshot.upgrade_plans.status.state == ReadState::NotServed {
        return missing("the API server does not serve plans.upgrade.cattle.io".into());
    }
    let Some(controller) = Controller::find(snapshot, settings) else {
        let place = settings.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        return missing(format!("no Deployment or pod{place} has the label upgrade.cattle.io/controller"));
    };
    let namespace = &controller.namespace;
    missing(format!("the controller in {namespace} has no ready pod"))
        .filter(|_| !controller.pods(snapshot).any(|pod| pod.is_serving()))
        .map(|finding| Finding {
            fix: Fix::inspect(format!("kubectl -n {} describe deployments,pods", quote(namespace))),
            ..finding
        })
}

fn release(hop: &Hop, preset: Preset, settings: &PlanSettings) -> Option<Finding> {
    let (to, image) = (hop.to.as_ref()?, preset.image(settings));
    let unavailable = |title: String, evidence: String, fix: String| {
        blocker(Id::TargetUnavailable, title, [evidence], Fix::advice(fix))
    };
    if image::is_pinned(image) {
        let evidence = format!("the controller would run {image} whatever the version");
        let fix = "Give `image` under [drivers.plan] with no tag or digest.".into();
        return Some(unavailable("The upgrade image is pinned".into(), evidence, fix));
    }
    if let Some(open) = data::open_instead_of(to).filter(|_| settings.image.is_none()) {
        let evidence = format!("it went to paying customers only, so {image} has no such tag");
        let fix = format!("Use --to {open}, or set `image` under [drivers.plan] to a registry that has it.");
        return Some(unavailable(format!("Nodes cannot get RKE2 {to}"), evidence, fix));
    }
    (preset == Preset::K3os && settings.image.is_none() && k3os::tag(to).is_none()).then(|| {
        let fix = match k3os::latest(to.minor) {
            Some(latest) => format!("Use --to {latest}, the last of that minor that k3OS shipped."),
            None => "k3OS ended with k3s v1.22.2+k3s2. For a fork, set `image` under [drivers.plan].".into(),
        };
        let evidence = format!("{image} has no tag {}", preset.version(to));
        unavailable(format!("No k3OS release has k3s {to}"), evidence, fix)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::script::Script;
    use crate::drivers::testing::{cluster, hop, output_of};

    #[test]
    fn a_build_is_older_only_where_the_record_shows_it() {
        for (from, route, refused) in [
            ("v1.33.4+k3s1", &["v1.34.3+k3s1"][..], false),
            ("v1.33.4+k3s1", &["v1.33.7+k3s3", "v1.34.3+k3s1"], true),
            ("v1.33.4+k3s1", &["v1.33.7+k3s3", "v1.34.3+k3s3"], false),
            ("v1.33.99+k3s1", &["v1.34.8+k3s1"], true),
            ("v1.33.13+k3s1", &["v1.34.99+k3s1"], false),
            ("v1.26.15+k3s1", &["v1.27.1+k3s1"], false),
        ] {
            let snapshot = cluster(&[("cp1", from)]);
            let hops: Vec<Hop> = route.iter().map(|to| hop(&snapshot, Some(to))).collect();
            assert_eq!(older_builds(&snapshot, &hops).len(), usize::from(refused), "{from} {route:?}");
        }
    }

    #[test]
    fn the_preparation_fails_where_the_images_own_script_would() {
        const PARTS: &[&str] = &[
            r#"cd "$1"; ps() { printf '%s\n' 'grep k3s server' '/bin/k3s server --flag'; }; mkdir -p bin
            for it in "bin/k3s $4" "new $5"; do echo "echo '  buildDate: \"${it#* }-03T10:00:00Z\"'" >"${it% *}"; done
            chmod +x bin/k3s new; echo "$6" >upgrade.sh; ("#,
            include_str!("../../../assets/scripts/k3s/build_month.sh"),
            ") 2>&1 || say failed",
        ];
        let directory = tempfile::tempdir().unwrap();
        for (old, new, script, fails) in [
            ("2026-02", "2025-12", "compare_build_dates", true),
            ("2026-02", "2026-02", "compare_build_dates", false),
            ("2025-12", "2026-02", "compare_build_dates", false),
            ("2026-02", "2025-12", "replace_binary", false),
        ] {
            let script = Script::new("test", PARTS).arg(directory.path().display()).args([
                "./new",
                "upgrade.sh",
                old,
                new,
                script,
            ]);
            assert_eq!(output_of(&script).ends_with("failed\n"), fails, "{old} to {new}");
        }
    }
}
