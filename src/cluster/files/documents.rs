//! Takes a file apart into its objects, whichever way they were listed.

use anyhow::{anyhow, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use super::damaged_output::{self, Part};
use crate::cluster::yaml::{self, BadYaml, MAX_DEPTH};

/// YAML is held whole while it is read, at several times its size.
const MAX_YAML: usize = 512 << 20;

/// An item of a list, or a document that is no list.
pub struct DumpItem<'a> {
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
    pub metadata: Value,
}

/// What is known of a file beside its entries.
#[derive(Default)]
pub struct Listing {
    /// Whether it held a list, even an empty one.
    pub has_list: bool,
    pub is_cut: bool,
    /// The lists that go on elsewhere.
    pub pages: Vec<PartialList>,
}

pub struct PartialList {
    pub items: usize,
    pub remaining: Option<usize>,
}

impl Listing {
    fn note(&mut self, head: &ListHead, items: usize) {
        self.has_list = true;
        if head.metadata["continue"].as_str().is_some_and(|token| !token.is_empty()) {
            let remaining = usize::deserialize(&head.metadata["remainingItemCount"]).ok();
            self.pages.push(PartialList { items, remaining });
        }
    }
}

type Take<'a> = &'a mut dyn FnMut(DumpItem) -> anyhow::Result<()>;

pub fn each_item(text: &str, take: Take) -> anyhow::Result<Listing> {
    let start = text.trim_start();
    // YAML may open with a bracket too, but not with a quoted key straight after it.
    let after_brackets = start.trim_start_matches(|c: char| c == '{' || c == '[' || c.is_whitespace());
    let is_json = start.starts_with(['{', '[']) && !after_brackets.starts_with(char::is_alphabetic);
    let has_separators = || text.contains("\n---");
    if is_json && !has_separators() {
        return each_in_json(text, take);
    }
    if text.len() > MAX_YAML {
        bail!("it is larger than the limit of {} MiB for YAML. Save it with `-o json`", MAX_YAML >> 20);
    }
    let mut listing = Listing::default();
    for part in damaged_output::parts(text) {
        listing.is_cut |= part.is_cut;
        each_in_yaml(&part, take, &mut listing)?;
    }
    Ok(listing)
}

fn each_in_json(text: &str, take: Take) -> anyhow::Result<Listing> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Document<'a> {
        #[serde(default)]
        kind: Value,
        #[serde(default)]
        api_version: Value,
        #[serde(default)]
        metadata: Value,
        #[serde(borrow)]
        items: Option<&'a RawValue>,
    }
    let line_of = |part: &RawValue| {
        let before = text.as_bytes().get(..part.get().as_ptr().addr() - text.as_ptr().addr()).unwrap_or_default();
        memchr::memchr_iter(b'\n', before).count() as u64 + 1
    };
    let mut take_raw = |raw: &RawValue, list: Option<&ListHead>| {
        let value = serde_json::from_str(raw.get()).map_err(|error| bad_item(&error, raw.get(), line_of(raw)))?;
        take(DumpItem { value, list, line: &|| line_of(raw) })
    };
    let mut listing = Listing::default();
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = match document {
            Err(error) if error.is_eof() => return Ok(Listing { is_cut: true, ..listing }),
            document => document.map_err(|error| bad_json(&error, 1))?,
        };
        let (head, items) = match serde_json::from_str::<Document>(document.get()) {
            _ if document.get().starts_with('[') => (ListHead::default(), document),
            Ok(Document { kind, api_version, metadata, items: Some(items) }) => {
                (ListHead { kind, api_version, metadata }, items)
            }
            Ok(_) => {
                take_raw(document, None)?;
                continue;
            }
            Err(error) => return Err(bad_item(&error, document.get(), line_of(document))),
        };
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(items.get()) else {
            if head.kind.is_null() {
                continue;
            }
            bail!("line {}: `items` is not a list", line_of(items));
        };
        listing.note(&head, items.len());
        items.into_iter().try_for_each(|item| take_raw(item, Some(&head)))?;
    }
    Ok(listing)
}

fn bad_json(error: &serde_json::Error, first_line: u64) -> anyhow::Error {
    let line = first_line + (error.line() as u64).saturating_sub(1);
    if !error.is_syntax() {
        return anyhow!("line {line}: it is not a Kubernetes object or list");
    }
    let message = error.to_string();
    anyhow!("line {line}: it is not valid JSON ({})", message.split(" at line").next().unwrap_or_default())
}

/// Why an item that was skipped over without fault cannot be read. serde_json keeps its error codes private.
fn bad_item(error: &serde_json::Error, json: &str, first_line: u64) -> anyhow::Error {
    if depth(json) <= MAX_DEPTH {
        return bad_json(error, first_line);
    }
    let line = first_line + (error.line() as u64).saturating_sub(1);
    anyhow!("line {line}: it nests deeper than the limit of {MAX_DEPTH} levels")
}

fn depth(json: &str) -> usize {
    let mut open = 0usize;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => open += 1,
            b']' | b'}' if !in_string => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

fn each_in_yaml(&Part { text, lines_before, .. }: &Part, take: Take, listing: &mut Listing) -> anyhow::Result<()> {
    let documents: Vec<Spanned<Value>> = yaml::untyped_documents(text).map_err(|BadYaml { line, past_limits }| {
        let too_deep = format!("it nests deeper than the limit of {MAX_DEPTH} levels, or its aliases multiply too far");
        anyhow!("line {}: {}", lines_before + line, if past_limits { &too_deep } else { "it is not valid YAML" })
    })?;
    let item_lines = std::cell::LazyCell::new(|| item_lines(text));
    for (number, document) in documents.into_iter().enumerate() {
        let (first_line, mut value) = (document.referenced.line(), document.value);
        let is_bare_list = value.is_array();
        let items = match value.get_mut("items").filter(|items| items.is_array()) {
            Some(items) => items.take(),
            None if is_bare_list => value.take(),
            None => {
                take(DumpItem { value, list: None, line: &|| lines_before + first_line })?;
                continue;
            }
        };
        let (Value::Array(items), head) = (items, ListHead::deserialize(&value).unwrap_or_default()) else { continue };
        listing.note(&head, items.len());
        for (index, value) in items.into_iter().enumerate() {
            let line = || item_lines.get(number).and_then(|lines| lines.get(index).copied()).unwrap_or(first_line);
            take(DumpItem { value, list: Some(&head), line: &|| lines_before + line() })?;
        }
    }
    Ok(())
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
