//! The parts of a Markdown page. Whatever comes from outside stays text in each.

use std::fmt::Display;
use std::sync::LazyLock;

use regex::Regex;

use super::excuse;
use crate::checks::Finding;
use crate::model::text::some_of;
use crate::model::{Text, Timestamp};

/// What a forge or a tracker turns into a mention, a reference, a link or an emoji. It does so after Markdown's escapes
/// are gone, and spares only code.
static ACTIVE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"[\w./+-]*(?:[@#][\w.-]|![0-9]|://|(?i:www\.|\bGH-[0-9])|\B:[a-z_+-][a-z0-9_+-]*:)(?:[\w./+:@#=?%-]*[\w/:])?",
    )
    .ok()
});

fn plain(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        match c {
            '&' => safe += "&amp;",
            '<' => safe += "&lt;",
            '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => safe.extend(['\\', c]),
            c => safe.push(c),
        }
    }
    safe
}

/// Text that starts no cell, row, link, tag, emphasis or mention.
pub fn escaped(text: impl Display) -> String {
    let line = |line: &str| {
        let (line, mut safe, mut done) = (Text::redacted(line), String::new(), 0);
        for active in ACTIVE.iter().flat_map(|pattern| pattern.find_iter(&line)) {
            let before = plain(line.get(done..active.start()).unwrap_or_default());
            // Two backticks in a row would close nothing.
            let gap = if done > 0 && before.is_empty() { " " } else { "" };
            safe += &format!("{before}{gap}`{}`", active.as_str());
            done = active.end();
        }
        safe + &plain(line.get(done..).unwrap_or_default())
    };
    text.to_string().lines().map(line).collect::<Vec<_>>().join("<br>")
}

/// Nothing at all if there are no rows.
pub fn table<const N: usize>(title: &str, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.map(escaped).join(" | "))).collect();
    let title = if title.is_empty() { String::new() } else { format!("\n{title}\n") };
    if rows.is_empty() { rows } else { format!("{title}\n| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(N)) }
}

pub fn fact(name: &str, value: impl Display) -> String {
    format!("- **{name}:** {}\n", escaped(value))
}

/// It must begin with a word of ours.
pub fn paragraph(text: impl Display) -> String {
    format!("\n{}\n", escaped(text))
}

/// Its fence is longer than any run of backticks in it.
pub fn code(language: &str, lines: impl IntoIterator<Item = impl Display>) -> String {
    let text: String = lines
        .into_iter()
        .flat_map(|it| Vec::from_iter(it.to_string().lines().map(|line| format!("{}\n", Text::redacted(line)))))
        .collect();
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    if text.is_empty() { text } else { format!("\n{fence}{language}\n{text}{fence}\n") }
}

pub fn findings<'a>(title: &str, findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let rows = findings.into_iter().map(|finding| {
        let severity = [Some(finding.severity.to_string()), excuse(finding)].into_iter().flatten();
        [
            severity.collect::<Vec<_>>().join(", "),
            format!("{} ({})", finding.title, finding.id),
            some_of(&finding.objects, 6),
            finding.evidence.join("\n"),
        ]
    });
    table(title, ["Severity", "Finding", "Objects", "Evidence"], rows)
}

pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn markup_from_the_cluster_is_shown_and_not_obeyed() {
        assert_eq!(escaped("a|b\n<img> [x](y) \\|"), r"a\|b<br>&lt;img> \[x\](y) \\\|");
    }

    #[test]
    fn nobody_is_mentioned_and_nothing_is_linked() {
        for word in [
            "@name",
            "@org/team",
            "#1",
            "org/repo#12",
            "!7",
            "GH-3",
            "ann@bastion",
            "https://a.test/b?c=d",
            "www.a.test",
            ":x:",
        ] {
            assert_eq!(escaped(format!("ask ({word}).")), format!("ask (`{word}`)."));
        }
        let harmless = "02:10:05 # a: system:node:w1 v1.34.3+k3s1";
        assert_eq!(escaped(harmless), harmless);
    }

    #[test]
    fn nothing_ends_a_block_of_code() {
        assert_eq!(code("sh", ["a\n````\n@b"]), "\n`````sh\na\n````\n@b\n`````\n");
    }

    proptest! {
        #[test]
        fn every_mention_is_inside_code(text in r"[@#a1`\\| .!-]{0,12}") {
            let page = escaped(&text).replace(r"\\", "..").replace(r"\`", "..");
            let outside: Vec<&str> = page.split('`').step_by(2).collect();
            prop_assert_eq!(page.matches('`').count() % 2, 0);
            prop_assert!(!page.contains("``") && !outside.iter().any(|it| it.contains("@a") || it.contains("#1")), "{}", page);
        }

        #[test]
        fn nothing_breaks_out_of_a_cell(text in r"[\\|`\n\r<a\x1b\u{2028} ]{0,16}") {
            let page = table("", ["one", "two"], [[text, "end".to_owned()]]);
            let row = page.trim().splitn(3, '\n').last().unwrap().replace(r"\\", "").replace(r"\|", "");
            prop_assert_eq!(row.matches('|').count(), 3);
            prop_assert!(!row.contains(char::is_control));
        }
    }
}
