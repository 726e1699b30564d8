//! A YAML document, line by line. A long list is parsed in batches of whole items.

use serde_json::Value;

use super::lists::{ListHead, OpenList, Output, Piece, into_list};
use crate::cluster::files::limits::{Unreadable, size};
use crate::cluster::yaml::{self, BadYaml, MAX_DEPTH, MAX_VALUES};

/// What `kubectl version -o yaml` prints.
const VERSION_KEYS: [&str; 3] = ["clientVersion", "kustomizeVersion", "serverVersion"];
/// A document has each once, so a second is where `cat` joined the next one on.
const TELLING_KEYS: [&str; 3] = ["apiVersion", "kind", "items"];

/// How `kubectl -o kyaml` opens a list's first item, and each of the others.
const FLOW_ITEMS: &str = "  items: [{";
const FLOW_ITEM: &str = "  }, {";

#[derive(Default)]
pub struct Document {
    /// The list's head, then the items that are not parsed yet, then the list's other fields.
    text: String,
    first_line: u64,
    /// Where its first line begins that is neither blank nor a comment.
    content: Option<(usize, u64)>,
    first_key: String,
    keys: usize,
    telling_keys: Vec<&'static str>,
    place: Place,
    batch: Batch,
    list: OpenList,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Fields,
    BeforeItems,
    Items {
        indent: usize,
    },
    FlowItems,
}

#[derive(Default)]
struct Batch {
    /// In the text.
    start: usize,
    /// Where the items end that are known to be whole.
    whole_until: usize,
    item_lines: Vec<u64>,
}

fn top_level_key(line: &str) -> Option<&str> {
    let (key, rest) = line.split_at(line.find(|c: char| !c.is_ascii_alphanumeric())?);
    let ends_there = rest.strip_prefix(':')?.chars().next().is_none_or(char::is_whitespace);
    (ends_there && !key.is_empty()).then_some(key)
}

