//! What our Plans for a node leave in the cluster.

use serde_json::{Map, Value, json};

use super::manifest::{Controller, NODE_LABEL, is_our_name, node_label};
use crate::cluster::{ApiPath, Cluster};
use crate::model::Kind;
use crate::model::PLAN_LABEL;

pub struct Leftovers {
    /// The paths of Plans, then of their Jobs: the controller notices that a Plan has gone only when its Job changes.
    objects: Vec<ApiPath>,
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

impl Leftovers {
    /// Reads the cluster afresh, since the watches may not have shown the last write.
    pub async fn find(cluster: &Cluster, at: &Controller, node: &str, except: Option<&str>) -> anyhow::Result<Self> {
        let is_old = |plan: &str| is_our_name(plan) && Some(plan) != except;
        let jobs = ApiPath::collection(Kind::Job, &at.namespace);
        let mut objects = Vec::new();
        for (path, node_key) in [(at.plans_path(), NODE_LABEL), (jobs, "upgrade.cattle.io/node")] {
            for item in list(cluster, &path).await? {
                let (labels, name) = (&item["labels"], item["name"].as_str().unwrap_or_default());
                if labels[node_key] == node && is_old(labels[PLAN_LABEL].as_str().unwrap_or(name)) {
                    objects.push(path.join(name));
                }
            }
        }
        let node = ApiPath::node(node);
        let found = cluster.get(&node).await?.unwrap_or_default();
        let keys = found["metadata"]["labels"].as_object().into_iter().flat_map(Map::keys);
        let ours = keys.filter(|key| key.strip_prefix(&node_label("")).is_some_and(is_old));
        Ok(Self { objects, node, labels: ours.map(|key| (key.clone(), Value::Null)).collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.labels.is_empty()
    }

    pub async fn remove(self, cluster: &Cluster) -> anyhow::Result<()> {
        for path in &self.objects {
            cluster.delete(path, &json!({"propagationPolicy": "Background"})).await?;
        }
        if !self.labels.is_empty() {
            cluster.merge_patch(&self.node, &json!({"metadata": {"labels": self.labels}})).await?;
        }
        Ok(())
    }
}
