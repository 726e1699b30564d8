//! etcd and CoreDNS, which kubeadm moves along with Kubernetes and which have rules of their own.

use std::ops::RangeInclusive;

use crate::checks::Severity::*;
use crate::checks::add_ons::Program;
use crate::checks::context::{CheckContext, pod_ref, system_config_map};
use crate::checks::data::{self, EtcdMinor, KUBEADM};
use crate::checks::group::distinct;
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id};
use crate::model::text::some_of;
use crate::model::{Pod, Version, component_version};

const EDIT_CONFIG: &str = "kubectl -n kube-system edit configmap kubeadm-config";
const PLUGIN_CHECK: &str = "CoreDNSUnsupportedPlugins";
const BOTH_CHECKS: &str = "CoreDNSUnsupportedPlugins,CoreDNSMigration";

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    if let Some(minors) = hops(cx) {
        found.extend(
            etcd(cx, &minors).into_iter().chain(coredns(cx, &minors)).map(|seen| seen.expected_during_upgrade(true)),
        );
    }
}

/// The minors whose kubeadm will upgrade the control plane.
fn hops(cx: &CheckContext) -> Option<RangeInclusive<u32>> {
    let target = cx.target?;
    let present = &cx.api()?.oldest;
    let first = target.minor.min(present.minor.saturating_add(1));
    // The data says nothing of later ones, as `target-beyond-data` does.
    let last = target.minor.min(data::newest_minor().max(first));
    (cx.traits().is_kubeadm() && present < target).then_some(first..=last)
}

/// An image's tag may end in a revision, as in `3.5.21-0`.
fn release(version: &Version) -> Version {
    Version::new(version.major, version.minor, version.patch)
}

fn plain(version: &Version) -> String {
    format!("{}.{}.{}", version.major, version.minor, version.patch)
}

fn pinned_tag<'a>(cx: &CheckContext<'a>) -> Option<&'a str> {
    Some(cx.snapshot.kubeadm_config()?.etcd.local.image_tag.as_str()).filter(|tag| !tag.is_empty())
}

/// The minor of etcd that the kubeadm of this Kubernetes minor asks for: that of the pinned tag, or else its own.
pub fn etcd_minor_at(cx: &CheckContext, minor: u32) -> Option<u32> {
    match pinned_tag(cx) {
        _ if !cx.external_endpoints().is_empty() => None,
        Some(tag) => Some(Version::of_image(&format!("etcd:{tag}"))?.minor),
        None => Some(KUBEADM.etcd_of(minor)?.minor),
    }
}

fn etcd(cx: &CheckContext, minors: &RangeInclusive<u32>) -> Option<Observation> {
    if !cx.external_endpoints().is_empty() {
        return None;
    }
    let pods: Vec<&Pod> =
        cx.control_plane_nodes().filter_map(|node| cx.snapshot.component_on(node.name(), "etcd")).collect();
    let seen = |severity, title: String| {
        let image = |pod: &&Pod| Some(format!("{} runs {}", pod_ref(pod), pod.spec.containers.first()?.image));
        Observation::general(Id::EtcdUpgrade, severity, "etcd", title)
            .evidences(pods.iter().filter_map(image))
            .evidences(pinned_tag(cx).map(|tag| format!("kubeadm-config pins etcd.local.imageTag to {tag}")))
            .objects(pods.iter().map(|pod| pod_ref(pod)))
    };
    if pods.is_empty() && cx.kubeadm_config().is_some() {
        let seen = seen(Unknown, "etcd's version cannot be told: no control-plane node shows its pod".into())
            .evidence("kubeadm-config names no external etcd, so kubeadm would upgrade one on each control-plane node")
            .fix(Fix::advice(
                "See why they are missing. If etcd runs elsewhere, say so under etcd.external in kubeadm-config.",
            ))
            .fix(Fix::inspect("kubectl -n kube-system get pods -l component=etcd"));
        return Some(seen);
    }
    let running = pods.iter().map(|pod| component_version(pod, "etcd").as_ref().map(release)).min()?;
    let is_pin_known = pinned_tag(cx).is_none() || etcd_minor_at(cx, *minors.start()).is_some();
    let Some(mut at) = running.filter(|version| version.major == 3 && is_pin_known) else {
        let seen = seen(Unknown, "etcd's version cannot be told from its image's tag".into());
        return Some(seen.fix(Fix::advice("Hold the version against etcd's upgrade guide yourself, and waive this.")));
    };
    for minor in minors.clone() {
        let wanted = etcd_minor_at(cx, minor).unwrap_or(at.minor);
        // kubeadm leaves an etcd alone that is newer than the one it asks for.
        if wanted > at.minor {
            let mut between = KUBEADM.etcd.iter().filter(|next| next.minor > at.minor && next.minor <= wanted);
            if let Some(next) = between.find(|next| at < next.safe_from) {
                let (title, why) = too_early(next, minor, &at);
                return Some(by_way_of(seen(Blocker, title).evidences([why, next.source.clone()]), next, minors));
            }
            at = Version::new(3, wanted, 0);
        }
        let is_needed = |etcd: &&EtcdMinor| at.minor < etcd.minor && etcd.needed_from.is_some_and(|from| from <= minor);
        if let Some(needed) = KUBEADM.etcd.iter().find(is_needed) {
            let title = format!("kubeadm 1.{minor} gives etcd flags that the pinned 3.{} refuses", at.minor);
            return Some(seen(Blocker, title).fix(Fix::advice(format!("Once every member runs {} or later, remove etcd.local.imageTag, or set it to a 3.{}. Until then, pin {} \
                 and go no further than 1.{}.", plain(&needed.safe_from), needed.minor, needed.tag, minor.saturating_sub(1))) + Fix::action(EDIT_CONFIG)));
        }
    }
    None
}

