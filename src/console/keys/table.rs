//! Every tab and action, described once. Dispatch, the footer, the help and the config's names all come from here.

use strum::IntoEnumIterator;

use crate::run::{Choice, RequiredInput};

macro_rules! tabs {
    ($($tab:ident $name:literal),*) => {
        /// A screen that has a tab in the header.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum Tab {#[default] $($tab),*}

        impl Tab {
            pub const ALL: &[Self] = &[$(Self::$tab),*];

            pub fn name(self) -> &'static str {
                match self {$(Self::$tab => $name),*}
            }

            /// The action of the same name, which shows it.
            pub fn action(self) -> KeyAction {
                match self {$(Self::$tab => KeyAction::$tab),*}
            }
        }
    };
}

tabs!(Nodes "Nodes", Findings "Findings", Plan "Plan", Run "Run", AddOns "Add-ons");

macro_rules! groups {
    ($($group:ident $title:literal;)*) => {
        /// Where an action can apply, and a section of the help. Two actions may share a key only if they share no
        /// group.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum KeyGroup {$($group),*}

        impl KeyGroup {
            pub const ALL: &[Self] = &[$(Self::$group),*];

            pub fn title(self) -> &'static str {
                match self {$(Self::$group => $title),*}
            }
        }
    };
}

groups! {
    Nodes "Nodes";
    Findings "Findings";
    Plan "Plan, once Tab has left the name";
    Approval "Run: an approval prompt, or a step";
    Hold "Run: a hold";
    Exemptions "Drain exemptions";
    Details "Details, and a hold's pods";
    Logs "A log, or the run so far";
    Picker "Themes and contexts";
    Everywhere "Everywhere";
}

pub struct ActionSpec {
    pub action: KeyAction,
    /// As the config file writes it.
    pub name: &'static str,
    pub keys: &'static [&'static str],
    pub groups: &'static [KeyGroup],
    pub help: &'static str,
}

impl ActionSpec {
    /// Whether both can apply at once, and so cannot share a key.
    pub fn meets(&self, other: &Self) -> bool {
        [self, other].iter().any(|either| either.groups.contains(&KeyGroup::Everywhere))
            || other.groups.iter().any(|group| self.groups.contains(group))
    }
}

