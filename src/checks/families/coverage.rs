//! What could not be read, and so what was not checked.

use super::FamilyResult;
use crate::checks::Severity::*;
use crate::checks::context::CheckContext;
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id, storage};
use crate::model::time::utc_date;
use crate::model::{Gap, Kind, NamedKind, ObjectRef, ReadState, Snapshot, TableStatus, is_component};

pub fn check(cx: &CheckContext, results: &[FamilyResult], found: &mut Vec<Observation>) {
    found.extend(cx.gaps.iter().map(|it| gap(it, results)));
    found.extend(no_nodes(cx, results));
    for kind in needed_kinds(cx) {
        let (name, status) = (kind.qualified_plural(), cx.status(kind));
        let is_missed = status.unread_names.is_empty() || status.unread_names.iter().any(|name| is_used(cx, name));
        if status.state != ReadState::NotCollected && is_missed {
            found.extend(unread(&status.state, &name, &format!("list and watch {name}"), &readers(kind, results)));
        }
        found.extend(hidden(kind, status.hidden));
        undecodable(kind.name(), status, found);
    }
    for (resource, table) in &cx.custom {
        let state = &table.status.state;
        if *state == ReadState::NotServed && storage::configured(cx.settings).any(|configured| configured == resource) {
            let title = format!("The config waits for {resource}, which this cluster does not serve");
            found.push(
                Observation::general(Id::NotRead, Unknown, resource, title)
                    .fix(Fix::advice("Check its spelling against:") + Fix::inspect("kubectl api-resources -o name")),
            );
        } else if *state != ReadState::NotCollected {
            found.extend(unread(state, resource, &format!("list and watch {resource}"), "what they report"));
        }
        undecodable(resource, &table.status, found);
    }
    for (kind, names) in cx.names.iter().filter(|(_, names)| names.status.state != ReadState::NotCollected) {
        found.extend(unread_names(*kind, &names.status.state));
    }
    if cx.failing_readyz.state != ReadState::NotCollected {
        found.extend(unread(&cx.failing_readyz.state, "/readyz", "get /readyz", "the API server's datastore"));
    }
    let absent = absent_kinds(cx);
    if !absent.is_empty() {
        found.push(
            Observation::general(
                Id::NotCollected,
                Info,
                "kinds",
                "Some kinds are not in the input, so their checks did not run",
            )
            .evidence(absent.join(", "))
            .fix(
                Fix::advice("A snapshot has all that the checks read.")
                    + Fix::inspect("upkeel snapshot cluster-snapshot"),
            ),
        );
    }
    if cx.origin == crate::model::Origin::EarlySnapshot {
        let title = "The snapshot has no security contexts, so Pod Security was not checked";
        found.push(
            Observation::general(Id::NotCollected, Info, "fields", title)
                .fix(Fix::advice("Take it again with this upkeel.")),
        );
    }
    expired_waivers(cx, found);
}

fn unread_names(kind: NamedKind, state: &ReadState) -> Option<Observation> {
    let name = kind.resource().qualified_plural();
    let seen = unread(state, &name, &format!("list and watch {name}"), "whether pods come back")?;
    if !kind.is_confidential() || *state == ReadState::Loading {
        return Some(seen);
    }
    let advice = "The shipped roles leave these out, since RBAC would grant their contents too. \
        Check once with a role that has them.";
    Some(
        Observation::general(Id::NotRead, Info, &name, format!("Whether the {name} that pods need exist is not known"))
            .shared("Whether the ConfigMaps and Secrets that pods need exist is not known")
            .fix(Fix::advice(advice)),
    )
}

/// Whether anything in this cluster reads the object of that name.
fn is_used(cx: &CheckContext, name: &str) -> bool {
    match name {
        "kube-proxy" => {
            !cx.pods.is_complete() || cx.pods.in_namespace("kube-system").any(|pod| is_component(pod, name))
        }
        "kubelet-config" => cx.traits().is_kubeadm(),
        _ => true,
    }
}

/// The families that looked for the kind. Any other would find the same whatever the kind holds.
fn readers(kind: Kind, results: &[FamilyResult]) -> String {
    let readers = results.iter().filter(|result| result.reads.tables.union(result.reads.for_facts).contains(kind));
    let names: Vec<&str> = readers.map(|result| result.name).collect();
    if names.is_empty() { "whatever comes to depend on them during an upgrade".into() } else { names.join(", ") }
}

/// Leases are only for a run, which asks for the permission itself.
pub fn is_for_checks(kind: Kind) -> bool {
    kind != Kind::Lease
}

/// A kind is needed even if no check has looked at it yet: one may, as soon as a drain changes the cluster.
fn needed_kinds(snapshot: &Snapshot) -> impl Iterator<Item = Kind> {
    // Either of the two kinds of endpoints will do.
    let has_stand_in = |kind| match kind {
        Kind::Endpoints => snapshot.endpoint_slices.status.state != ReadState::NotServed,
        Kind::EndpointSlice => snapshot.endpoints.is_complete() && !snapshot.endpoints.is_empty(),
        _ => false,
    };
    Kind::ALL.iter().copied().filter(move |kind| is_for_checks(*kind) && !has_stand_in(*kind))
}

