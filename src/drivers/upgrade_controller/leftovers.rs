//! What our Plans for a node leave in the cluster.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::manifest::{Controller, NODE_LABEL, is_our_name, node_label};
use crate::cluster::{ApiPath, Cluster};
use crate::model::Kind;
use crate::model::PLAN_LABEL;

/// The controller reads Plans from a cache. While that still has a deleted one, a missing Job or label looks to it like
/// a node that is due, and it would upgrade the node again.
const CACHE_LAG: Duration = Duration::from_secs(3);

pub struct Leftovers {
    plans: Vec<ApiPath>,
    /// The controller notices that a Job's Plan has gone only when the Job changes.
    jobs: Vec<ApiPath>,
    node: ApiPath,
    /// A merge patch's removals of the controller's labels, which outlive their Plans.
    labels: Map<String, Value>,
}

/// The metadata of each item that is not already being deleted.
async fn list(cluster: &Cluster, path: &ApiPath) -> anyhow::Result<Vec<Value>> {
    let list = cluster.get(path).await?.unwrap_or_default();
    let items = list["items"].as_array().into_iter().flatten().map(|item| item["metadata"].clone());
    Ok(items.filter(|metadata| metadata["deletionTimestamp"].is_null()).collect())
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
        let ours_in = async |path: ApiPath, node_key: &str| -> anyhow::Result<Vec<ApiPath>> {
            let mut ours = Vec::new();
            for item in list(cluster, &path).await? {
                let (labels, name) = (&item["labels"], item["name"].as_str().unwrap_or_default());
                if labels[node_key] == node && is_old(labels[PLAN_LABEL].as_str().unwrap_or(name)) {
                    ours.push(path.join(name));
                }
            }
            Ok(ours)
        };
        let plans = ours_in(at.plans_path(), NODE_LABEL).await?;
        let jobs = ours_in(ApiPath::collection(Kind::Job, &at.namespace), "upgrade.cattle.io/node").await?;
        let node = ApiPath::node(node);
        let found = cluster.get(&node).await?.unwrap_or_default();
        let keys = found["metadata"]["labels"].as_object().into_iter().flat_map(Map::keys);
        let ours = keys.filter(|key| key.strip_prefix(&node_label("")).is_some_and(is_old));
        Ok(Self { plans, jobs, node, labels: ours.map(|key| (key.clone(), Value::Null)).collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.plans.is_empty() && self.jobs.is_empty() && self.labels.is_empty()
    }

    /// Plans go first, and the rest once the controller can no longer act on them.
    pub async fn remove(cluster: &Cluster, at: &Controller, node: &str, except: Option<&str>) -> anyhow::Result<()> {
        let mut found = Self::find(cluster, at, node, except).await?;
        if !found.plans.is_empty() {
            delete(cluster, &found.plans).await?;
            tokio::time::sleep(CACHE_LAG).await;
            found = Self::find(cluster, at, node, except).await?;
        }
        delete(cluster, &found.jobs).await?;
        if !found.labels.is_empty() {
            cluster.merge_patch(&found.node, &json!({"metadata": {"labels": found.labels}})).await?;
        }
        Ok(())
    }
}
