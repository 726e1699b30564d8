//! From the config file's text to its layers, or to one sentence on what is wrong and where.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::advice::{unknown_key, why_waiver_does_nothing};
use super::{Config, FLAGS_ONLY, Layer};
use crate::model::Text;
use crate::model::encoding::with_unix_newlines;
use crate::model::time::parse_duration;

/// The only version of the file so far. A file that names none is of this one.
const VERSION: &str = "1";

/// It never quotes the line, which may hold a credential.
#[derive(Debug)]
pub struct BadLine {
    line: usize,
    what: String,
}

impl fmt::Display for BadLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.what)
    }
}

pub fn layers(text: &str) -> Result<Vec<Layer>, BadLine> {
    // A carriage return would otherwise stay in a hook of several lines, and end up in its commands.
    let text = &with_unix_newlines(text);
    let reader = ConfigReader { text };
    let mut top = DeTable::parse(text).map_err(|error| reader.explain_syntax(&error))?.into_inner();
    if let Some(version) = top.remove("version")
        && as_typed(version.get_ref()) != Some(VERSION)
    {
        return Err(reader.fault(&version, format!("this upkeel reads only `version = {VERSION}`")));
    }
    let mut contexts: Vec<_> = match top.remove("contexts") {
        Some(contexts) => reader.table(contexts)?.into_iter().collect(),
        None => Vec::new(),
    };
    contexts.sort_by_key(|(name, _)| (!name.get_ref().contains(['*', '?']), name.span().start));

    let mut layers = vec![reader.layer(None, top)?];
    for (name, settings) in contexts {
        layers.push(reader.layer(Some(name.into_inner().into_owned()), reader.table(settings)?)?);
    }
    Ok(layers)
}

/// Text, or a whole number as it was written.
fn as_typed<'a>(value: &'a DeValue<'_>) -> Option<&'a str> {
    value.as_str().or_else(|| Some(value.as_integer()?.as_str()))
}

fn reading<'i>(table: &DeTable<'i>) -> Deserializer<'i> {
    Deserializer::from(Spanned::new(0..0, table.clone()))
}

/// The path of the table that has a key at this offset of the text.
fn section_at(table: &DeTable<'_>, offset: usize) -> Option<Vec<String>> {
    table.iter().find_map(|(key, value)| {
        if key.span().contains(&offset) {
            return Some(Vec::new());
        }
        let inner = match value.get_ref() {
            DeValue::Array(items) => items.iter().find_map(|item| section_at(item.get_ref().as_table()?, offset)),
            value => section_at(value.as_table()?, offset),
        };
        Some([vec![key.get_ref().to_string()], inner?].concat())
    })
}

struct ConfigReader<'a> {
    text: &'a str,
}

