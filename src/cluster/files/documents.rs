//! Takes a file apart into its objects, whichever way they were listed.

use anyhow::{anyhow, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use crate::cluster::yaml::{self, BadYaml, MAX_DEPTH};

/// YAML is held whole while it is read, at several times its size.
const MAX_YAML: usize = 512 << 20;

/// An item of a list, or a document that is no list.
pub struct Entry<'a> {
    pub value: Value,
    /// The list's own `kind` and `apiVersion`, for items that have none.
    pub list: Option<&'a ListHead>,
    /// It costs a pass over the file, so it is for errors only.
    pub line: &'a dyn Fn() -> u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListHead {
    pub kind: Value,
    pub api_version: Value,
}

/// Returns whether the file held a list, even an empty one.
pub fn each_entry(text: &str, take: &mut dyn FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<bool> {
    let start = text.trim_start();
    // YAML may open with a bracket too, but not with a quoted key straight after it.
    let after_brackets = start.trim_start_matches(|c: char| c == '{' || c == '[' || c.is_whitespace());
    let is_json = start.starts_with(['{', '[']) && !after_brackets.starts_with(char::is_alphabetic);
    let has_separators = || text.contains("\n---");
    if is_json && !has_separators() { each_in_json(text, take) } else { each_in_yaml(text, take) }
}

fn each_in_json(text: &str, take: &mut dyn FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Document<'a> {
        #[serde(default)]
        kind: Value,
        #[serde(default)]
        api_version: Value,
        #[serde(borrow)]
        items: Option<&'a RawValue>,
    }
    let line_of = |part: &RawValue| {
        let before = text.as_bytes().get(..part.get().as_ptr().addr() - text.as_ptr().addr()).unwrap_or_default();
        memchr::memchr_iter(b'\n', before).count() as u64 + 1
    };
    let mut take_raw = |raw: &RawValue, list: Option<&ListHead>| {
        let value = serde_json::from_str(raw.get()).map_err(|error| bad_json(&error, line_of(raw)))?;
        take(Entry { value, list, line: &|| line_of(raw) })
    };
    let mut listed = false;
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.map_err(|error| bad_json(&error, 1))?;
        let (head, items) = match serde_json::from_str::<Document>(document.get()) {
            _ if document.get().starts_with('[') => (ListHead::default(), document),
            Ok(Document { kind, api_version, items: Some(items) }) => (ListHead { kind, api_version }, items),
            Ok(_) => {
                take_raw(document, None)?;
                continue;
            }
            Err(error) => return Err(bad_json(&error, line_of(document))),
        };
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(items.get()) else {
            if head.kind.is_null() {
                continue;
            }
            bail!("line {}: `items` is not a list", line_of(items));
        };
        listed = true;
        items.into_iter().try_for_each(|item| take_raw(item, Some(&head)))?;
    }
    Ok(listed)
}

fn bad_json(error: &serde_json::Error, first_line: u64) -> anyhow::Error {
    let line = first_line + (error.line() as u64).saturating_sub(1);
    let words = error.to_string();
    match words.split(" at line").next().unwrap_or_default() {
        _ if error.is_eof() => anyhow!("line {line}: the JSON ends too soon. Was the file cut short?"),
        "recursion limit exceeded" => anyhow!("line {line}: it nests deeper than the limit of {MAX_DEPTH} levels"),
        words if error.is_syntax() => anyhow!("line {line}: it is not valid JSON ({words})"),
        _ => anyhow!("line {line}: it is not a Kubernetes object or list"),
    }
}

fn each_in_yaml(text: &str, take: &mut dyn FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<bool> {
    if text.len() > MAX_YAML {
        bail!("it is larger than the limit of {} MiB for YAML. Save it with `-o json`", MAX_YAML >> 20);
    }
    let documents: Vec<Spanned<Value>> = yaml::untyped_documents(text).map_err(|bad| match bad {
        BadYaml { line, past_limits: true } => {
            anyhow!(
                "line {line}: it nests deeper than the limit of {MAX_DEPTH} levels, or its aliases multiply too far"
            )
        }
        BadYaml { line, .. } => anyhow!("line {line}: it is not valid YAML"),
    })?;
    let item_lines = std::cell::LazyCell::new(|| item_lines(text));
    let mut listed = false;
    for (number, document) in documents.into_iter().enumerate() {
        let (first_line, mut value) = (document.referenced.line(), document.value);
        let is_bare_list = value.is_array();
        let items = match value.get_mut("items").filter(|items| items.is_array()) {
            Some(items) => items.take(),
            None if is_bare_list => value.take(),
            None => {
                take(Entry { value, list: None, line: &|| first_line })?;
                continue;
            }
        };
        let (Value::Array(items), head) = (items, ListHead::deserialize(&value).unwrap_or_default()) else { continue };
        listed = true;
        for (index, value) in items.into_iter().enumerate() {
            let line = || item_lines.get(number).and_then(|lines| lines.get(index).copied()).unwrap_or(first_line);
            take(Entry { value, list: Some(&head), line: &line })?;
        }
    }
    Ok(listed)
}

/// Where each item of each document begins.
fn item_lines(text: &str) -> Vec<Vec<u64>> {
    #[derive(Deserialize)]
    struct Document {
        #[serde(default)]
        items: Vec<Spanned<IgnoredAny>>,
    }
    let documents: Vec<Document> = yaml::untyped_documents(text).unwrap_or_default();
    documents.iter().map(|document| document.items.iter().map(|item| item.referenced.line()).collect()).collect()
}
