//! Looking at a node's machine, for an operator who wants to see for themselves.

use std::fmt;

use futures::stream::BoxStream;

use crate::model::{Node, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeService {
    Kubelet,
    Runtime,
}

impl fmt::Display for NodeService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kubelet => "kubelet",
            Self::Runtime => "runtime",
        })
    }
}

#[async_trait::async_trait]
pub trait Machines: Send + Sync {
    /// The command lines that would give a shell there, the likeliest first. Each ends with its destination.
    async fn shells(&self, node: &Node) -> anyhow::Result<Vec<Vec<String>>>;

    /// The end of the service's journal, and then each line as it comes, redacted. It changes nothing.
    fn journal(&self, node: &Node, service: NodeService) -> BoxStream<'static, anyhow::Result<Text>>;
}

impl fmt::Debug for dyn Machines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Machines")
    }
}