impl ConfigReader<'_> {
    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
    }

    fn fault<T>(&self, at: &Spanned<T>, what: String) -> BadLine {
        BadLine { line: self.line_at(at.span().start), what }
    }

    fn table<'i>(&self, value: Spanned<DeValue<'i>>) -> Result<DeTable<'i>, BadLine> {
        let fault = self.fault(&value, "a context's settings go under [contexts.NAME]".into());
        match value.into_inner() {
            DeValue::Table(table) => Ok(table),
            _ => Err(fault),
        }
    }

    fn layer(&self, context: Option<String>, mut table: DeTable<'_>) -> Result<Layer, BadLine> {
        for (key, instead) in FLAGS_ONLY {
            if let Some(value) = table.get("run").and_then(|run| run.get_ref().get(key)) {
                return Err(self.fault(value, format!("`run.{key}` cannot be set here: {instead}")));
            }
        }
        let mut lines = BTreeMap::new();
        self.prepare(&mut table, &[], &mut lines);
        Config::deserialize(reading(&table)).map_err(|error| self.explain_setting(&error, &table))?;
        let mut warnings = self.doubtful_waivers(&table);
        self.drop_zero_timeouts(&mut table, &mut warnings);
        let values = Value::deserialize(reading(&table)).map_err(|error| self.explain(&error))?;
        Ok(Layer { context, values, lines, warnings })
    }

    fn doubtful_waivers(&self, table: &DeTable<'_>) -> Vec<BadLine> {
        let waivers = table.get("checks").and_then(|checks| checks.get_ref().get("waivers")?.get_ref().as_array());
        let fields = |name| waivers.into_iter().flat_map(|all| all.iter()).filter_map(move |it| it.get_ref().get(name));
        let idle = fields("id").filter_map(|id| Some(self.fault(id, why_waiver_does_nothing(id.get_ref().as_str()?)?)));
        let blank = fields("reason").filter(|it| it.get_ref().as_str().is_some_and(|text| text.trim().is_empty()));
        idle.chain(blank.map(|reason| self.fault(reason, "this waiver has no reason for the record".into()))).collect()
    }

    /// kubectl reads a zero timeout as none, while here it would hold the run at once.
    fn drop_zero_timeouts(&self, table: &mut DeTable<'_>, warnings: &mut Vec<BadLine>) {
        let mut zeros = Vec::new();
        for (key, value) in table.iter_mut() {
            let is_zero =
                as_typed(value.get_ref()).is_some_and(|text| parse_duration(text).is_ok_and(|it| it.is_zero()));
            if let DeValue::Table(table) = value.get_mut() {
                self.drop_zero_timeouts(table, warnings);
            } else if is_zero && key.get_ref().ends_with("-timeout") {
                zeros.push(key.clone());
            }
        }
        for key in zeros {
            let what = "is ignored: every wait has a deadline, so give a long one, such as 12h";
            warnings.push(self.fault(&key, format!("a `{}` of zero {what}", Text::new(key.get_ref()))));
            table.remove(&key);
        }
    }

    /// Notes each key's line, and turns TOML's own dates into the text that settings expect.
    fn prepare(&self, table: &mut DeTable<'_>, parent: &[String], lines: &mut BTreeMap<Vec<String>, usize>) {
        for (key, value) in table.iter_mut() {
            let path = [parent, &[key.get_ref().to_string()]].concat();
            lines.entry(path.clone()).or_insert_with(|| self.line_at(key.span().start));
            let value = value.get_mut();
            match value {
                DeValue::Datetime(date) => *value = DeValue::String(date.to_string().into()),
                DeValue::Table(table) => self.prepare(table, &path, lines),
                DeValue::Array(items) => {
                    for item in items.iter_mut() {
                        if let DeValue::Table(table) = item.get_mut() {
                            self.prepare(table, &path, lines);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Text that was copied from a page looks right, and the parser's own words would not show what is wrong.
    fn explain_syntax(&self, error: &toml::de::Error) -> BadLine {
        let mut fault = self.explain(error);
        let line = self.text.lines().nth(fault.line - 1).unwrap_or_default();
        if line.contains(['\u{a0}', '“', '”', '‘', '’']) {
            fault.what += ". The line has a no-break space or a curly quote: type a plain one";
        }
        fault
    }

    fn explain_setting(&self, error: &toml::de::Error, table: &DeTable<'_>) -> BadLine {
        let mut fault = self.explain(error);
        // toml keeps nothing of serde's error but its message, which has the key and then the known ones in backticks.
        let mut names = error.message().split('`').skip(1).step_by(2);
        if error.message().starts_with("unknown field")
            && let Some(key) = names.next()
            && let Some(section) = error.span().and_then(|span| section_at(table, span.start))
        {
            fault.what = unknown_key(&section.join("."), key, &names.collect::<Vec<_>>());
        }
        fault
    }

    fn explain(&self, error: &toml::de::Error) -> BadLine {
        let line = self.line_at(error.span().map_or(0, |span| span.start));
        BadLine { line, what: Text::redacted(error.message()).to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn fault(text: &str) -> String {
        layers(text).unwrap_err().to_string()
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_the_way_out() {
        for (text, said) in [
            ("[run]\n\nsaok = '1m'", "line 3: unknown key `saok`. Did you mean `soak`?"),
            ("[run]\ndrain_timeout = '1m'", "line 2: unknown key `drain_timeout`. Did you mean `drain-timeout`?"),
            ("[contexts.other.run]\nsoack = '1m'", "line 2: unknown key `soack`. Did you mean `soak`?"),
            ("[context.prod]", "line 1: unknown key `context`. Did you mean `contexts`?"),
            ("soak = '1m'", "line 1: unknown key `soak`. It belongs under [run]"),
            ("[run]\nread-only = true", "line 2: unknown key `read-only`. It belongs above the first [section]"),
            ("[run]\nsoak = 30", "line 2: `30` is not a duration: write it as 90s, 5m or 1h30m"),
            ("version = 2", "line 1: this upkeel reads only `version = 1`"),
            ("[run.bound]\nskip = ['a']", "line 1: `run.bound` cannot be set here: use --only, --skip or --until"),
            ("[[checks.waivers]]\nid = 'x'", "line 1: missing field `reason`"),
        ] {
            assert_eq!(fault(text), said);
        }
    }

    #[test]
    fn a_broken_line_is_not_quoted() {
        let said = fault("[drivers]\ncommand = \"deploy hunter2\n");
        assert!(said.starts_with("line 2: ") && !said.contains("hunter2"), "{said}");
    }

    #[test]
    fn a_file_from_another_editor_reads_alike_or_says_why_not() {
        for end in ["\r\n", "\r"] {
            let text = "version = '1'\n[drivers]\ncommand = '''\none\ntwo'''".replace('\n', end);
            assert_eq!(layers(&text).unwrap()[0].values["drivers"]["command"], "one\ntwo");
        }
        for text in ["run.soak =\u{a0}'1m'", "run.soak = “1m”"] {
            assert!(fault(text).ends_with("type a plain one"), "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_text_gives_layers_or_a_line_within_it(
            text in r#"((\[{1,2}[a-z.]{0,8}\]{1,2}|run|contexts|version|soak|checks|\.| = |1|'1m'|"|\{|\}|é)\n?){0,12}"#
        ) {
            if let Err(fault) = layers(&text) {
                prop_assert!(fault.line <= text.lines().count() + 1);
            }
        }

        #[test]
        fn a_key_with_two_letters_swapped_is_named_with_its_line_and_the_right_one(
            key in "soak|(drain|step|verify|storage|outage)-timeout|steer-pods|evict-unmanaged",
            place: prop::sample::Index,
            above in 0..5usize,
        ) {
            let (mut typo, at) = (key.clone().into_bytes(), place.index(key.len() - 1));
            typo.swap(at, at + 1);
            let typo = String::from_utf8(typo).unwrap();
            prop_assume!(typo != key);
            let said = fault(&format!("[run]\r\n{}{typo} = '1m'", "# é\n".repeat(above)));
            prop_assert_eq!(said, format!("line {}: unknown key `{typo}`. Did you mean `{key}`?", above + 2));
        }
    }
}
