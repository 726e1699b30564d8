//! The one place where the bytes of a user's file become text.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub struct DecodedText {
    /// Without its byte order mark.
    pub text: String,
    /// Whether some bytes did not decode, and were replaced by U+FFFD.
    pub is_malformed: bool,
}

/// UTF-8, or UTF-16 as PowerShell writes it, with or without a byte order mark.
pub fn decode(bytes: Vec<u8>) -> DecodedText {
    let (text, _, is_malformed) = without_a_mark(&bytes).decode(&bytes);
    DecodedText { text: text.into_owned(), is_malformed }
}

/// [`decode`] for a stream that begins with `head`.
pub fn decoding<R: Read>(head: &[u8], bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().encoding(Some(without_a_mark(head))).bom_override(true).build(bytes)
}

fn without_a_mark(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    }
}

pub fn with_unix_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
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
                prop_assert_eq!(&std::io::read_to_string(decoding(&bytes, &bytes[..])).unwrap(), &text);
                prop_assert_eq!(&decode(bytes).text, &text);
            }
        }
    }
}
