//! `[drivers.hooks]`: which hooks there are, and the steps that each belongs to.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::drivers::{HookPoint, Proof, Step};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Hooks {
    pub before_drain: Option<Hook>,
    pub after_drain: Option<Hook>,
    pub before_uncordon: Option<Hook>,
    pub verify: Option<Hook>,
    pub after_soak: Option<Hook>,
    pub on_abandon: Option<Hook>,
}

/// Written as a command line alone, or as a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields, rename_all = "kebab-case")]
pub struct Hook {
    pub run: String,
    #[serde(default)]
    pub on: RunsOn,
    /// It is done only once the node has started again.
    #[serde(default)]
    pub reboots: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunsOn {
    #[default]
    Bastion,
    Node,
}

impl Serialize for Hook {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct LineOrTable;
        impl<'de> de::Visitor<'de> for LineOrTable {
            type Value = Hook;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a command line, or a table with `run`")
            }
            fn visit_str<E>(self, line: &str) -> Result<Hook, E> {
                Ok(Hook { run: line.into(), ..Hook::default() })
            }
            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Hook, A::Error> {
                Hook::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        let hook = deserializer.deserialize_any(LineOrTable)?;
        if hook.run.trim().is_empty() {
            return Err(de::Error::custom("the hook's command is empty, so it would always pass"));
        }
        if hook.reboots && hook.on != RunsOn::Node {
            return Err(de::Error::custom("`reboots` needs `on = \"node\"`"));
        }
        Ok(hook)
    }
}

impl Hooks {
    /// In the order in which they run.
    pub fn all(&self) -> impl Iterator<Item = (HookPoint, &Hook)> {
        let Self { before_drain, after_drain, before_uncordon, verify, after_soak, on_abandon } = self;
        let all = [
            (HookPoint::BeforeDrain, before_drain),
            (HookPoint::AfterDrain, after_drain),
            (HookPoint::BeforeUncordon, before_uncordon),
            (HookPoint::Verify, verify),
            (HookPoint::AfterSoak, after_soak),
            (HookPoint::OnAbandon, on_abandon),
        ];
        all.into_iter().filter_map(|(point, hook)| Some((point, hook.as_ref()?)))
    }

    pub fn on_nodes(&self) -> impl Iterator<Item = HookPoint> {
        self.all().filter(|(_, hook)| hook.on == RunsOn::Node).map(|(point, _)| point)
    }

    /// Whether any runs while a node is out of service, and so could be all that a roll does.
    pub fn do_work(&self) -> bool {
        self.before_drain.is_some() || self.after_drain.is_some() || self.before_uncordon.is_some()
    }

    /// A node that is visited twice gets its hooks once, on the visit that drains it. `verify` guards every change.
    pub fn of<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = (HookPoint, &'a Hook)> {
        self.all().filter(|(point, hook)| {
            let has_place = hook.on == RunsOn::Bastion || step.node.is_some();
            let guards = matches!(point, HookPoint::Verify | HookPoint::OnAbandon) && step.proof != Proof::Itself;
            has_place && (step.drains || guards)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_hook_is_a_line_or_a_table_and_survives_storage() {
        let hooks: Hooks =
            toml::from_str("verify = 'a'\nafter-drain = { run = 'b', on = 'node', reboots = true }").unwrap();
        assert_eq!(hooks.verify, Some(Hook { run: "a".into(), on: RunsOn::Bastion, reboots: false }));
        assert_eq!(hooks.after_drain, Some(Hook { run: "b".into(), on: RunsOn::Node, reboots: true }));
        assert_eq!(serde_json::from_value::<Hooks>(serde_json::to_value(&hooks).unwrap()).unwrap(), hooks);
    }

    #[test]
    fn a_mistaken_hook_is_refused() {
        for (text, says) in [
            ("verfy = 'a'", "verfy"),
            ("verify = { run = 'a', one = 'node' }", "one"),
            ("verify = { on = 'node' }", "run"),
            ("verify = ' '", "empty"),
            ("verify = { run = 'a', reboots = true }", "needs"),
        ] {
            let error = toml::from_str::<Hooks>(text).unwrap_err();
            assert!(error.message().contains(says), "{error}");
        }
    }

    proptest! {
        #[test]
        fn a_hook_reads_alike_as_a_line_or_a_table_unless_it_is_blank_or_reboots_the_bastion(
            run in r#"[ a"'\\\n]{0,4}"#, on in "bastion|node", reboots: bool,
        ) {
            let read = |value| serde_json::from_value::<Hook>(value).ok();
            prop_assert_eq!(read(serde_json::json!(run)), read(serde_json::json!({"run": run})));
            let hook = read(serde_json::json!({"run": run, "on": on, "reboots": reboots}));
            prop_assert_eq!(hook.is_some(), run.contains(['a', '"', '\'', '\\']) && (on == "node" || !reboots));
            prop_assert_eq!(read(serde_json::json!(hook)), hook);
        }
    }
}
