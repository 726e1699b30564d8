//! What a typed target means on this cluster, and the targets that are refused.

use super::node_versions::ClusterVersions;
use crate::checks::{Finding, Fix, Id, Severity, data};
use crate::model::{Distribution, Node, ObjectRef, ReleaseList, Snapshot, Target, Version, VersionSuffix, k3os};

/// More minors than this is a slip of the finger.
const FURTHEST: u32 = 100;

/// The exact version that a target means here, by the built-in data, written as this cluster's kubelets would.
pub fn resolve(snapshot: &Snapshot, target: &Target) -> Result<Version, Box<Finding>> {
    let naming = Naming::of(snapshot);
    let version = match target {
        Target::Exact(version) => naming.spell(version),
        Target::Minor { major, minor } => naming.latest(*major, *minor),
    };
    naming.refuse_foreign(&version)?;
    Ok(version)
}

/// How this cluster's kubelets write their versions.
pub(super) struct Naming {
    running: Vec<Version>,
    flavor: Option<VersionSuffix>,
    k3os: bool,
}

impl Naming {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut running: Vec<Version> = snapshot.nodes.iter().filter_map(Node::version).collect();
        let flavor = running.iter().find_map(Version::flavor);
        running.sort();
        running.dedup();
        Self { running, flavor, k3os: Distribution::of(snapshot).traits().releases == ReleaseList::K3os }
    }

    /// The data ages, so a newer patch that a node already runs wins. A minor beyond the data is its first release.
    pub fn latest(&self, major: u32, minor: u32) -> Version {
        let known = self.recorded(minor).filter(|version| version.major == major);
        let running = self.running.iter().filter(|version| (version.major, version.minor) == (major, minor));
        self.spell(&running.cloned().chain(known).max().unwrap_or(Version::new(major, minor, 0)))
    }

    /// k3OS shipped only a few of k3s's releases.
    fn recorded(&self, minor: u32) -> Option<Version> {
        k3os::latest(minor).filter(|_| self.k3os).or_else(|| data::latest(minor, self.flavor))
    }

    pub fn spell(&self, version: &Version) -> Version {
        if version.flavor().is_some() {
            return version.clone();
        }
        let Some(flavor) = self.flavor else {
            let k0s = version.suffix().is_empty() && self.running.iter().any(|found| found.suffix() == "+k0s");
            return format!("{version}+k0s").parse().ok().filter(|_| k0s).unwrap_or_else(|| version.clone());
        };
        let revision = |candidate: &Version| {
            let same = candidate.numbers() == version.numbers() && candidate.is_prerelease() == version.is_prerelease();
            candidate.revision().filter(|_| same)
        };
        let running = self.running.iter().filter_map(revision).max();
        let recorded = || self.recorded(version.minor).as_ref().and_then(revision);
        version.with_revision(flavor, running.or_else(recorded).unwrap_or(1))
    }

    pub fn refuse_foreign(&self, target: &Version) -> Result<(), Box<Finding>> {
        match self.running.last() {
            Some(running) if target.flavor().is_some() && target.flavor() != self.flavor => Err(refusal(
                Id::TargetForeign,
                format!("{target} is a release of another distribution"),
                format!("this cluster's kubelets report {running}"),
                format!("Ask for {}.", self.spell(&Version::new(target.major, target.minor, target.patch))),
                Vec::new(),
            )),
            _ => Ok(()),
        }
    }
}

pub(super) fn refuse_unreachable(now: &ClusterVersions, target: &Version) -> Result<(), Box<Finding>> {
    let (Some(floor), Some(ceiling)) = (now.floor(), now.ceiling()) else { return Ok(()) };
    if target.major != floor.major || target.minor > floor.minor + FURTHEST {
        return Err(refusal(
            Id::TargetUnreachable,
            format!("No path of upgrades leads from {floor} to {target}"),
            format!("the newest minor on record, as of {}, is 1.{}", data::as_of(), data::newest_minor()),
            format!("Check the version. The next minor is {}.{}.", floor.major, floor.minor + 1),
            Vec::new(),
        ));
    }
    let beyond = |version: &Option<Version>| version.as_ref().is_some_and(|version| !target.reaches(version));
    if target.minor < ceiling.minor {
        let newer = now
            .control_plane_nodes()
            .filter(|server| server.control_plane.as_ref().is_some_and(|at| at.minor > target.minor));
        return Err(refusal(
            Id::TargetDowngrade,
            format!("{target} would be a downgrade, and Kubernetes cannot go back a minor"),
            format!("the control plane already runs {ceiling}"),
            format!(
                "Ask for {}.{} or later. The only way back is to restore a datastore snapshot from the older minor.",
                ceiling.major, ceiling.minor
            ),
            newer.map(|server| ObjectRef::node(server.node.name())).collect(),
        ));
    }
    // Otherwise the plan would be empty, which reads as success.
    if !now.nodes.is_empty() && now.nodes.iter().all(|node| beyond(&node.kubelet)) && !target.reaches(floor) {
        return Err(refusal(
            Id::TargetDowngrade,
            format!("{target} would be a downgrade: every node runs something newer"),
            format!("the control plane already runs {ceiling}"),
            format!("Ask for {ceiling} or later. To go back a patch, use the distribution's own installer."),
            now.nodes.iter().map(|node| ObjectRef::node(node.node.name())).collect(),
        ));
    }
    Ok(())
}

fn refusal(id: Id, title: String, evidence: String, advice: String, objects: Vec<ObjectRef>) -> Box<Finding> {
    Box::new(Finding {
        evidence: vec![evidence],
        fix: Fix::advice(advice),
        objects,
        ..Finding::new(id, Severity::Blocker, title)
    })
}
