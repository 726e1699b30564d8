//! What our Plans for a node leave in the cluster.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::manifest::{Controller, NODE_LABEL, is_our_name, is_preparation, node_label};
use crate::cluster::{ApiPath, Cluster};
use crate::model::Kind;
use crate::model::PLAN_LABEL;

/// The controller reads Plans from a cache. While that still has a deleted one, a missing Job or label looks to it like
/// a node that is due, and it would upgrade the node again.
const CACHE_LAG: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    AtOnce,
    AfterAPause,
}

pub struct Leftovers {
    plans: Vec<ApiPath>,
    /// Whether a second Job of each would change nothing.
    only_prepare: bool,
    /// The controller notices that a Job's Plan has gone only when the Job changes.
    jobs: Vec<ApiPath>,
    node: ApiPath,
    /// A merge patch's removals of the controller's labels, which outlive their Plans.
    labels: Map<String, Value>,
}

/// Each item that is not already being deleted.
async fn list(cluster: &Cluster, path: &ApiPath) -> anyhow::Result<Vec<Value>> {
    let list = cluster.get(path).await?.unwrap_or_default();
    let items = list["items"].as_array().into_iter().flatten();
    Ok(items.filter(|item| item["metadata"]["deletionTimestamp"].is_null()).cloned().collect())
}

async fn delete(cluster: &Cluster, paths: &[ApiPath]) -> anyhow::Result<()> {
    for path in paths {
        cluster.delete(path, &json!({"propagationPolicy": "Background"})).await?;
    }
    Ok(())
}

impl Leftovers {
    /// Reads the cluster afresh, since the watches may not have shown the last write.
    pub async fn find(cluster: &Cluster, at: &Controller, node: &str, except: Option<&str>) -> anyhow::Result<Self> {
        let is_old = |plan: &str| is_our_name(plan) && Some(plan) != except;
        let ours_in = async |path: ApiPath, node_key: &str| -> anyhow::Result<(Vec<ApiPath>, Vec<Value>)> {
            let ours = list(cluster, &path).await?.into_iter().filter_map(|item| {
                let (labels, name) = (&item["metadata"]["labels"], item["metadata"]["name"].as_str()?);
                let is_ours = labels[node_key] == node && is_old(labels[PLAN_LABEL].as_str().unwrap_or(name));
                Some((is_ours.then(|| path.join(name))?, item))
            });
            Ok(ours.unzip())
        };
        let (plans, objects) = ours_in(at.plans_path(), NODE_LABEL).await?;
        let only_prepare = objects.iter().all(|plan| is_preparation(&plan["spec"]));
        let (jobs, _) = ours_in(ApiPath::collection(Kind::Job, &at.namespace), "upgrade.cattle.io/node").await?;
        let node = ApiPath::node(node);
        let found = cluster.get(&node).await?.unwrap_or_default();
        let keys = found["metadata"]["labels"].as_object().into_iter().flat_map(Map::keys);
        let ours = keys.filter(|key| key.strip_prefix(&node_label("")).is_some_and(is_old));
        Ok(Self { plans, only_prepare, jobs, node, labels: ours.map(|key| (key.clone(), Value::Null)).collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.plans.is_empty() && self.jobs.is_empty() && self.labels.is_empty()
    }

    fn removal(&self) -> Removal {
        // A Plan that is missing may have been deleted a moment ago, by a try whose answer was lost.
        let is_harmless = if self.plans.is_empty() { self.is_empty() } else { self.only_prepare };
        if is_harmless { Removal::AtOnce } else { Removal::AfterAPause }
    }

    /// Plans go first, and the rest once the controller can do no harm with them.
    pub async fn remove(
        cluster: &Cluster,
        at: &Controller,
        node: &str,
        except: Option<&str>,
    ) -> anyhow::Result<Removal> {
        let mut found = Self::find(cluster, at, node, except).await?;
        let removal = found.removal();
        delete(cluster, &found.plans).await?;
        if removal == Removal::AfterAPause {
            tokio::time::sleep(CACHE_LAG).await;
            found = Self::find(cluster, at, node, except).await?;
        }
        delete(cluster, &found.jobs).await?;
        if !found.labels.is_empty() {
            cluster.merge_patch(&found.node, &json!({"metadata": {"labels": found.labels}})).await?;
        }
        Ok(removal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_goes_at_once_only_where_a_cached_plan_could_do_no_harm() {
        for (plans, only_prepare, jobs, removal) in [
            (0, true, 0, Removal::AtOnce),
            (1, true, 1, Removal::AtOnce),
            (1, false, 1, Removal::AfterAPause),
            (0, true, 1, Removal::AfterAPause),
        ] {
            let (node, paths) = (ApiPath::node("a"), |count| vec![ApiPath::node("any"); count]);
            let found = Leftovers { plans: paths(plans), only_prepare, jobs: paths(jobs), node, labels: Map::new() };
            assert_eq!(found.removal(), removal, "{plans} Plans and {jobs} Jobs");
        }
    }
}