/// Whether the line is `word`, perhaps with more after a space.
pub fn opens_with(line: &str, word: &str) -> bool {
    line.strip_prefix(word).is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

impl Document {
    pub fn is_empty(&self) -> bool {
        self.content.is_none()
    }

    /// In which case a bracket at the start of a line is its own.
    pub fn is_in_flow_style(&self) -> bool {
        self.content.and_then(|(start, _)| self.text.get(start..)).is_some_and(|text| text.starts_with(['{', '[']))
    }

    pub fn ends_before(&self, line: &str) -> bool {
        let is_version = |key: &str| VERSION_KEYS.contains(&key);
        let begins_another = |key: &str| {
            key == self.first_key
                || self.telling_keys.contains(&key)
                || (self.keys > 0 && is_version(key) != is_version(&self.first_key))
        };
        opens_with(line, "---") || top_level_key(line).is_some_and(begins_another)
    }

    /// As `kubectl -o kyaml` ends one.
    pub fn ends_with(&self, line: &str) -> bool {
        let second_line = || self.text.get(self.content?.0..)?.lines().nth(1);
        line.trim_end() == "}" && self.is_in_flow_style() && second_line().is_some_and(|it| it.starts_with(' '))
    }

    /// One that has no `apiVersion` of its own has taken the first line of the next for it.
    pub fn give_back_first_line_of_next(&mut self) -> Option<String> {
        let start = self.text.trim_end_matches('\n').rfind('\n')? + 1;
        if self.keys < 2 || top_level_key(self.text.get(start..)?) != Some("apiVersion") {
            return None;
        }
        self.keys -= 1;
        self.telling_keys.pop();
        Some(self.text.split_off(start))
    }

    pub fn push(&mut self, line: &str, number: u64, out: &mut Output) -> Result<(), Unreadable> {
        if self.text.is_empty() {
            self.first_line = number;
        }
        let words = if opens_with(line, "---") { line.trim_start_matches('-') } else { line }.trim();
        let is_directive = self.is_empty() && line.starts_with('%');
        if !words.is_empty() && !words.starts_with('#') && !is_directive {
            self.follow(line, number, out)?;
            let indent = line.trim_end().len() - words.len();
            self.content.get_or_insert((self.text.len() + indent, number));
        }
        // The item's own opening is in the head.
        let is_first_of_batch = self.place == Place::FlowItems && self.batch.start == self.text.len();
        self.text += if is_first_of_batch && line.trim_end() == FLOW_ITEM { "\n" } else { line };
        if self.place == Place::FlowItems && self.batch.item_lines.is_empty() {
            self.batch = Batch { start: self.text.len(), whole_until: self.text.len(), item_lines: vec![number + 1] };
        }
        let limit = out.budget.limits.object;
        if self.text.len() > limit {
            let line = self.batch.item_lines.last().unwrap_or(&self.first_line);
            let limit = size(limit as u64);
            return Err(Unreadable::TooLarge(format!("line {line}: an object is larger than the limit of {limit}")));
        }
        Ok(())
    }

    /// Notes where in a list a line with content stands.
    fn follow(&mut self, line: &str, number: u64, out: &mut Output) -> Result<(), Unreadable> {
        let unindented = line.trim_start_matches(' ');
        let (indent, is_item) = (line.len() - unindented.len(), opens_with(unindented, "-"));
        match self.place {
            Place::Items { indent: own } if is_item && indent == own => return self.next_item(number, "", out),
            Place::Items { indent: own } if indent > own => return Ok(()),
            Place::Items { .. } => self.batch.whole_until = self.text.len(),
            Place::FlowItems if line.trim_end() == FLOW_ITEM => return self.next_item(number, "  }]}", out),
            Place::FlowItems if indent > 2 => return Ok(()),
            _ if is_item && (self.place == Place::BeforeItems || self.is_empty()) => {
                self.place = Place::Items { indent };
                self.batch = Batch { start: self.text.len(), whole_until: self.text.len(), item_lines: vec![number] };
                return Ok(());
            }
            _ => {}
        }
        let key = top_level_key(line);
        let has_no_items = self.batch.item_lines.is_empty();
        self.place = match key {
            Some("items") if has_no_items && line.trim_end() == "items:" => Place::BeforeItems,
            None if has_no_items && line.trim_end() == FLOW_ITEMS && self.is_in_flow_style() => Place::FlowItems,
            _ => Place::Fields,
        };
        if let Some(key) = key {
            if self.keys == 0 {
                self.first_key = key.to_owned();
            }
            self.keys += 1;
            self.telling_keys.extend(TELLING_KEYS.into_iter().filter(|telling| *telling == key));
        }
        Ok(())
    }

    /// `closing` makes the text so far a document.
    fn next_item(&mut self, number: u64, closing: &str, out: &mut Output) -> Result<(), Unreadable> {
        // The head is parsed with each batch, so a batch is never the smaller.
        if self.text.len() - self.batch.start >= out.budget.limits.yaml_batch.max(self.batch.start) {
            self.text += closing;
            self.add_items(out).map(drop)?;
            self.text.truncate(self.batch.start);
            self.batch.item_lines.clear();
        }
        self.batch.item_lines.push(number);
        self.batch.whole_until = self.text.len();
        Ok(())
    }

    /// Parses the text. What is no list comes back.
    fn add_items(&mut self, out: &mut Output) -> Result<Result<ListHead, Value>, Unreadable> {
        let mut documents = yaml::untyped_documents::<Value>(&self.text).map_err(|bad| self.failure(&bad))?;
        // Only line ends that are not followed here, such as a carriage return alone, give more than one.
        let value = if documents.len() > 1 { documents.into() } else { documents.pop().unwrap_or_default() };
        let (head, items) = match into_list(value, true) {
            Ok(list) => list,
            Err(value) => return Ok(Err(value)),
        };
        for (index, item) in items.into_iter().enumerate() {
            let line = self.batch.item_lines.get(index).copied().unwrap_or(self.first_line);
            self.list.add(item, line, &head, out)?;
        }
        Ok(Ok(head))
    }

    fn failure(&self, bad: &BadYaml) -> Unreadable {
        let head = self.text.as_bytes().get(..self.batch.start).unwrap_or_default();
        let in_head = memchr::memchr_iter(b'\n', head).count() as u64;
        let line = match self.batch.item_lines.first() {
            Some(first) if bad.line > in_head => first + (bad.line - in_head - 1),
            _ => self.first_line + bad.line.saturating_sub(1),
        };
        if self.text.contains('\0') {
            return Unreadable::Invalid("it is neither text nor an archive that is read. Unpack it first".into());
        }
        if !bad.past_limits {
            return Unreadable::Invalid(format!("line {line}: it is not valid YAML"));
        }
        Unreadable::TooLarge(format!(
            "line {line}: it nests deeper than the limit of {MAX_DEPTH} levels, has more than {MAX_VALUES} values, \
             or its aliases multiply too far"
        ))
    }

    /// kubectl sorts a list's keys, so `kind` comes after the items.
    fn lacks_its_end(&self) -> bool {
        let last_line = self.text.trim_end().rsplit('\n').next().unwrap_or_default();
        match self.telling_keys[..] {
            _ if self.keys > self.telling_keys.len() => false,
            ["apiVersion"] | ["apiVersion", "items"] => true,
            ["apiVersion", "items", "kind"] => last_line.starts_with("kind:") && !last_line.contains("List"),
            _ => false,
        }
    }

    pub fn end(mut self, out: &mut Output) -> Result<(), Unreadable> {
        out.budget.count_object()?;
        let Some((start, line)) = self.content else { return Ok(()) };
        if self.lacks_its_end() {
            return self.cut(out);
        }
        if self.text.get(start..).is_some_and(|text| text.trim_end() == "null") {
            return (out.take)(Piece::NoResources);
        }
        match self.add_items(out)? {
            Ok(head) => self.list.end(&head, out),
            Err(Value::Null) => Ok(()),
            Err(object @ Value::Object(_)) => out.value(object, None, line),
            Err(_) => (out.take)(Piece::Prose { line }),
        }
    }

    /// Gives the items that are whole.
    pub fn cut(mut self, out: &mut Output) -> Result<(), Unreadable> {
        if self.batch.whole_until > self.batch.start && !self.is_in_flow_style() {
            self.text.truncate(self.batch.whole_until);
            self.add_items(out).map(drop)?;
        }
        (out.take)(Piece::Cut)
    }
}