fn too_early(next: &EtcdMinor, minor: u32, at: &Version) -> (String, String) {
    let safe = plain(&next.safe_from);
    let title = format!("kubeadm 1.{minor} would take etcd to 3.{} from a release before {safe}", next.minor);
    (title, format!("From a 3.{} before {safe}, {}. There is no rollback", at.minor, next.risk))
}

/// With a pinned tag, the upgrade itself takes each member to the safe patch, and no further.
fn by_way_of(seen: Observation, next: &EtcdMinor, minors: &RangeInclusive<u32>) -> Observation {
    let EtcdMinor { tag, minor, .. } = next;
    let limit = next.needed_from.filter(|from| from <= minors.end());
    let limit = limit.map(|from| format!(", to 1.{} at most", from.saturating_sub(1))).unwrap_or_default();
    seen.fix(
        Fix::advice(format!("1. Set etcd.local.imageTag to {tag}, and see that the nodes can pull it:"))
            + Fix::action(EDIT_CONFIG),
    )
    .fix(Fix::advice(format!(
        "2. Upgrade{limit}. kubeadm takes one member at a time to that tag, and leaves it there."
    )))
    .fix(Fix::advice(format!(
        "3. When every member runs it, remove imageTag. The next upgrade takes etcd to 3.{minor}."
    )))
}

fn coredns(cx: &CheckContext, minors: &RangeInclusive<u32>) -> Option<Observation> {
    // Cluster API makes new machines, and never runs `kubeadm upgrade`.
    if cx.manager().is_some() {
        return None;
    }
    let config = cx.config_maps.find("kube-system", "coredns");
    let deployment =
        cx.deployments.in_namespace("kube-system").find(|it| it.metadata.labels.is("k8s-app", "kube-dns"))?;
    let image = &deployment.spec.template.spec.containers.first()?.image;
    // kube-dns has the same label.
    if config.is_none() && !Program::of_workload("Deployment", deployment).is("CoreDNS") {
        return None;
    }
    let (rules, first) = (&KUBEADM.coredns, *minors.start());
    let own = rules.of(first).filter(|_| first <= data::newest_minor())?;
    let is_known = |version: &Version| version.suffix().is_empty() && !rules.unknown.contains(version);
    let running = Version::of_image(image).filter(is_known);
    let seen = |title: String| {
        Observation::new(Id::CoreDnsMigration, Blocker, system_config_map("coredns"), title)
            .evidence(format!("CoreDNS runs {image}"))
    };
    let skip = |checks: &str| {
        format!("and waive this:\n[drivers.kubeadm]\napply-args = [\"--ignore-preflight-errors={checks}\"]")
    };
    let Some(running) = running.filter(|running| running <= own) else {
        let pinned = cx.kubeadm_config().and_then(|config| config.dns.image_tag.parse::<Version>().ok());
        let next = pinned.as_ref().filter(|pinned| is_known(pinned) && *pinned <= own).unwrap_or(own);
        let seen = seen(format!("kubeadm 1.{first} stops at a CoreDNS that it cannot migrate from"))
            .evidence(format!("It migrates only from plain releases that it knows, up to its own {}", plain(own)))
            .fix(Fix::advice(format!(
                "Set CoreDNS's image to {next}, or have kubeadm pass over its checks, {}",
                skip(BOTH_CHECKS)
            )));
        return Some(seen);
    };
    // It looks at the Corefile only when the version changes.
    let minor = minors.clone().find(|minor| rules.of(*minor) != Some(&running))?;
    let foreign = config?.data.corefile_plugins().filter(|(plugin, option)| {
        !rules.can_migrate(plugin, *option) && (option.is_none() || rules.can_migrate(plugin, None))
    });
    let foreign = distinct(foreign.map(|(plugin, option)| match option {
        Some(option) => format!("`{option}` of `{plugin}`"),
        None => format!("`{plugin}`"),
    }));
    let newest = rules.of(*minors.end()).filter(|_| !foreign.is_empty())?;
    let seen = seen(format!("kubeadm 1.{minor} stops at {} in the Corefile", some_of(&foreign, 4)))
        .evidence("It cannot migrate them, and would leave them as they are")
        .fix(Fix::advice(format!(
            "See that they work in CoreDNS {newest}. Then have kubeadm pass over them, {}",
            skip(PLUGIN_CHECK)
        )));
    Some(seen)
}
