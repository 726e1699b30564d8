//! YAML as Kubernetes' own tools read it.

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle};
use serde_saphyr::{Error, ExternalMessageSource};

/// Deeper than any CRD's schema that the API server accepts in practice.
pub const MAX_DEPTH: usize = 120;
/// In one object, keys included. Each may take 300 bytes of memory.
pub const MAX_VALUES: usize = 2_000_000;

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
    let parsed = match parse_as_written(text, strict_booleans) {
        Err(error) if matches!(*error, Error::NonFiniteFloat { .. }) => {
            parse_as_written(&with_overflows_quoted(text), strict_booleans)
        }
        parsed => parsed,
    };
    parsed.map_err(|error| BadYaml {
        line: error.location().map_or(1, |location| location.line()),
        past_limits: is_past_limits(&error),
    })
}

/// To Go, `12e4567` is text because it is too large for a number, so kubectl prints such a hash without quotes.
fn with_overflows_quoted(text: &str) -> String {
    let (mut quoted, mut copied) = (String::new(), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let (Event::Scalar(word, ScalarStyle::Plain, ..), Some(place)) = (event, span.byte_range())
            && word.replace('_', "").parse::<f64>().is_ok_and(f64::is_infinite)
        {
            quoted.extend([text.get(copied..place.start).unwrap_or_default(), "'", &word, "'"]);
            copied = place.end;
        }
    }
    quoted + text.get(copied..).unwrap_or_default()
}

fn parse_as_written<T: DeserializeOwned>(text: &str, strict_booleans: bool) -> Result<Vec<T>, Box<Error>> {
    // Whatever a file spells out is within bounds; only what aliases multiply is not.
    let spelt_out = text.len().saturating_mul(4) + 10_000;
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: strict_booleans,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: spelt_out,
            max_events: spelt_out,
            max_nodes: spelt_out.min(MAX_VALUES),
            max_total_scalar_bytes: spelt_out.max(1 << 24),
            max_total_comment_bytes: spelt_out,
            max_aliases: spelt_out,
            max_anchors: spelt_out,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(Box::new)
}

fn is_past_limits(error: &Error) -> bool {
    match error {
        Error::AliasError { error, .. } | Error::WithSnippet { error, .. } => is_past_limits(error),
        Error::Budget { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => true,
        Error::ExternalMessage { source, .. } => matches!(
            &**source,
            ExternalMessageSource::Parser(error) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded)
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn depth_is_past_the_limits_and_a_word_of_the_file_is_not() {
        let past_limits = |text: &str| untyped_documents::<serde_json::Value>(text).unwrap_err().past_limits;
        for deep in [format!("a: {}{}", "[".repeat(5000), "]".repeat(5000)), "- ".repeat(MAX_DEPTH + 9)] {
            // Files are read on the main thread, whose stack is larger than a test's.
            let main = std::thread::Builder::new().stack_size(8 << 20);
            assert!(main.spawn(move || past_limits(&deep)).unwrap().join().unwrap());
        }
        assert!(!documents::<u8>("limit").unwrap_err().past_limits);
    }

    proptest! {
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
