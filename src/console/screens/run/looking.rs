//! Looking around during a run, and steering it. None of these answers a question.

use super::exemptions::Exemptions;
use super::pods::{PodsAtIssue, workloads_at_issue};
use crate::console::effect::UiEffect;
use crate::console::facts::Facts;
use crate::console::keys::KeyAction;
use crate::console::panes::{node, wording};
use crate::console::screen::{AvailableAction, Intent};
use crate::console::screens::logs;
use crate::console::widgets::Line;
use crate::drivers::NodeService;
use crate::model::text::count;
use crate::model::{Key, Text};
use crate::run::{Asked, Command, Steering};

const KEYS: [KeyAction; 7] = [
    KeyAction::History,
    KeyAction::Pods,
    KeyAction::KubeletJournal,
    KeyAction::RuntimeJournal,
    KeyAction::Shell,
    KeyAction::Exemptions,
    KeyAction::Withdraw,
];

fn current_node(facts: &Facts) -> Option<&Text> {
    let held = facts.hold().and_then(|hold| hold.node.as_ref());
    held.or_else(|| facts.live_run()?.current_step()?.node.as_ref())
}

/// The pod whose log tells most about a hold.
pub fn failing_pod(facts: &Facts) -> Option<Key> {
    let node = current_node(facts);
    let workloads = workloads_at_issue(facts, node);
    let pods = workloads.iter().flat_map(|workload| facts.view.snapshot.pods_of(workload));
    let failing = pods.filter(|pod| pod.failure(facts.now).is_some() || pod.status.phase == "Failed");
    let nearest = failing.min_by_key(|pod| pod.node() != node).map(|pod| pod.metadata.key());
    nearest.or_else(|| node::failing_on(facts, node?))
}

/// The footer is for the answers, so these are named on the edge of the run's box.
pub fn offers() -> impl Iterator<Item = AvailableAction> {
    KEYS.into_iter().map(KeyAction::hidden)
}

/// The most useful first.
pub fn hints(facts: &Facts) -> Vec<Line> {
    use KeyAction::{Commands, Exemptions, History, KubeletJournal, Pods, RuntimeJournal, Shell};
    let Some(run) = facts.live_run() else { return Vec::new() };
    let kept = count(run.drain.keep.len(), "exemption");
    let mut hints = match facts.question().map(|open| &open.about) {
        Some(Asked::Hold(_)) => {
            vec![
                (Pods, "pods"),
                (KubeletJournal, "kubelet"),
                (RuntimeJournal, "runtime"),
                (Shell, "shell"),
                (History, "history"),
            ]
        }
        Some(Asked::Approval(_)) => vec![(Commands, "show all"), (History, "history"), (Pods, "pods")],
        None => vec![(Pods, "pods"), (KubeletJournal, "kubelet"), (RuntimeJournal, "runtime"), (Shell, "shell")],
    };
    hints.retain(|(action, _)| {
        current_node(facts).is_some() || ![KubeletJournal, RuntimeJournal, Shell].contains(action)
    });
    hints.extend((!run.drain.keep.is_empty()).then_some((Exemptions, kept.as_str())));
    wording::hints(facts, hints)
}

/// `None` if the action is none of these.
pub fn act(facts: &Facts, action: KeyAction) -> Option<Vec<Intent>> {
    if action == KeyAction::History {
        return facts.view.run.as_ref().map(|_| vec![Intent::OpenEventLog]);
    }
    let run = facts.live_run().filter(|_| KEYS.contains(&action))?;
    Some(match (action, current_node(facts)) {
        (KeyAction::Pods, node) => vec![Intent::open(PodsAtIssue::new(facts, node))],
        (KeyAction::Exemptions, _) => vec![Intent::open(Exemptions::default())],
        // The view may not show an approval yet that has just been given.
        (KeyAction::Withdraw, _) if run.approved_ahead == 0 && facts.is_settled() => {
            vec![Intent::say("No node is approved in advance.")]
        }
        (KeyAction::Withdraw, _) => vec![
            Intent::send(Command::Steer(Steering::WithdrawAdvanceApproval)),
            Intent::say("Withdrawn. The node in progress goes on, and the next is asked about."),
        ],
        (_, None) => vec![Intent::say("The run is on no node just now.")],
        (KeyAction::KubeletJournal, Some(node)) => logs::open_journal(node, NodeService::Kubelet),
        (KeyAction::RuntimeJournal, Some(node)) => logs::open_journal(node, NodeService::Runtime),
        (_, Some(node)) => {
            vec![
                Intent::send(Command::Steer(Steering::OpenShell(node.clone()))),
                Intent::Perform(UiEffect::Shell(node.clone())),
            ]
        }
    })
}
