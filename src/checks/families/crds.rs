//! CRDs that carry something old, on which an add-on's upgrade will fail.

use crate::checks::Severity::Warning;
use crate::checks::context::{CheckContext, kubectl, quoted};
use crate::checks::observation::{Observation, SymptomScope};
use crate::checks::{Edit, Fix, Id, Remedy};
use crate::model::text::some_of;
use crate::model::{CustomResourceDefinition, ObjectRef};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    for crd in cx.crds.iter() {
        let subject = ObjectRef::new("CustomResourceDefinition", &crd.metadata);
        let seen = [preserves_unknown_fields(cx, crd, &subject), stale_versions(crd, &subject)];
        found.extend(
            seen.into_iter()
                .flatten()
                .map(|seen| seen.explains(&[Id::AddonJob], &SymptomScope::Naming(subject.clone()))),
        );
    }
}

fn command(verb: &str, crd: &ObjectRef) -> String {
    kubectl(verb, &ObjectRef { kind: "crd".into(), ..crd.clone() })
}

fn preserves_unknown_fields(
    cx: &CheckContext,
    crd: &CustomResourceDefinition,
    subject: &ObjectRef,
) -> Option<Observation> {
    crd.spec.preserve_unknown_fields.then(|| {
        let title = format!("CRD {subject} still has preserveUnknownFields: true");
        Observation::new(Id::CrdPreservesUnknownFields, Warning, subject.clone(), title)
            .evidence(format!("{subject}: spec.preserveUnknownFields is true"))
            .fix(Fix::advice("A newer schema with defaults is refused until it is false, and it can never be true again. upkeel turns it off so that no field is lost."))
            .fix(Fix::action(format!("upkeel fix {}", Id::CrdPreservesUnknownFields)))
            .fix(Fix::advice("By hand, every object loses the fields that its schema lacks."))
            .fix(Fix::action(format!(r#"{} --type=merge -p '{{"spec":{{"preserveUnknownFields":false}}}}'"#, command("patch", subject))).by_hand())
            .remedies([Remedy::new(cx, "Turn preserveUnknownFields off", subject, Edit::StopPreservingUnknownFields)
                .caution("Each schema is told to keep unknown fields itself, so that no object loses one.")])
            .together()
    })
}

fn stale_versions(crd: &CustomResourceDefinition, subject: &ObjectRef) -> Option<Observation> {
    let storage = &crd.spec.versions.iter().find(|version| version.storage)?.name;
    let stored = &crd.status.stored_versions;
    let stale = stored.iter().find(|version| *version != storage)?;
    let patch = serde_json::json!({"status": {"storedVersions": [storage]}}).to_string();
    Some(
        Observation::new(
            Id::CrdStaleVersion,
            Warning,
            subject.clone(),
            format!("CRD {subject} still lists stored version {stale}"),
        )
        .evidence(format!("{subject}: status.storedVersions is {}, and it now stores {storage}", some_of(stored, 5)))
        .fix(Fix::advice(
            "A newer definition that drops the old version is refused. Rewrite the objects, then trim the list.",
        ))
        .fix(Fix::action(format!(
            "kubectl get {} -A -o json | kubectl replace -f - && {} --subresource=status --type=merge -p {}",
            quoted(&subject.name),
            command("patch", subject),
            quoted(&patch)
        )))
        .together(),
    )
}
