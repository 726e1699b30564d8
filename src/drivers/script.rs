//! A script for a node, and the one place where values are joined to shell text.

const COMMON: &str = include_str!("../../assets/scripts/common.sh");

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    name: &'static str,
    /// Files of `assets/scripts`. They run as one, after `common.sh`.
    parts: &'static [&'static str],
    args: Vec<String>,
}

impl Script {
    pub const fn new(name: &'static str, parts: &'static [&'static str]) -> Self {
        Self { name, parts, args: Vec::new() }
    }

    pub fn arg(mut self, arg: impl ToString) -> Self {
        self.args.push(arg.to_string());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// What `sh` is given. `first` runs before the parts, with the arguments set.
    pub fn text_with(&self, first: &str) -> String {
        let args: Vec<String> = self.args.iter().map(|arg| quote(arg)).collect();
        format!("set -- {}\n{COMMON}\n{first}\n{}", args.join(" "), self.parts.join("\n"))
    }

    pub fn text(&self) -> String {
        self.text_with("")
    }

    /// Its name and arguments, for the approval prompt.
    pub fn shown(&self) -> String {
        shown([self.name].into_iter().chain(self.args.iter().map(String::as_str)))
    }
}

/// One word to any POSIX shell, whatever it holds.
pub fn quote(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=+,@%".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\0', "").replace('\'', r"'\''"))
    }
}

/// A command line that is safe to paste.
pub fn shown(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{SHELL_SYNTAX, output_of, runs_something_planted};
    use proptest::prelude::*;

    #[test]
    fn only_our_quoting_keeps_shell_syntax_from_running() {
        assert!(!runs_something_planted(&shown(["echo", SHELL_SYNTAX])));
        for careless in ["", "'", "\""] {
            assert!(runs_something_planted(&format!("echo {careless}{SHELL_SYNTAX}{careless}")), "{careless}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn a_real_shell_receives_each_value_unchanged(
            args in proptest::collection::vec(r#"(\$\(echo x\)|`echo x`|[ -~\n\té]|['"\\;*]){0,12}"#, 1..6),
        ) {
            let script = Script::new("test", &[r#"printf '%s\0' "$@""#]).args(&args);
            prop_assert_eq!(output_of(&script), args.join("\0") + "\0");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16))]
        #[test]
        fn a_snapshot_is_whole_until_a_byte_is_changed_or_lost(
            data in proptest::collection::vec(any::<u8>(), 1..300),
            place in any::<proptest::sample::Index>(),
        ) {
            let whole = [data.clone(), <sha2::Sha256 as sha2::Digest>::digest(&data).to_vec()].concat();
            let (mut changed, place) = (whole.clone(), place.index(whole.len()));
            changed[place] ^= 1;
            let file = tempfile::NamedTempFile::new().unwrap();
            let judge = Script::new("test", &[r#"! is_whole_snapshot "$1" || say whole"#]).arg(file.path().display());
            for (bytes, expected) in [(&whole[..], "whole\n"), (&changed, ""), (&whole[..place], "")] {
                std::fs::write(&file, bytes).unwrap();
                prop_assert_eq!(output_of(&judge), expected);
            }
        }
    }
}
