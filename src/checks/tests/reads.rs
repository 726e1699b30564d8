//! What a check reads is recorded as it runs. The cache and coverage rest on that.

use super::builder::*;
use crate::checks::context::CheckContext;
use crate::checks::families::FAMILIES;
use crate::checks::{CheckInputs, Checker, Id, diagnose};
use crate::model::{Key, Kind, ReadState, Snapshot};

/// Faults that take several kinds to see, some of which no hand-kept list had.
fn troubled() -> ClusterBuilder {
    let refusal = "failed calling webhook \"policy\": connection refused";
    let hook = json!({"webhooks": [{"name": "policy", "clientConfig": {"service": {"namespace": "a", "name": "policy"}},
        "rules": [{"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]}]}]});
    let pdb = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
        "status": {"expectedPods": 1, "desiredHealthy": 1, "currentHealthy": 1}});
    ClusterBuilder::kubeadm("v1.33.4")
        .daemon("kube-system/agent", &["w1", "w2"])
        .pods("kube-system/agent-w1", crashing())
        .event("Pod", "kube-system/agent-w1", "Failed", "no such file", 60)
        .app("shop/web", &["w1"])
        .set("PodDisruptionBudget", "shop/web", pdb)
        .set("StatefulSet", "shop/db", json!({"spec": {"replicas": 1}}))
        .event("StatefulSet", "shop/db", "FailedCreate", refusal, 600)
        .set("ValidatingWebhookConfiguration", "policy", hook)
        .set("Service", "a/policy", json!({}))
        .set("Job", "kube-system/helm-install-x", json!({"status": {"failed": 9}}))
        .pod("kube-system/helm-install-x-1", "w1")
        .pods("kube-system/helm-install-x-1", owned_by("Job", "helm-install-x"))
        .log("kube-system/helm-install-x-1", "Error: cannot patch \"things.example.com\"")
        .set("CustomResourceDefinition", "things.example.com", json!({"spec": {"preserveUnknownFields": true}}))
        .down("w3")
}

fn emptied(mut snapshot: Snapshot, kind: Kind) -> Snapshot {
    let keys: Vec<Key> = snapshot.metas(kind).map(|meta| meta.key()).collect();
    keys.iter().for_each(|key| snapshot.remove(kind, key));
    snapshot
}

#[test]
fn the_cache_notices_at_once_a_change_to_any_kind() {
    let cluster = troubled();
    let whole = cluster.snapshot();
    let mut changes = Vec::new();
    for kind in Kind::ALL {
        let mut checker = Checker::default();
        let before = checker.diagnose(&whole, CheckInputs::in_place(&cluster.settings, None));
        let mut snapshot = emptied(whole.clone(), *kind);
        let after = checker.diagnose(&snapshot, CheckInputs::in_place(&cluster.settings, None));
        assert_eq!(after, diagnose(&snapshot, CheckInputs::in_place(&cluster.settings, None)), "without {kind:?}");
        whole.metas(*kind).for_each(|meta| snapshot.apply(whole.object(*kind, &meta.key()).unwrap()));
        snapshot.logs.clone_from(&whole.logs);
        assert_eq!(
            checker.diagnose(&snapshot, CheckInputs::in_place(&cluster.settings, None)),
            before,
            "with {kind:?} back"
        );
        changes.extend((after != before).then_some(*kind));
    }
    assert!(changes.contains(&Kind::StatefulSet) && changes.len() > 6, "{changes:?}");
}

#[test]
fn a_forbidden_kind_names_every_family_that_would_have_found_something_else() {
    let cluster = troubled().to("v1.34.3");
    let target = "v1.34.3".parse().unwrap();
    let results = |snapshot: Snapshot| {
        let cx = CheckContext::new(&snapshot, CheckInputs::in_place(&cluster.settings, Some(&target)));
        Vec::from_iter(
            FAMILIES.iter().map(|family| family.run(&cx)).map(|it| (it.name, format!("{:?}", it.observations))),
        )
    };
    let with_all = results(cluster.snapshot());
    // Either kind of endpoints will do, and Leases are for a run.
    for kind in Kind::ALL.iter().filter(|kind| !matches!(kind, Kind::Endpoints | Kind::Lease)) {
        let mut snapshot = emptied(cluster.snapshot(), *kind);
        snapshot.set_state(*kind, ReadState::Forbidden);
        let findings = diagnose(&snapshot, CheckInputs::in_place(&cluster.settings, Some(&target))).findings;
        let unread = findings.iter().find(|finding| finding.id == Id::NotRead && finding.is_unread());
        let evidence = unread.unwrap_or_else(|| panic!("{kind:?} is not missed")).evidence.concat();
        for (name, _) in results(snapshot.clone()).iter().filter(|result| !with_all.contains(result)) {
            assert!(evidence.contains(name), "{name} needs {kind:?}: {evidence}");
        }
    }
}
