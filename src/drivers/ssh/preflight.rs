//! Looks at every node at once.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;

use super::findings::shared_boot_ids;
use super::login::Connection;
use super::{NodeFacts, NodeFindings, Ssh};
use crate::drivers::script::Script;
use crate::drivers::{Preflight, Step, StepNode};
use crate::model::{Snapshot, Text};

const AT_ONCE: usize = 32;
const DEADLINE: Duration = Duration::from_secs(300);

impl Ssh {
    /// Logs in to a step's machine, to learn whether it wants a password and whether it is the node at all.
    pub async fn check_login(&self, snapshot: &Snapshot, step: &Step) -> Preflight {
        let Ok(host) = step.host() else { return Preflight::default() };
        self.preflight(snapshot, vec![(host, Script::new("login", &[]))]).await.0.into()
    }

    /// Runs each node's script over a new connection. Nodes that did not answer have a finding and no facts.
    pub async fn preflight(
        &self,
        snapshot: &Snapshot,
        scripts: Vec<(StepNode, Script)>,
    ) -> (NodeFindings, BTreeMap<Text, NodeFacts>) {
        let inspect = |(node, script): (StepNode, Script)| async move {
            let text = script.text_with("check_machine");
            let answer = self.ask(&node, &text, tokio::io::empty(), Connection::Fresh, DEADLINE).await;
            (node, answer)
        };
        let mut answers: Vec<_> = futures::stream::iter(scripts).map(inspect).buffer_unordered(AT_ONCE).collect().await;
        answers.sort_by(|a, b| a.0.name.cmp(&b.0.name));

        let (mut findings, mut facts) = (NodeFindings::default(), BTreeMap::new());
        let shared_boot_ids = shared_boot_ids(snapshot);
        for (node, answer) in answers {
            match answer {
                Err(error) => findings.add_failure(&node, &error),
                Ok(answer) => {
                    let found = findings.read(&node.name, &answer.output);
                    if let Err(error) = answer.succeeded() {
                        findings.add_failure(&node, &error);
                    } else {
                        findings.check_identity(snapshot, &shared_boot_ids, &node, &found);
                        facts.insert(node.name, found);
                    }
                }
            }
        }
        (findings, facts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::cluster;

    /// The real ssh, through a slow jump host that counts who is waiting. It drops each first try, and refuses the
    /// next.
    #[tokio::test]
    async fn a_jump_host_never_has_ten_logins_under_way_and_one_that_it_drops_is_tried_again() {
        let directory = tempfile::tempdir().unwrap();
        let (config, jump) = (directory.path().join("config"), directory.path().join("jump"));
        let count = r#"cd "${0%/*}"; : >"waiting-$1"; ls waiting-* 2>/dev/null | wc -l >>counts; sleep 2; rm "waiting-$1"
            mkdir "dropped-$1" 2>/dev/null || echo 'No route to host' >&2"#;
        std::fs::write(&jump, count).unwrap();
        std::fs::write(&config, format!("ProxyCommand sh {} %h\n", jump.display())).unwrap();
        let template = StepNode::from(cluster(&[("w", "v1.33.4")]).node("w").unwrap());
        let node = |n| StepNode { name: format!("w{n}").into(), address: Text::default(), ..template.clone() };
        let scripts = (0..16).map(|n| (node(n), Script::new("test", &[":"]))).collect();
        Ssh::new(Default::default(), Some(config), directory.path()).preflight(&Snapshot::default(), scripts).await;

        let counts = std::fs::read_to_string(directory.path().join("counts")).unwrap();
        let counts: Vec<usize> = counts.split_whitespace().map(|count| count.parse().unwrap()).collect();
        assert!(counts.len() == 32 && (2..10).contains(counts.iter().max().unwrap()), "{counts:?}");
    }
}
