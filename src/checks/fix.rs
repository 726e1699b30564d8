//! What to do about a finding: advice to read, commands that only look, and commands that change something.

use std::fmt;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::Text;

/// Steps are joined with `+`, and printed one a line. That text is also its form in JSON.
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
    /// Whether it is printed at the end of the line before it.
    inline: bool,
}

impl ShellLine {
    fn new(text: impl Into<String>, on_node: bool) -> Self {
        Self { text: text.into(), on_node, inline: false }
    }
}

impl FixStep {
    fn text(&self) -> &str {
        match self {
            Self::Advice(text) => text,
            Self::Inspect(line) | Self::Action(line) => &line.text,
        }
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

    /// Has its command end the line of the advice before it, as in `Run: dpkg --configure -a`.
    pub fn inline(mut self) -> Self {
        if let Some(FixStep::Inspect(line) | FixStep::Action(line)) = self.0.first_mut() {
            line.inline = true;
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

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            let separator = match step {
                _ if index == 0 => "",
                FixStep::Inspect(line) | FixStep::Action(line) if line.inline => " ",
                _ => "\n",
            };
            write!(f, "{separator}{}", step.text())?;
        }
        Ok(())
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
        String::deserialize(deserializer).map(Self::advice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_fix_is_stored_as_it_is_printed_and_comes_back_as_advice() {
        let fix = Fix::advice("Look.") + Fix::inspect("ls") + Fix::advice("Run:") + Fix::action("rm x").inline();
        assert_eq!(json!(fix), "Look.\nls\nRun: rm x");
        assert_eq!(Fix::deserialize(json!(fix)).unwrap(), Fix::advice(fix.to_string()));
        assert!(Fix::deserialize(json!("")).unwrap().is_empty());
    }
}
