//! What the cluster's users will notice, once for each workload however many nodes it is on.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::print::cautions;
use crate::cli::print::markdown::{paragraph, table};
use crate::model::Text;
use crate::model::text::{count, some_of};
use crate::plan::{Outcome, Plan};
use crate::run::Consent;

/// The words of [`cautions`], the gravest first, as a change board would say them.
const KINDS: [(&str, &str); 9] = [
    ("outage", "The control plane is away"),
    ("data", "Data is lost"),
    ("lost", "It does not come back"),
    ("down", "It is down"),
    ("blocked", "It stops the drain"),
    ("stranded", "A pod waits for its node"),
    ("unsafe", "It is interrupted"),
    ("waits", "Its operator moves it"),
    ("slow", "It is slow to stop"),
];

/// Where the run is sure to stop, as things stand.
pub fn holds(plan: &Plan) -> Option<String> {
    let pods =
        plan.hops.iter().flat_map(|hop| &hop.nodes).flat_map(|node| node.pods.iter().map(move |pod| (node, pod)));
    let blocked = pods.filter(|(_, pod)| pod.outcome == Outcome::Blocked);
    let (nodes, workloads): (BTreeSet<_>, BTreeSet<_>) = blocked.map(|(node, pod)| (&node.name, &pod.workload)).unzip();
    (!nodes.is_empty()).then(|| {
        format!(
            "at {}, where {} cannot be evicted. Settle that first: see the open findings",
            some_of(nodes, 3),
            some_of(workloads, 3)
        )
    })
}

pub fn in_short(plan: &Plan) -> String {
    let nodes = || plan.hops.iter().flat_map(|hop| &hop.nodes);
    let down = BTreeSet::from_iter(nodes().flat_map(|node| &node.downtime).map(|it| &it.workload));
    let losses = BTreeSet::from_iter(Consent::all(nodes()).into_iter().map(|it| it.workload));
    let outages = BTreeSet::from_iter(nodes().filter(|node| node.outage.is_some()).map(|node| &node.name));
    let parts = [
        Some(if plan.moves == 0 {
            "no pod restart".into()
        } else {
            format!("about {}", count(plan.moves, "pod restart"))
        }),
        (!outages.is_empty()).then(|| format!("an API outage at {}", some_of(outages, 3))),
        Some(if down.is_empty() { "no workload down".into() } else { format!("downtime of {}", some_of(down, 3)) }),
        Some(if losses.is_empty() { "no data lost".into() } else { format!("losses in {}", some_of(losses, 3)) }),
        holds(plan).map(|_| "not counting what it takes to get past the holds".into()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

pub fn section(plan: &Plan) -> String {
    let mut found: BTreeMap<(usize, String), (String, Vec<&Text>)> = BTreeMap::new();
    for node in plan.hops.iter().flat_map(|hop| &hop.nodes) {
        for (word, object, reason) in cautions(node, |pod| pod.workload.to_string()) {
            let kind = KINDS.iter().position(|(known, _)| *known == word).unwrap_or(0);
            let (_, nodes) = found.entry((kind, object)).or_insert((reason, Vec::new()));
            nodes.extend((!nodes.contains(&&node.name)).then_some(&node.name));
        }
    }
    let rows = found.into_iter().filter_map(|((kind, object), (reason, nodes))| {
        Some([KINDS.get(kind)?.1.to_owned(), object, some_of(nodes, 3), reason])
    });
    let restarts = format!(
        "Each drained pod is stopped and made again elsewhere, about {} in all, and its open connections end. \
         Replicas leave in turn, within their PodDisruptionBudgets.",
        plan.moves
    );
    format!("\n## What users will notice\n{}{}", paragraph(restarts), table("", ["What", "To", "During", "Why"], rows))
}
