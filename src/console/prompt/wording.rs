//! What each prompt says.

use super::kind::{MissingInput, PromptKind};
use crate::console::facts::Facts;
use crate::console::keys::KeyAction;
use crate::model::Text;

pub struct Wording {
    pub title: String,
    pub explanation: String,
    pub hint: String,
    /// What Enter does.
    pub verb: &'static str,
}

pub fn wording(facts: &Facts, kind: &PromptKind) -> Wording {
    let words = |title: &str, explanation: &str, hint: &str, verb| Wording {
        title: title.into(),
        explanation: explanation.into(),
        hint: hint.into(),
        verb,
    };
    let by_name = |title: &str, explanation: &str, name: &Text, verb| {
        words(title, &format!("{explanation}\nType {name} to confirm."), "", verb)
    };
    let context = &facts.view.identity.context;
    match kind {
        PromptKind::Target(suggested) => words(
            "Upgrade to which version?",
            "Write it as v1.34.3, or as 1.34 for that minor's latest patch.",
            &suggested.as_ref().map(|version| format!("Enter alone plans {version}")).unwrap_or_default(),
            "show the plan",
        ),
        PromptKind::Search => words("Search", "", "", "keep"),
        PromptKind::Filter(_) => words("Filter", "", "", "keep"),
        PromptKind::Password(asked, _) => {
            words("Password", &format!("{asked}\nIt is kept only in memory."), "", "send")
        }
        PromptKind::WaiveFinding(finding) => {
            words(&format!("Waive {}", finding.id), &finding.title, "the reason, for the record", "waive")
        }
        PromptKind::Answer(_, MissingInput::Count(most)) => words(
            "Approve how many workers?",
            "One at a time, from this one. It ends at a hold or a new decision.",
            &format!("all {most}, or type a number"),
            "",
        ),
        PromptKind::Answer(_, MissingInput::Reason) => {
            words("Waive", "The run goes on in spite of what holds it.", "the reason, for the record", "next")
        }
        PromptKind::Answer(_, MissingInput::ApprovalToWaive(reason)) => {
            words("Waive, and let the run go on?", &format!("The reason: {}", Text::new(reason)), "", "")
        }
        PromptKind::Answer(_, MissingInput::Selector(_)) => words(
            "Keep pods through the drain",
            &format!(
                "Pods with these labels stay running, here and on the nodes to come.\n\
                 A lone - takes every selector back, and {} at the run lists them.",
                facts.key(KeyAction::Exemptions)
            ),
            "app=cache,tier!=web",
            "keep them",
        ),
        PromptKind::Answer(_, MissingInput::NodeName { node, caution, .. }) => {
            by_name(caution.title, caution.consequence, node, caution.verb)
        }
        PromptKind::ApplyFix(title) => by_name("Apply this fix", &format!("{title}."), context, "apply"),
        PromptKind::TakeOver => by_name("Take over", "This is another operator's run.", context, "take over"),
        PromptKind::Abandon => by_name(
            "Abandon",
            "The run's own cordons and marks are undone. No version is put back.",
            context,
            "abandon",
        ),
        PromptKind::Quit => {
            let state = facts.live_run().and_then(|run| run.if_left.as_deref()).unwrap_or("a step may have begun");
            let after = if facts.view.rehearsal { "A rehearsal is not kept." } else { "The run can be resumed." };
            words("Quit now?", &format!("If you quit, {state}. {after}"), "", "")
        }
    }
}
