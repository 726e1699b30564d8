//! Text files as people have them, and YAML as Kubernetes' own tools read it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde::de::DeserializeOwned;

/// Deeper than any CRD's schema that the API server accepts in practice.
pub const MAX_DEPTH: usize = 120;

/// Reads UTF-8, or UTF-16 as PowerShell writes it, with or without a byte order mark. A `.gz` is unpacked.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20));
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    let is_packed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let source: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut bytes = Vec::new();
    // A pipe has no size to go by.
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large());
    }
    Ok(decode(bytes))
}

fn decode(bytes: Vec<u8>) -> String {
    let encoding = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..] => encoding_rs::UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => encoding_rs::UTF_16BE,
        [0xef, 0xbb, 0xbf, ..] => encoding_rs::UTF_8,
        _ => return String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()),
    };
    encoding.decode_with_bom_removal(&bytes).0.into_owned()
}

/// Where a file goes wrong. The parser's own words are left out, since they quote the file, which may hold secrets.
#[derive(Debug, PartialEq)]
pub struct BadYaml {
    pub line: u64,
    pub past_limits: bool,
}

pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, BadYaml> {
    parse(text, false).or_else(|bad| {
        // A struct refuses a repeated key, of which kubectl takes the last, as a map does.
        let maps = parse::<serde_json::Value>(text, true).unwrap_or_default();
        let typed = maps.into_iter().map(|map| serde_json::from_value(map).ok()).collect::<Option<Vec<T>>>();
        typed.filter(|documents| !documents.is_empty()).ok_or(bad)
    })
}

/// Where no type says what a word is, `no` and `y` are more likely names than booleans.
pub fn untyped_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, BadYaml> {
    parse(text, true)
}

fn parse<T: DeserializeOwned>(text: &str, strict_booleans: bool) -> Result<Vec<T>, BadYaml> {
    // Whatever a file spells out is within bounds; only what aliases multiply is not.
    let spelt_out = text.len().saturating_mul(4) + 100_000;
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: strict_booleans,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: spelt_out,
            max_events: spelt_out,
            max_nodes: spelt_out,
            max_total_scalar_bytes: spelt_out.max(1 << 24),
            max_total_comment_bytes: spelt_out,
            max_aliases: spelt_out,
            max_anchors: spelt_out,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| BadYaml {
        line: error.location().map_or(1, |location| location.line()),
        past_limits: ["budget", "limit"].iter().any(|word| error.to_string().contains(word)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn text_is_the_same_in_every_encoding(text in "[a-z]{2}[a-z:é節🙂\r\n ]{0,12}", mark in "\u{feff}?") {
            let units = || mark.encode_utf16().chain(text.encode_utf16());
            let (little, big) = (units().flat_map(u16::to_le_bytes).collect(), units().flat_map(u16::to_be_bytes).collect());
            for bytes in [format!("{mark}{text}").into_bytes(), little, big] {
                prop_assert_eq!(&decode(bytes), &text);
            }
        }

        #[test]
        fn of_a_repeated_key_the_last_counts(names in prop::collection::vec("[a-c]{1,4}|no|y", 1..4)) {
            #[derive(serde::Deserialize)]
            struct Named {
                name: String,
            }
            let read: Vec<Named> = documents(&names.iter().map(|name| format!("name: {name}\n")).collect::<String>()).unwrap();
            prop_assert_eq!(read.first().map(|named| &named.name), names.last());
        }
    }
}
