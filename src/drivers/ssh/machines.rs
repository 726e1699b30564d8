//! A shell on a node and its services' journals, by the same way in as the run's own scripts.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::io::AsyncBufReadExt;

use super::Ssh;
use super::login::Connection;
use crate::cluster::{Lines, Redactor};
use crate::drivers::script::Script;
use crate::drivers::{Machines, NodeService, StepNode};
use crate::model::text::MAX_TEXT;
use crate::model::{Node, Text};

const JOURNAL: Script = Script::new("journal.sh", &[include_str!("../../../assets/scripts/journal.sh")]);

#[async_trait::async_trait]
impl Machines for Ssh {
    async fn shells(&self, node: &Node) -> anyhow::Result<Vec<Vec<String>>> {
        let shells = self.login.interactive(&node.into()).await;
        anyhow::ensure!(!shells.is_empty(), "neither the node's name nor its address can be given to ssh");
        Ok(shells)
    }

    fn journal(&self, node: &Node, service: NodeService) -> BoxStream<'static, anyhow::Result<Text>> {
        let runtime = node.status.node_info.container_runtime_version.split(':').next().unwrap_or_default();
        let script = JOURNAL.arg(service).arg(runtime).text();
        let (login, node) = (self.login.clone(), StepNode::from(node));
        let opened = async move {
            let shell = login.shell(&node, &script, Connection::Shared).await?;
            let start = (shell, Lines::cut_at(2 * MAX_TEXT), Redactor::default());
            anyhow::Ok(stream::try_unfold(start, |(mut shell, mut lines, mut redactor)| async move {
                let mut read = Vec::new();
                let chunk = shell.output.fill_buf().await?;
                lines.push(chunk, |line| read.push(anyhow::Ok(redactor.line(line))));
                match chunk.len() {
                    0 => match shell.end().await {
                        (Some(0), _) => return Ok(None),
                        (_, errors) => anyhow::bail!("{}", errors.last().map_or("the connection broke", Text::as_str)),
                    },
                    length => shell.output.consume(length),
                }
                Ok(Some((stream::iter(read), (shell, lines, redactor))))
            }))
        };
        stream::once(opened).try_flatten().try_flatten().boxed()
    }
}
