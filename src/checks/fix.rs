//! What to do about a finding: advice to read, commands that only look, and commands that change something.

use std::fmt;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::Text;

/// Steps are joined with `+`. It prints as text that is safe to paste into a shell, which is also its form in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fix(Vec<FixStep>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FixStep {
    /// Prose, or lines for a config file. Never for a shell, even where it mentions a command.
    Advice(String),
    /// It changes nothing in the cluster or on a node, though it may save what it reads.
    Inspect(ShellLine),
    /// It changes something, or opens an editor to do so.
    Action(ShellLine),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShellLine {
    pub text: String,
    /// Whether it is for the finding's nodes, and not for the operator's own machine.
    pub on_node: bool,
    runs: Runs,
}

/// When a paste may run a command that changes something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Runs {
    Always,
    First,
    ByHand,
}

impl ShellLine {
    fn new(text: impl Into<String>, on_node: bool) -> Self {
        Self { text: text.into(), on_node, runs: Runs::Always }
    }
}

impl Fix {
    pub fn advice(text: impl Into<String>) -> Self {
        let text = text.into();
        if text.is_empty() { Self::default() } else { Self(vec![FixStep::Advice(text)]) }
    }

    pub fn inspect(command: impl Into<String>) -> Self {
        Self(vec![FixStep::Inspect(ShellLine::new(command, false))])
    }

    pub fn action(command: impl Into<String>) -> Self {
        Self(vec![FixStep::Action(ShellLine::new(command, false))])
    }

    pub fn inspect_on_node(command: impl Into<String>) -> Self {
        Self(vec![FixStep::Inspect(ShellLine::new(command, true))])
    }

    pub fn action_on_node(command: impl Into<String>) -> Self {
        Self(vec![FixStep::Action(ShellLine::new(command, true))])
    }

    /// For a change that is right only once a person has checked what the advice says.
    pub fn by_hand(self) -> Self {
        self.with_commands(|command| command.runs = Runs::ByHand)
    }

    /// For an alternative to the change before it, or one that must wait for that to work.
    pub fn unless_after_a_change(self) -> Self {
        self.with_commands(|command| command.runs = Runs::First)
    }

    /// Gives kubectl and upkeel these flags, so that a paste does not go to whichever context is current.
    pub fn with_login(self, flags: &str) -> Self {
        let with_flags = |word: &str| match word {
            "kubectl" | "upkeel" if !flags.is_empty() => format!("{word} {flags}"),
            _ => word.to_owned(),
        };
        self.with_commands(|command| {
            let words = Vec::from_iter(command.text.split(' '));
            let before = std::iter::once("|").chain(words.iter().copied());
            let words = before.zip(&words).map(|(before, word)| match before {
                "|" | "&&" if !command.on_node => with_flags(word),
                _ => (*word).to_owned(),
            });
            command.text = Vec::from_iter(words).join(" ");
        })
    }

    fn with_commands(mut self, change: impl Fn(&mut ShellLine)) -> Self {
        for step in &mut self.0 {
            if let FixStep::Inspect(command) | FixStep::Action(command) = step {
                change(command);
            }
        }
        self
    }

    pub fn steps(&self) -> &[FixStep] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a fix that quotes a node: each step becomes one harmless line, without credentials.
    pub fn redacted(mut self) -> Self {
        for step in &mut self.0 {
            let (FixStep::Advice(text)
            | FixStep::Inspect(ShellLine { text, .. })
            | FixStep::Action(ShellLine { text, .. })) = step;
            *text = Text::redacted(&text).to_string();
        }
        self
    }
}

impl AddAssign for Fix {
    fn add_assign(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

impl Add for Fix {
    type Output = Self;
    fn add(mut self, later: Self) -> Self {
        self += later;
        self
    }
}

impl FromIterator<Fix> for Fix {
    fn from_iter<I: IntoIterator<Item = Fix>>(fixes: I) -> Self {
        fixes.into_iter().flat_map(|fix| fix.0).collect()
    }
}

impl FromIterator<FixStep> for Fix {
    fn from_iter<I: IntoIterator<Item = FixStep>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

/// A line of a fix as it is shown, printed and copied.
#[derive(Clone, Debug, PartialEq)]
pub enum FixLine {
    Comment(String),
    /// A paste runs it.
    Command(String),
    /// A command behind a `#`, for the operator to run when it is right.
    LeftOut(String),
}

impl fmt::Display for FixLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Comment(text) => write!(f, "# {text}"),
            Self::Command(text) => f.write_str(text),
            Self::LeftOut(text) => write!(f, "#   {text}"),
        }
    }
}

