//! Keys, and the table's bindings with the config's laid over them.

mod table;

pub use table::{ActionSpec, KeyAction, KeyGroup, TABLE, Tab};

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::spelling::suggestion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub code: KeyCode,
    pub control: bool,
}

const NAMED: [(&str, KeyCode); 14] = [
    ("up", KeyCode::Up),
    ("down", KeyCode::Down),
    ("left", KeyCode::Left),
    ("right", KeyCode::Right),
    ("pageup", KeyCode::PageUp),
    ("pagedown", KeyCode::PageDown),
    ("home", KeyCode::Home),
    ("end", KeyCode::End),
    ("enter", KeyCode::Enter),
    ("esc", KeyCode::Esc),
    ("tab", KeyCode::Tab),
    ("backspace", KeyCode::Backspace),
    ("delete", KeyCode::Delete),
    ("space", KeyCode::Char(' ')),
];

impl Key {
    pub const ENTER: Self = Self::plain(KeyCode::Enter);
    pub const ESC: Self = Self::plain(KeyCode::Esc);
    pub const INTERRUPT: Self = Self::control('c');
    pub const SUSPEND: Self = Self::control('z');
    pub const END_OF_INPUT: Self = Self::control('d');

    pub const fn plain(code: KeyCode) -> Self {
        Self { code, control: false }
    }

    pub const fn control(letter: char) -> Self {
        Self { code: KeyCode::Char(letter), control: true }
    }

    /// The keys that were pressed. Esc with a letter hard behind it, as a script or a slow link sends them, reads as
    /// Alt.
    pub fn pressed(event: KeyEvent) -> impl Iterator<Item = Self> {
        let key = Self { code: event.code, control: event.modifiers.contains(KeyModifiers::CONTROL) };
        event.modifiers.contains(KeyModifiers::ALT).then_some(Self::ESC).into_iter().chain([key.canonical()])
    }

    fn canonical(self) -> Self {
        match (self.code, self.control) {
            (KeyCode::Char('j' | 'm'), true) => Self::ENTER,
            (KeyCode::Char('h'), true) => Self::plain(KeyCode::Backspace),
            (KeyCode::Char('i'), true) => Self::plain(KeyCode::Tab),
            _ => self,
        }
    }

    /// Whether it writes or edits text where text is being typed.
    pub fn edits(self) -> bool {
        use KeyCode::{Backspace, Char, Delete, End, Home, Left, Right};
        matches!(self.code, Char(_) | Backspace | Delete | Left | Right | Home | End)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let controlled = lower.strip_prefix("ctrl-").or(lower.strip_prefix("ctrl+"));
        let name = controlled.unwrap_or(&lower);
        let mut letters = controlled.unwrap_or(text).chars();
        let code = match (letters.next(), letters.next()) {
            (Some(letter), None) if !letter.is_control() => Some(KeyCode::Char(letter)),
            _ => (NAMED.iter().find(|(known, _)| *known == name).map(|(_, code)| *code))
                .or_else(|| name.strip_prefix('f')?.parse().ok().filter(|n| (1..=12).contains(n)).map(KeyCode::F)),
        };
        let code = code.ok_or_else(|| {
            let names = NAMED.map(|(name, _)| name).join(", ");
            format!("`{}` is not a key: write one character, ctrl-x, f1 to f12, or one of {names}", text.escape_debug())
        })?;
        Ok(Self { code, control: controlled.is_some() }.canonical())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.control {
            f.write_str("ctrl-")?;
        }
        match (self.code, NAMED.iter().find(|(_, code)| *code == self.code)) {
            (_, Some((name, _))) => f.write_str(name),
            (KeyCode::F(number), _) => write!(f, "f{number}"),
            (KeyCode::Char(letter), _) => write!(f, "{letter}"),
            (other, _) => write!(f, "{other}"),
        }
    }
}

/// It deserializes from the config's `[keys]`: an action's name to a key, or to a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Keymap(BTreeMap<KeyAction, Vec<Key>>);

impl Default for Keymap {
    fn default() -> Self {
        let keys = |entry: &ActionSpec| entry.keys.iter().filter_map(|key| key.parse().ok()).collect();
        Self(TABLE.iter().map(|entry| (entry.action, keys(entry))).collect())
    }
}

impl Keymap {
    pub fn keys(&self, action: KeyAction) -> &[Key] {
        self.0.get(&action).map_or(&[], Vec::as_slice)
    }

    /// The key that the screen names for the action.
    pub fn label(&self, action: KeyAction) -> String {
        self.keys(action).first().map(Key::to_string).unwrap_or_default()
    }

    fn check(&self) -> Result<(), String> {
        for (index, entry) in TABLE.iter().enumerate() {
            if self.keys(entry.action).is_empty() && !entry.action.is_optional() {
                return Err(format!("`{}` needs at least one key", entry.name));
            }
            for key in self.keys(entry.action) {
                if [Key::INTERRUPT, Key::SUSPEND].contains(key) {
                    return Err(format!("`{}` cannot have {key}: that key keeps its usual meaning", entry.name));
                }
                if entry.action.is_consent() && [Key::ENTER, Key::END_OF_INPUT, Key::ESC].contains(key) {
                    return Err(format!("`{}` cannot have {key}: that key never approves anything", entry.name));
                }
                let meets = |other: &&ActionSpec| entry.meets(other);
                if let Some(other) = TABLE.iter().take(index).filter(meets).find(|o| self.keys(o.action).contains(key))
                {
                    return Err(format!("`{}` and `{}` both have {key}: give one another key", other.name, entry.name));
                }
            }
        }
        Ok(())
    }
}

