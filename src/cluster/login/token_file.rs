//! Puts renewed OIDC tokens back into the kubeconfig, as kubectl does. A provider may take each refresh token once.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};

use super::kubeconfig::MAX_FILE;
use crate::cluster::text_file;
use crate::model::Text;

/// A kubeconfig that is known to be writable, which is found out before the token is spent.
pub struct TokenFile<'a> {
    path: &'a Path,
    file: File,
}

/// A key of the provider's config, with its value now and its new one.
pub type Renewal<'a> = (&'a str, &'a str, &'a str);

impl<'a> TokenFile<'a> {
    pub fn open(path: &'a Path, refresh_token: &str) -> Result<Self> {
        let open = || -> Result<File> {
            let is_found = place_of("refresh-token", refresh_token)?.is_match(&text_file::read(path, MAX_FILE)?);
            ensure!(is_found, "its `refresh-token` is not written out on one line");
            Ok(File::options().write(true).open(path)?)
        };
        let shown = Text::new(path.to_string_lossy());
        let file = open().with_context(|| {
            format!(
                "the OIDC token is due for renewal, and the new one could not be kept in {shown}. Nothing was spent. \
                 Fix that, or log in afresh to a kubeconfig of your own. Do not copy this one: renewing the copy \
                 can spend the original's refresh token"
            )
        })?;
        Ok(Self { path, file })
    }

    /// All else in the file stays as it is: comments, order, owner and mode.
    pub fn save(&self, renewals: &[Renewal]) -> Result<()> {
        let save = || -> Result<()> {
            let text = renewed(text_file::read(self.path, MAX_FILE)?, renewals)?;
            // The room is taken first, with blank lines, so that a full disk leaves the file whole.
            let (before, after) = (self.file.metadata()?.len(), text.len() as u64);
            self.file.write_all_at(&b"\n".repeat(after.saturating_sub(before) as usize), before)?;
            self.file.write_all_at(text.as_bytes(), 0)?;
            self.file.set_len(after)?;
            Ok(self.file.sync_all()?)
        };
        save().with_context(|| format!("cannot save the renewed tokens in {}", Text::new(self.path.to_string_lossy())))
    }
}

fn place_of(key: &str, value: &str) -> Result<Regex> {
    let value = regex::escape(value);
    let pattern =
        format!(r#"(?P<key>\b{key}["']?\s*:\s*)(?:"{value}"|'{value}'|(?:[>|]-\s+)?{value})(?P<end>[\s,}}]|$)"#);
    // The error would quote the token.
    Regex::new(&pattern).ok().context("its token is too long")
}

fn renewed(text: String, renewals: &[Renewal]) -> Result<String> {
    renewals.iter().try_fold(text, |text, (key, old, new)| {
        let quoted = serde_json::Value::from(*new);
        let replace = |found: &Captures| format!("{}{quoted}{}", &found["key"], &found["end"]);
        Ok(place_of(key, old)?.replace_all(&text, replace).into_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_replaced_however_it_is_written_and_nothing_else_is() {
        for (before, after) in [
            ("refresh-token: a.b # mine\r\nname: a.b\n", "refresh-token: \"new$1\" # mine\r\nname: a.b\n"),
            ("refresh-token: >-\n    a.b\nx: 1", "refresh-token: \"new$1\"\nx: 1"),
            ("{refresh-token: 'a.b'}", "{refresh-token: \"new$1\"}"),
            (r#"{"refresh-token":"a.b","x":1}"#, r#"{"refresh-token":"new$1","x":1}"#),
            ("- refresh-token: a.bc\n- refresh-token: a.b", "- refresh-token: a.bc\n- refresh-token: \"new$1\""),
        ] {
            assert_eq!(renewed(before.into(), &[("refresh-token", "a.b", "new$1")]).unwrap(), after);
        }
    }
}