impl Fix {
    /// A paste runs every line at once. So a change is announced, and is left out if it depends on what came before.
    pub fn lines(&self) -> Vec<FixLine> {
        let mut lines = Vec::new();
        let (mut has_read, mut has_changed, mut announced) = (false, false, None);
        for step in &self.0 {
            let (command, is_action) = match step {
                FixStep::Advice(text) => {
                    lines.extend(text.lines().map(|line| FixLine::Comment(Text::redacted(line).to_string())));
                    announced = None;
                    continue;
                }
                FixStep::Inspect(command) => (command, false),
                FixStep::Action(command) => (command, true),
            };
            let text = Text::redacted(&command.text).to_string();
            let is_due = match command.runs {
                Runs::Always => !has_read,
                Runs::First => !has_read && !has_changed,
                Runs::ByHand => false,
            };
            let (heading, runs) = match is_action {
                _ if command.on_node => (Some("On the node:"), false),
                // A mask or a cut may have taken a closing quote.
                _ if text != command.text => (Some("Left out of a paste, as it is not shown whole:"), false),
                true if is_due => (Some("This makes a change:"), true),
                true => (Some("This makes a change, and a paste leaves it out:"), false),
                false => (None, true),
            };
            if std::mem::replace(&mut announced, heading) != heading {
                lines.extend(heading.map(|heading| FixLine::Comment(heading.into())));
            }
            has_read |= !is_action;
            has_changed |= is_action;
            lines.push(if runs { FixLine::Command(text) } else { FixLine::LeftOut(text) });
        }
        lines
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.lines().iter().map(ToString::to_string)).join("\n"))
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A stored fix is only a record. It comes back as advice, so that nothing read from a file passes for a command.
impl<'de> Deserialize<'de> for Fix {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = String::deserialize(deserializer)?;
        Ok(stored.lines().map(|line| Self::advice(line.strip_prefix("# ").unwrap_or(line))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn run_by_a_paste(fix: &Fix) -> Vec<String> {
        fix.to_string().lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
    }

    #[test]
    fn a_paste_makes_no_change_that_depends_on_a_reading_a_choice_or_another_machine() {
        let (change, other) = (|| Fix::action("a"), || Fix::action("b"));
        assert_eq!(
            (Fix::advice("Do\nit.") + change() + other()).to_string(),
            "# Do\n# it.\n# This makes a change:\na\nb"
        );
        assert_eq!(run_by_a_paste(&(Fix::inspect("ls") + change())), ["ls"]);
        assert_eq!(run_by_a_paste(&(change().unless_after_a_change() + other().unless_after_a_change())), ["a"]);
        for left_out in [change().by_hand(), Fix::action_on_node("a"), Fix::inspect_on_node("a"), Fix::action("a\nb")] {
            assert!(run_by_a_paste(&left_out).is_empty(), "{left_out}");
        }
    }

    #[test]
    fn a_stored_fix_comes_back_as_comments() {
        let fix = Fix::advice("Look.") + Fix::inspect("ls");
        assert_eq!(json!(fix), "# Look.\nls");
        for stored in [json!(fix), json!("Look.\nls")] {
            assert_eq!(Fix::deserialize(stored).unwrap().to_string(), "# Look.\n# ls");
        }
        assert!(Fix::deserialize(json!("")).unwrap().is_empty());
    }

    #[test]
    fn each_command_of_a_line_goes_to_the_cluster_that_was_checked() {
        let fix = Fix::action("kubectl get a | kubectl replace -f - && kubectl patch a") + Fix::inspect("upkeel plan");
        assert_eq!(
            run_by_a_paste(&fix.with_login("--context x")),
            [
                "kubectl --context x get a | kubectl --context x replace -f - && kubectl --context x patch a",
                "upkeel --context x plan"
            ]
        );
    }
}