/// The plurals of the kinds that the checks read and that the files have no object of.
pub fn absent_kinds(snapshot: &Snapshot) -> Vec<&'static str> {
    let is_absent =
        |kind: &Kind| snapshot.status(*kind).state == ReadState::NotCollected && snapshot.metas(*kind).next().is_none();
    let has_no_names = |kind: &NamedKind| {
        !kind.is_confidential()
            && snapshot.names.get(kind).is_none_or(|names| names.status.state == ReadState::NotCollected)
    };
    let named = NamedKind::ALL.into_iter().filter(has_no_names).map(NamedKind::resource);
    needed_kinds(snapshot).filter(is_absent).map(Kind::resource).chain(named).map(|it| it.plural).collect()
}

fn gap(Gap { place, fault, kind }: &Gap, results: &[FamilyResult]) -> Observation {
    let seen = Observation::general(Id::IncompleteInput, Unknown, place, format!("{place} {fault}"));
    match kind {
        None => seen.fix(
            Fix::advice("Save it again, or save all that the checks read:")
                + Fix::inspect("upkeel snapshot cluster-snapshot"),
        ),
        Some(kind) => seen.evidence(format!("Not checked in full, among others: {}", readers(*kind, results))).fix(
            Fix::advice("Save them whole:")
                + Fix::inspect(format!(
                    "kubectl get {} -A -o json >{}.json 2>&1",
                    kind.qualified_plural(),
                    kind.resource().plural
                )),
        ),
    }
}

/// With no node, nearly every check passes for want of anything to look at.
fn no_nodes(cx: &CheckContext, results: &[FamilyResult]) -> Option<Observation> {
    let status = &cx.nodes.status;
    let is_explained = !status.state.is_complete()
        || status.hidden > 0
        || !status.undecodable.is_empty()
        || cx.gaps.iter().any(|gap| gap.kind == Some(Kind::Node));
    (cx.nodes.is_empty() && !is_explained).then(|| {
        Observation::general(Id::NotRead, Unknown, "nodes", "The cluster shows no nodes")
            .evidence(format!("Without nodes, not checked: {}", readers(Kind::Node, results)))
            .fix(
                Fix::advice("See that this is the cluster you mean, and that your role may see its nodes.")
                    + Fix::inspect("kubectl get nodes"),
            )
    })
}

/// Says why `what` is not known, if it is not.
pub fn unread(state: &ReadState, what: &str, permission: &str, unchecked: &str) -> Option<Observation> {
    let seen = |id, severity, title: String, many: &str| {
        Observation::general(id, severity, what, title)
            .evidence(format!("Without {what}, not checked in full: {unchecked}"))
            .shared(many)
    };
    Some(match state {
        ReadState::Live | ReadState::Stale | ReadState::NotServed => return None,
        ReadState::Forbidden => {
            seen(Id::NotRead, Unknown, format!("Reading {what} is forbidden"), "Reading {n} kinds is forbidden")
                .fix(Fix::advice(format!("Grant the RBAC permission to {permission}.")))
        }
        ReadState::Failed(why) => {
            seen(Id::NotRead, Unknown, format!("Reading {what} failed"), "Reading {n} kinds failed")
                .evidence(format!("{what}: {why}"))
                .fix(Fix::advice("Check again once the API server serves it."))
        }
        ReadState::Loading => seen(Id::NotRead, Unknown, format!("Still loading {what}"), "Still loading {n} kinds")
            .fix(Fix::advice("Wait for it to load.")),
        ReadState::NotCollected => {
            seen(Id::NotCollected, Info, format!("Not read: {what}"), "{n} sources of API use were not read")
                .fix(Fix::advice("Check the live cluster, or a snapshot of it."))
        }
    })
}

fn hidden(kind: Kind, hidden: usize) -> Option<Observation> {
    let plural = kind.resource().plural;
    (hidden > 0).then(|| {
        Observation::general(Id::NotRead, Unknown, plural, format!("A proxy hides {hidden} of the {plural}"))
            .evidence("The API server counts more than arrive. No check sees them, and a drain would not move them")
            .fix(Fix::advice(format!(
                "Use a role that may see all {plural}, or reach the API server directly. With Teleport, the role's \
                 kubernetes_resources must allow every namespace and name, and deny none."
            )))
    })
}

fn undecodable(kind: &str, status: &TableStatus, found: &mut Vec<Observation>) {
    for (key, why) in &status.undecodable {
        let subject = ObjectRef { kind: kind.into(), namespace: key.namespace.clone(), name: key.name.clone() };
        found.push(
            Observation::new(Id::Undecodable, Unknown, subject, format!("{kind} {key} could not be decoded"))
                .evidence(format!("{kind} {key}: {why}"))
                .fix(Fix::advice("No check has seen it. Look at it by hand."))
                .together(),
        );
    }
}

fn expired_waivers(cx: &CheckContext, found: &mut Vec<Observation>) {
    let today = utc_date(cx.now.read());
    for waiver in &cx.settings.waivers {
        let Some(until) = waiver.until.filter(|until| *until < today) else { continue };
        let name = format!("{}:{}", waiver.id, waiver.object.as_deref().unwrap_or("*"));
        found.push(
            Observation::general(
                Id::WaiverExpired,
                Info,
                &name,
                format!("The waiver for {} ended on {until}", waiver.id),
            )
            .evidence(format!("{name}, until {until}: {}", waiver.reason))
            .fix(Fix::advice("Renew it in the config, or remove it."))
            .together(),
        );
    }
}
