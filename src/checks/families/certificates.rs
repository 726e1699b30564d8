//! Kubelets that wait for a serving certificate. Without one there are no logs, exec or metrics from the node.

use std::collections::BTreeMap;

use crate::checks::Severity::Warning;
use crate::checks::context::{CheckContext, MINUTE, quoted};
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id};
use crate::model::text::count;
use crate::model::{CertificateSigningRequest, ObjectRef, Text};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let mut by_node: BTreeMap<&str, Vec<&CertificateSigningRequest>> = BTreeMap::new();
    for request in cx.certificate_requests.iter() {
        let spec = &request.spec;
        let is_serving = spec.signer_name == "kubernetes.io/kubelet-serving"
            || (spec.signer_name.is_empty() && spec.usages.contains(&Text::new("server auth")));
        if let Some(node) =
            spec.username.strip_prefix("system:node:").filter(|node| is_serving && cx.node(node).is_some())
        {
            by_node.entry(node).or_default().push(request);
        }
    }
    for (node, mut requests) in by_node {
        // A kubelet asks again and again, so an answer to a later request settles the earlier ones.
        requests.sort_by_key(|request| std::cmp::Reverse(request.metadata.creation_timestamp));
        let pending: Vec<_> = requests.into_iter().take_while(|request| request.status.conditions.is_empty()).collect();
        let (Some(newest), Some(oldest)) = (pending.first(), pending.last()) else { continue };
        let since = oldest.metadata.creation_timestamp;
        if !cx.lasted(since, 10 * MINUTE) {
            continue;
        }
        found.push(
            Observation::new(Id::CsrPending, Warning, ObjectRef::node(&node.into()), format!("{node} waits for a serving certificate"))
                .evidence(format!("{node}: {} Pending{}", count(pending.len(), "kubelet-serving request"), cx.for_how_long(since)))
                .objects(pending.iter().map(|request| ObjectRef::new("CertificateSigningRequest", &request.metadata)))
                .fix(Fix::advice("Logs, exec and metrics fail on the node without it. Check the names that it asks for, then approve it."))
                .fix(Fix::action(format!("kubectl certificate approve {}", quoted(&newest.metadata.name))))
                .together(),
        );
    }
}