impl Serialize for Keymap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = |entry: &ActionSpec| Vec::from_iter(self.keys(entry.action).iter().map(Key::to_string));
        serializer.collect_map(TABLE.iter().map(|entry| (entry.name, names(entry))))
    }
}

impl<'de> Deserialize<'de> for KeyAction {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        TABLE.iter().find(|entry| entry.name == name).map(|entry| entry.action).ok_or_else(|| {
            let nearest = suggestion(&name, TABLE.iter().map(|entry| entry.name));
            de::Error::custom(format!("`{}` is not an action{nearest}", name.escape_debug()))
        })
    }
}

struct Binding(Vec<Key>);

impl<'de> Deserialize<'de> for Binding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "write a key in quotes, or a list of keys")]
        enum Written {
            One(String),
            Several(Vec<String>),
        }
        let names = match Written::deserialize(deserializer)? {
            Written::One(name) => vec![name],
            Written::Several(names) => names,
        };
        names.iter().map(|name| name.parse()).collect::<Result<_, String>>().map(Self).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Keymap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut keymap = Self::default();
        let changed = BTreeMap::<KeyAction, Binding>::deserialize(deserializer)?;
        for entry in TABLE.iter().filter(|entry| entry.action.is_optional()) {
            let rivals = TABLE.iter().filter(|other| entry.meets(other)).filter_map(|other| changed.get(&other.action));
            let taken: Vec<&Key> = rivals.flat_map(|Binding(keys)| keys).collect();
            keymap.0.entry(entry.action).or_default().retain(|key| !taken.contains(&key));
        }
        keymap.0.extend(changed.into_iter().map(|(action, Binding(keys))| (action, keys)));
        keymap.check().map(|()| keymap).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_built_in_keys_parse_and_do_not_clash() {
        let keymap = Keymap::default();
        assert!(TABLE.iter().all(|entry| keymap.keys(entry.action).len() == entry.keys.len()));
        assert_eq!(keymap.check(), Ok(()));
    }

    #[test]
    fn the_config_changes_keys_and_is_told_what_it_may_not() {
        let keymap: Keymap = toml::from_str("quit = ['Q', 'Ctrl-Q']\nhelp = 'F1'").unwrap();
        assert_eq!(keymap.keys(KeyAction::Quit), [Key::plain(KeyCode::Char('Q')), Key::control('q')]);
        assert_eq!((keymap.label(KeyAction::Help), keymap.label(KeyAction::Approve)), ("f1".into(), "y".into()));
        for (source, message) in [
            ("aprove = 'z'", "did you mean `approve`?"),
            ("approve = 'ctrl-m'\nopen = 'o'", "never approves"),
            ("defer = 'y'", "`approve` and `defer` both have y"),
            ("logs = 'q'", "`quit` and `logs` both have q"),
            ("quit = 'hyper-q'", "is not a key"),
            ("quit = []", "needs at least one key"),
        ] {
            let error = toml::from_str::<Keymap>(source).unwrap_err();
            assert!(error.message().contains(message), "{source}: {error}");
        }
    }

    #[test]
    fn an_optional_action_yields_its_key_to_the_config() {
        let keymap: Keymap = toml::from_str("stop = 'S'\nhelp = 'H'").unwrap();
        assert_eq!([KeyAction::Stop, KeyAction::Shell, KeyAction::History].map(|it| keymap.label(it)), ["S", "", ""]);
        assert_eq!(toml::from_str::<Keymap>(&toml::to_string(&keymap).unwrap()).unwrap(), keymap);
        assert!(toml::from_str::<Keymap>("stop = 'S'\nshell = 'S'").is_err());
    }

    proptest! {
        #[test]
        fn a_key_reads_back_as_it_is_shown(text in "(ctrl-)?([ -~]|f[0-9]{1,2}|enter|space|é)") {
            if let Ok(key) = text.parse::<Key>() {
                prop_assert_eq!(key.to_string().parse(), Ok(key));
            }
        }

        #[test]
        fn a_keymap_reads_back_as_it_is_shown_and_a_key_is_a_list_of_one(entry in 0..TABLE.len(), key in "f[1-9]|ctrl-[q-t]") {
            let read = |keys: String| toml::from_str::<Keymap>(&format!("{} = {keys}", TABLE[entry].name)).unwrap();
            let keymap = read(format!("'{key}'"));
            prop_assert_eq!(keymap.label(TABLE[entry].action), key.clone());
            prop_assert_eq!(&read(format!("['{key}']")), &keymap);
            prop_assert_eq!(toml::from_str::<Keymap>(&toml::to_string(&keymap).unwrap()).unwrap(), keymap);
        }
    }
}
