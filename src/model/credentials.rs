//! Masks what has the shape of a credential, and leaves the sentence around it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// What stands in for a credential.
pub const REDACTED: &str = "[redacted]";

const PASSWORD: &str = "(?:passw(?:or)?d|passphrase|(?:^|[^a-z])(?:pass|pwd))";
const OTHER_NAMES: &str = "token|secret|credentials?|(?:api|access|secret|private|certificate|account|encryption|signing|master)[-_]?key(?:_base)?|key-data";
/// JSON in a log line has its quotes escaped.
const QUOTE: &str = r#"\\?""#;
/// A value with no quotes. One that begins with a quote or an arrow is another pattern's.
const BARE: &str = r#"[^\s"'\\,>](?:,?[^\s"'\\,]|\\[^\s"])*"#;
const BARE_WORD: &str = r#"[^\s"'\\}]+"#;

/// A value beside a name that says what it is.
fn named() -> Vec<String> {
    let name = format!("(?:{PASSWORD}|{OTHER_NAMES})");
    // As in `"token": ["`, `password=b'` and `password: Some("`.
    let opened = format!(r#"(?:{name}(?:\\?["']\s*(?::|=>?)|\s*=>?)|{PASSWORD}:)\s*(?:b|\[|Some\()?"#);
    let quoted = format!(r#"(?:[^"\\]|\\[^"])+(?P<tail>{QUOTE})"#);
    let value_of_pair = format!(r"{name}{QUOTE},\s*{QUOTE}value{QUOTE}:\s*");
    let next_argument = format!(r"--[a-z0-9-]*{name}{QUOTE},\s*");
    [
        format!(r"(?P<keep>(?:{opened}|{value_of_pair}|{next_argument}|{QUOTE}auth{QUOTE}:\s*){QUOTE}){quoted}"),
        format!(r"(?P<keep>{opened}')[^']+(?P<tail>')"),
        format!(r#"(?P<keep>{name}(?:=(?:b?["'])?|%3D|{QUOTE}\s*:\s*{QUOTE}|\] => )|{PASSWORD}:|key-data: ){BARE}"#),
        format!(r"(?P<keep>{name},\s?Value:|(?:{OTHER_NAMES}):\[)[^\s,\[\]}}]+|(?P<element><[a-z_]*{name}>)[^<]+"),
        // After a space, a plain word is more likely the cause of an error.
        format!(r#"(?P<keep>{PASSWORD}\s*[:=]\s+)[a-z]*[0-9!@#$%^&*+=][^\s"',]*"#),
        format!(r"(?P<keep>--[a-z0-9-]*{name}\s+)[^\s-]\S*"),
        format!(r#"(?P<keep>^\s*[a-z0-9_-]*{name}:\s+)(?:\S+|".*"|'.*')\s*$"#),
        // The same in a file that a log line quotes, and as INI files and Go's `%+v` write it.
        format!(r#"(?P<keep>\\n\s*[a-z0-9_-]*{name}:\s+|{name} += +){BARE_WORD}"#),
        format!(r#"(?P<keep>[{{ ](?-i:(?:[A-Z][A-Za-z]*)?(?:Token|Secret|(?:API|Api|Access|Secret)Key)):)[a-z0-9]{BARE_WORD}"#),
        // Within a sentence, a value that no object could have for its name.
        format!(r"(?P<keep>(?:{OTHER_NAMES}):\s+)(?-i:[a-z0-9]{{20,}}|[\w+/.-]*(?:[A-Z][\w+/.-]*[0-9]|[0-9][\w+/.-]*[A-Z]))[\w+/.=-]{{4,}}"),
    ]
    .map(|pattern| format!("(?i){pattern}"))
    .into()
}

/// A value in a place that is kept for credentials, or with a form that only they have.
const SHAPES: [&str; 10] = [
    r#"(?i)(?P<keep>bearer\s+|authorization[\\":\s\[]+(?:basic|token)\s+)[a-z0-9._~+/=-]{12,}"#,
    r#"(?i)(?P<keep>cookie[\\"]*:[\s\[\\"]*[a-z0-9_.-]+=)[^\s"\\\]\[][^"\\\]]*"#,
    r"(?P<keep>://[^/\s:@]*:)[^\s@]+(?:@[^\s@/]+)*(?P<tail>@)",
    // Over HTTP the user's name is often the token.
    r"(?P<keep>https?://|jdbc:oracle:[a-z]+:[^/\s]+/)[^/\s@]+(?P<tail>@)",
    r#"(?P<keep>(?:^|[\s="'])[A-Za-z0-9_.-]+:)[^\s/]\S*(?P<tail>@(?:tcp[46]?|unix)\()"#,
    r#"(?i)(?P<keep>[?&](?:key|sig|[a-z-]*signature)=|hooks\.slack\.com/services/|/bot[0-9]+:)[^\s&"']+"#,
    r"(?P<keep>(?:curl .*?(?:-u|--user) [^\s:]+:|mysql(?:dump|admin)? (?:.*? )?-p|redis-cli (?:.*? )?-a ))\S+",
    r"(?-u:\b)(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hv[sbr]\.|[sr]k_live_|AIza)[A-Za-z0-9_-]{16,}",
    r"(?-u:\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b)|K10[0-9a-f]{20,}::\S+",
    r"(?P<keep>-----BEGIN [A-Z ]*PRIVATE KEY-----).+",
];

static CREDENTIALS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    named().iter().map(String::as_str).chain(SHAPES).filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

pub fn redact(text: &str) -> String {
    let replacement = format!("${{keep}}${{element}}{REDACTED}${{tail}}");
    let masked =
        CREDENTIALS.iter().fold(text.to_owned(), |text, pattern| match pattern.replace_all(&text, &replacement) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => text,
        });
    // Text may be masked twice, and the mask itself looks like a list of one.
    masked.replace(&format!("[{REDACTED}]"), REDACTED)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn credentials_are_masked_and_their_sentence_kept() {
        assert_eq!(CREDENTIALS.len(), named().len() + SHAPES.len(), "every pattern compiles");
        for (raw, masked) in [
            ("join --token abc.def --port 1", "join --token [redacted] --port 1"),
            ("DB_PASSWORD=hunter2 next", "DB_PASSWORD=[redacted] next"),
            (r#"{"token": "abc", "a": 1}"#, r#"{"token": "[redacted]", "a": 1}"#),
            ("  client-key-data: LS0tLS1", "  client-key-data: [redacted]"),
            ("Authorization: Bearer abcdef0123456789", "Authorization: Bearer [redacted]"),
            ("dial mysql://root:pa55@tcp(db)/k3s", "dial mysql://root:[redacted]@tcp(db)/k3s"),
            ("dial redis://:p@55@cache:6379/0", "dial redis://:[redacted]@cache:6379/0"),
            ("open app:pa55@tcp(db:3306)/shop", "open app:[redacted]@tcp(db:3306)/shop"),
            ("{User:app Password:pw Port:1}", "{User:app Password:[redacted] Port:1}"),
            ("{'password': 'two words', 'a': 1}", "{'password': '[redacted]', 'a': 1}"),
            (r#"body="{\"token\":\"abc\"}""#, r#"body="{\"token\":\"[redacted]\"}""#),
            ("DB_PASS=pw MYSQL_PWD=pw next", "DB_PASS=[redacted] MYSQL_PWD=[redacted] next"),
            ("using password: hunter2 for app", "using password: [redacted] for app"),
            ("clone with ghp_0123456789abcdefghij0123", "clone with [redacted]"),
        ] {
            assert_eq!(redact(raw), masked);
            assert_eq!(redact(masked), masked);
        }
        for plain in [
            r#"secret "tls" not found"#,
            "cannot get token: connection refused",
            "--token-auth-file=/etc/t",
            "cannot read password: EOF now",
            "bypass=true",
            "cannot get secret: default-token-x7k2p",
            "invalid token: Unauthorized",
            "pull vault-token:1.2",
        ] {
            assert_eq!(redact(plain), plain);
        }
    }

    #[test]
    fn no_part_of_a_credential_is_left_in_the_formats_that_programs_log() {
        let (secret, place) = ("Zq81kfjw0Plm4xyz", Regex::new(r"(\b|-p|3D)S\b").unwrap());
        for form in [
            "map[Authorization:[Basic S] X-Api-Key:[S]]",
            r#""Authorization": ["Token S"]"#,
            "password=b'S' password=ab,S",
            r#"{"name":"DB_PASSWORD","value":"S"} EnvVar{Name:DB_PASSWORD,Value:S,ValueFrom:nil}"#,
            r#"["--password", "S"] {"auths":{"r":{"auth":"S=="}}}"#,
            "error in client-key-data: S at line 9",
            r#"password: Some("S") <password>S</password> [password] => S"#,
            "SECRET_KEY_BASE=S ENCRYPTION_KEY=S Cookie: a=b; session=S",
            "https://S@git.test/a https://blob.test/a?sv=1&sig=S access_token%3DS",
            r#"aws_secret_access_key = S {Token:S ClientSecret:S} msg="a:\n  token: S\n  secret: S\n""#,
            "cannot use token: S for the login",
            "deb http://S:@mirror.test/ https://S:x-oauth-basic@mirror.test/",
            "jdbc:oracle:thin:app/S@db https://chat.test/bot123:S/send",
            "curl -s -u admin:S https://a.test; mysql -u app -pS; redis-cli -a S",
        ] {
            let masked = redact(&place.replace_all(form, format!("${{1}}{secret}")));
            assert!(masked.contains(REDACTED) && !masked.contains(&secret[4..]), "{masked}");
            assert_eq!(redact(&masked), masked);
        }
    }

    #[test]
    fn each_line_of_a_message_is_masked_as_if_it_stood_alone() {
        #[derive(serde::Deserialize)]
        struct Message(#[serde(deserialize_with = "crate::model::text::deserialize_redacted")] crate::model::Text);
        let raw = "config:\r\n  token: plain\n  client_secret: 'two words'\nfatal\n-----BEGIN PRIVATE KEY-----\nMIIE\n";
        let Message(masked) = serde_json::from_value(raw.into()).unwrap();
        let expected =
            "config:   token: [redacted]   client_secret: [redacted] fatal -----BEGIN PRIVATE KEY-----[redacted]";
        assert_eq!(masked, expected);
    }

    proptest! {
        #[test]
        fn a_credential_goes_and_the_words_around_it_stay(
            around in "[a-c]{1,6}",
            form in r#"(--)?(DB_|join-)?(token|PASSWORD|api_key)="?\{\}|--token \{\}|"secret": "\{\}"|Bearer \{\}|x://me:\{\}@db"#,
            secret in "[0-9][A-Za-z0-9]{15,24}",
        ) {
            let line = |inner: &str| format!("{around} {} {around}", form.replace("{}", inner));
            prop_assert_eq!(redact(&line(&secret)), line(REDACTED));
        }
    }
}
