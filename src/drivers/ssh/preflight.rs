//! Looks at every node at once.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;

use super::login::Connection;
use super::{Facts, Findings, Nodes};
use crate::drivers::script::Script;
use crate::drivers::{Preflight, StepNode};
use crate::model::{Snapshot, Text};

/// A jump host's sshd starts dropping connections at ten that have not yet logged in.
const AT_ONCE: usize = 32;
const BETWEEN_LOGINS: Duration = Duration::from_millis(60);
const DEADLINE: Duration = Duration::from_secs(300);

impl Nodes {
    /// The question to ask, if this node's sudo wants a password that we lack.
    pub async fn password_needed(&self, node: &StepNode) -> Option<String> {
        let error = self.login.shell(node, ":", Connection::Shared).await.err()?;
        let mut findings = Findings::default();
        findings.add_failure(node, &error.into());
        Preflight::from(findings).asks
    }

    /// Runs each node's script over a new connection. Nodes that did not answer have a finding and no facts.
    pub async fn preflight(
        &self,
        snapshot: &Snapshot,
        scripts: Vec<(StepNode, Script)>,
    ) -> (Findings, BTreeMap<Text, Facts>) {
        let paced = futures::stream::iter(scripts).then(|next| async {
            tokio::time::sleep(BETWEEN_LOGINS).await;
            next
        });
        let look = |(node, script): (StepNode, Script)| async move {
            let text = script.text_with("check_machine");
            let answer = self.ask(&node, &text, tokio::io::empty(), Connection::Fresh, DEADLINE).await;
            (node, answer)
        };
        let mut answers: Vec<_> = paced.map(look).buffer_unordered(AT_ONCE).collect().await;
        answers.sort_by(|a, b| a.0.name.cmp(&b.0.name));

        let (mut findings, mut facts) = (Findings::default(), BTreeMap::new());
        for (node, answer) in answers {
            match answer {
                Err(error) => findings.add_failure(&node, &error),
                Ok(answer) => {
                    let found = findings.read(&node.name, &answer.output);
                    if let Err(error) = answer.succeeded() {
                        findings.add_failure(&node, &error);
                    } else {
                        findings.check_identity(snapshot, &node, &found);
                        facts.insert(node.name, found);
                    }
                }
            }
        }
        (findings, facts)
    }
}
