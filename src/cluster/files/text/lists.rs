//! The pieces that a file is taken apart into, and the items of a list on their way out.

use serde_json::{Map, Value};

use super::log_sections::LogSection;
use crate::cluster::files::limits::{Budget, Unreadable, size};
use crate::cluster::files::normalize::{self, EMPTY_IN_RANCHERS};
use crate::model::Text;

pub enum Piece<'a> {
    Item(Item<'a>),
    /// It follows the list's items.
    List {
        head: &'a ListHead,
        items: usize,
    },
    /// A list has lost its end, and the item that may be half there is left out.
    Cut,
    Log(LogSection),
    /// What kubectl said in place of a list.
    ServerError(Text),
    /// kubectl's words, or Go's, for a list of nothing.
    NoResources,
    /// Text that is no object, such as a table.
    Prose {
        line: u64,
    },
}

/// An item of a list, or a document that is no list.
pub struct Item<'a> {
    pub value: Value,
    pub list: Option<&'a ListHead>,
    pub line: u64,
}

/// A list's own fields, as far as they have come.
#[derive(Default)]
pub struct ListHead {
    pub kind: String,
    pub api_version: String,
    pub is_continued: bool,
    pub remaining: Option<usize>,
}

impl ListHead {
    pub fn of(fields: &Map<String, Value>) -> Self {
        let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
        let metadata = fields.get("metadata").unwrap_or(&Value::Null);
        Self {
            kind: text("kind"),
            api_version: text("apiVersion"),
            is_continued: metadata["continue"].as_str().is_some_and(|token| !["", EMPTY_IN_RANCHERS].contains(&token)),
            remaining: metadata["remainingItemCount"].as_u64().and_then(|count| count.try_into().ok()),
        }
    }
}

pub struct Output<'a> {
    pub budget: &'a Budget,
    pub take: &'a mut dyn FnMut(Piece) -> Result<(), Unreadable>,
}

impl Output<'_> {
    /// Something that was parsed whole, and may be a list itself.
    pub fn value(&mut self, value: Value, list: Option<&ListHead>, line: u64) -> Result<(), Unreadable> {
        self.budget.count_object()?;
        let is_list = list.is_none() || value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match into_list(value, is_list) {
            Ok((head, items)) => {
                let count = items.len();
                items.into_iter().try_for_each(|item| self.value(item, Some(&head), line))?;
                (self.take)(Piece::List { head: &head, items: count })
            }
            Err(value) => (self.take)(Piece::Item(Item { value, list, line })),
        }
    }
}

/// The value comes back if it is no list.
pub fn into_list(value: Value, may_have_a_head: bool) -> Result<(ListHead, Vec<Value>), Value> {
    match value {
        Value::Array(items) => Ok((ListHead::default(), items)),
        Value::Object(mut fields) if may_have_a_head => match fields.get_mut("items") {
            // Go prints a list of nothing so.
            Some(Value::Null) => {
                let head = ListHead::of(&fields);
                if head.kind.ends_with("List") { Ok((head, Vec::new())) } else { Err(fields.into()) }
            }
            Some(Value::Array(items)) => {
                let items = std::mem::take(items);
                Ok((ListHead::of(&fields), items))
            }
            _ => Err(fields.into()),
        },
        other => Err(other),
    }
}

/// A list that is being read. With sorted keys its `kind` comes last, so items that have none wait for it.
#[derive(Default)]
pub struct OpenList {
    items: usize,
    /// As JSON, which takes a tenth of the memory, each with its line.
    held: Vec<(String, u64)>,
    held_bytes: usize,
}

impl OpenList {
    pub fn add(&mut self, item: Value, line: u64, head: &ListHead, out: &mut Output) -> Result<(), Unreadable> {
        self.items += 1;
        if !head.kind.is_empty() || normalize::tells_its_kind(&item) {
            return out.value(item, Some(head), line);
        }
        let json = item.to_string();
        self.held_bytes += json.len() + 2 * size_of::<(String, u64)>();
        self.held.push((json, line));
        let limit = out.budget.limits.held_items;
        if self.held_bytes > limit {
            return Err(Unreadable::TooLarge(format!(
                "line {line}: more than the limit of {} of items come before their `kind`. Save them with `-o json`",
                size(limit as u64)
            )));
        }
        Ok(())
    }

    pub fn end(self, head: &ListHead, out: &mut Output) -> Result<(), Unreadable> {
        for (json, line) in self.held {
            let too_deep = |_| Unreadable::TooLarge(format!("line {line}: it nests too deep"));
            out.value(serde_json::from_str(&json).map_err(too_deep)?, Some(head), line)?;
        }
        (out.take)(Piece::List { head, items: self.items })
    }
}