macro_rules! actions {
    ($($action:ident $name:literal $keys:tt in $($group:ident)|+: $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum KeyAction {$($action),*}

        pub const TABLE: &[ActionSpec] = &[$(
            ActionSpec { action: KeyAction::$action, name: $name, keys: &$keys, groups: &[$(KeyGroup::$group),+], help: $help }
        ),*];
    };
}

actions! {
    Up "up" ["up", "k"] in Everywhere: "move up";
    Down "down" ["down", "j"] in Everywhere: "move down";
    PageUp "page-up" ["pageup", "ctrl-b", "ctrl-u"] in Everywhere: "a page up";
    PageDown "page-down" ["pagedown", "ctrl-f", "ctrl-d"] in Everywhere: "a page down";
    Top "top" ["home", "g"] in Everywhere: "to the top";
    Bottom "bottom" ["end", "G"] in Everywhere: "to the bottom";
    Open "open" ["enter", "space"] in Everywhere: "open, fold or switch what the cursor is on";
    Back "back" ["esc"] in Everywhere: "dismiss an error, clear a filter, or go back";
    Nodes "nodes" ["1"] in Everywhere: "the Nodes screen";
    Findings "findings" ["2"] in Everywhere: "the Findings screen";
    Plan "plan" ["3"] in Everywhere: "the Plan screen";
    Run "run" ["4"] in Everywhere: "the Run screen";
    AddOns "add-ons" ["5"] in Everywhere: "the Add-ons screen";
    Upgrade "upgrade" ["u"] in Everywhere: "plan an upgrade; this changes nothing";
    Roll "roll" ["U"] in Everywhere: "plan a roll, with no change of version";
    Resume "resume" ["R"] in Everywhere: "resume or take over the unfinished run";
    Abandon "abandon" ["A"] in Everywhere: "abandon the unfinished run";
    Theme "theme" ["T"] in Everywhere: "choose a theme";
    Context "context" ["C"] in Everywhere: "choose another context";
    Story "story" ["i"] in Everywhere: "in a demo: the incident, and its way out";
    Redraw "redraw" ["ctrl-l"] in Everywhere: "draw the screen afresh";
    Help "help" ["?"] in Everywhere: "show the keys";
    Quit "quit" ["q"] in Everywhere: "quit; it asks first if a node is in progress";

    Approve "approve" ["y"] in Approval | Hold: "approve what is shown; the key must stand alone";
    ApproveNext "approve-next" ["a"] in Approval: "approve the next N workers while all is healthy";
    Commands "commands" ["c"] in Approval: "show every command and pod of this step";
    CheckAgain "check-again" ["c"] in Hold | Plan: "check again";
    Retry "retry" ["r"] in Hold: "run the step again";
    RollBack "roll-back" ["b"] in Hold: "put the node's previous version back";
    Waive "waive" ["w"] in Hold | Plan: "waive the finding, with a reason";
    Park "park" ["p"] in Hold: "leave this worker cordoned, and go on";
    Defer "defer" ["d"] in Approval | Hold: "put this node off until later";
    SkipDrain "skip-drain" ["n"] in Approval | Hold: "no drain: leave this node's pods running";
    Keep "keep" ["e"] in Approval | Hold: "keep pods through the drain, by label";
    Stop "stop" ["s"] in Approval | Hold: "stop at the next safe point";

    History "history" ["H"] in Approval | Hold: "all that has happened in the run";
    Pods "pods" ["P"] in Approval | Hold: "the pods at issue, with their events and logs";
    KubeletJournal "kubelet-journal" ["K"] in Approval | Hold: "the journal of the node's kubelet";
    RuntimeJournal "runtime-journal" ["O"] in Approval | Hold: "the journal of its container runtime";
    Shell "shell" ["S"] in Approval | Hold: "a shell on the node; it withdraws an advance approval";
    Withdraw "withdraw" ["W"] in Approval: "withdraw the advance approval; this node goes on";
    Exemptions "exemptions" ["E"] in Approval | Hold: "list the drain's exemptions, to end one";
    Remove "remove" ["x"] in Exemptions: "end the exemption, for the nodes not yet approved";

    GroupBy "group-by" ["b"] in Nodes: "group by role, pool or zone";
    Select "select" ["m"] in Nodes: "select the worker or group, to plan for those alone";
    Search "search" ["/"] in Plan: "show only the rows that match";
    PreviousLog "previous-log" ["p"] in Details: "the log of the pod's previous run";
    Switch "switch" ["tab"] in Nodes | Plan | Logs: "to the other pane, or the next container";
    Fold "fold" ["left", "h"] in Nodes | Logs: "fold the group, or scroll left";
    Unfold "unfold" ["right"] in Nodes | Logs: "unfold the group, or scroll right";
    Filter "filter" ["/"] in Nodes | Findings | Logs | Picker: "filter, or search the log";
    Logs "logs" ["l"] in Nodes | Findings | Details | Hold: "the log of the pod, or of the failing pod here";
    Copy "copy" ["c"] in Findings | Details | Logs: "copy the fix, commands or log to the clipboard";

    Fix "fix" ["f"] in Nodes | Findings | Plan | Approval | Hold | Details: "the fixes that upkeel can apply, or undo";

    Version "version" ["v"] in Plan: "choose another version";
    Earlier "earlier" ["K"] in Plan: "take this node earlier";
    Later "later" ["J"] in Plan: "take this node later";
    LeaveOut "leave-out" ["x"] in Plan: "leave these workers out, or take them back in";
    Password "password" ["p"] in Plan: "give the password that the nodes ask for";

    Follow "follow" ["f"] in Logs: "follow the end of the log";
    Wrap "wrap" ["w"] in Logs: "wrap long lines";
    Previous "previous" ["p"] in Logs: "the log of the container's previous run";
    NextMatch "next-match" ["n"] in Logs: "the next match";
    PreviousMatch "previous-match" ["N"] in Logs: "the match before";
}

impl KeyAction {
    pub fn of(choice: Choice) -> Self {
        match choice {
            Choice::Approve => Self::Approve,
            Choice::ApproveNext => Self::ApproveNext,
            Choice::Defer => Self::Defer,
            Choice::Stop => Self::Stop,
            Choice::CheckAgain => Self::CheckAgain,
            Choice::Retry | Choice::RetryUnchecked => Self::Retry,
            Choice::RollBack => Self::RollBack,
            Choice::Waive => Self::Waive,
            Choice::Park => Self::Park,
            Choice::SkipDrain => Self::SkipDrain,
            Choice::Keep => Self::Keep,
        }
    }

    /// The answer that it gives. Of the two retries, the one that needs no name.
    pub fn choice(self) -> Option<Choice> {
        Choice::iter().find(|choice| Self::of(*choice) == self)
    }

    /// Whether a run can be driven without it. Its default key yields to any action that the config gives that key.
    pub fn is_optional(self) -> bool {
        use KeyAction::*;
        matches!(
            self,
            AddOns
                | Fix
                | History
                | Pods
                | KubeletJournal
                | RuntimeJournal
                | Shell
                | Withdraw
                | Exemptions
                | Remove
                | GroupBy
                | Select
                | Search
                | PreviousLog
        )
    }

    /// Whether it lets something happen to a node, and so may not be bound to a key that is pressed from habit.
    pub fn is_consent(self) -> bool {
        let is_consent =
            |needs| matches!(needs, RequiredInput::Consent | RequiredInput::Count | RequiredInput::SpellingOut(_));
        self.choice().is_some_and(|choice| is_consent(choice.spec().needs))
    }
}
