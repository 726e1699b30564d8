//! What a snapshot's index adds to its objects.

use anyhow::ensure;

use super::SnapshotIndex;
use crate::model::{Gap, Key, Kind, LogTail, NamedKind, Origin, Snapshot, Text};

/// `seen` counts a kind's objects in the files. Where the index counts more, that is a gap.
pub fn apply(
    snapshot: &mut Snapshot,
    (path, index): (Text, SnapshotIndex),
    seen: impl Fn(Kind) -> usize,
) -> anyhow::Result<Vec<Gap>> {
    snapshot.origin = if index.names.is_some() { Origin::Cluster } else { Origin::EarlySnapshot };
    // The few ConfigMaps that a snapshot has whole are not all that there were.
    snapshot.names.clear();
    for kind in NamedKind::ALL {
        let Some(saved) = index.names.as_ref().and_then(|names| names.get(kind.resource().kind)) else { continue };
        let names = snapshot.names.entry(kind).or_default();
        names.status.state = saved.state.clone();
        for name in &saved.value {
            let (namespace, name) = name.split_once('/').unwrap_or(("", name));
            names.insert(Key::new(namespace, name), ());
        }
    }
    let mut gaps = Vec::new();
    let mut compare = |count: usize, found: usize, plural: &str, kind| {
        if found < count {
            let fault = format!("counts {count} {plural}, and the files have {found}").into();
            gaps.push(Gap { place: path.clone(), fault, kind });
        }
    };
    for (name, coverage) in index.kinds {
        let Some(kind) = Kind::named(&name) else { continue };
        let (count, found, plural) = (coverage.count, seen(kind), kind.resource().plural);
        ensure!(found > 0 || count == 0, "{path} counts {count} {plural}, but {plural}.json is missing beside it");
        compare(count, found, plural, Some(kind));
        let status = snapshot.status_mut(kind);
        // Files that were added to a snapshot count, too.
        if (coverage.state.is_complete() && found >= count) || found == 0 {
            status.state = coverage.state;
        }
        status.hidden = coverage.hidden.unwrap_or_default();
        status.undecodable.extend(coverage.undecodable);
    }
    for (resource, coverage) in index.custom {
        let table = snapshot.custom.entry(resource.clone()).or_default();
        compare(coverage.count, table.len() + table.status.undecodable.len(), &resource, None);
        table.status.state = coverage.state;
        table.status.undecodable.extend(coverage.undecodable);
    }
    snapshot.logs.extend(index.unavailable_logs.into_iter().map(|(pod, why)| (pod, LogTail::Unavailable(why))));
    snapshot.failing_readyz = index.failing_readyz;
    snapshot.deprecated_calls = index.deprecated_calls;
    snapshot.helm_releases = index.helm_releases;
    Ok(gaps)
}
