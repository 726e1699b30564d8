//! Themes. Screens ask for a role, and only a theme names a colour.

mod colour;
#[cfg(test)]
mod tests;

pub use colour::Depth;
#[cfg(test)]
pub use colour::rgb;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ratatui::style::{Color, Modifier, Style};
use toml::Spanned;

use super::spelling::suggestion;
use crate::model::Text;
use crate::model::encoding;

pub const DEFAULT: &str = "default";
const MAX_FILE: u64 = 1 << 20;

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../themes/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "default",
    "dark",
    "light",
    "high-contrast",
    "colour-blind",
    "dracula",
    "gruvbox",
    "nord",
    "solarized-light"
];

/// The role that a piece of text plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Plain,
    Heading,
    Muted,
    Accent,
    Good,
    Warning,
    Danger,
    Info,
    Unknown,
    Border,
    Selection,
    Header,
    Found,
    Armed,
    Rehearsal,
    Production,
}

const ROLES: [(&str, Tone); 16] = [
    ("text", Tone::Plain),
    ("heading", Tone::Heading),
    ("muted", Tone::Muted),
    ("accent", Tone::Accent),
    ("good", Tone::Good),
    ("warning", Tone::Warning),
    ("danger", Tone::Danger),
    ("info", Tone::Info),
    ("unknown", Tone::Unknown),
    ("border", Tone::Border),
    ("selection", Tone::Selection),
    ("header", Tone::Header),
    ("found", Tone::Found),
    ("armed", Tone::Armed),
    ("rehearsal", Tone::Rehearsal),
    ("production", Tone::Production),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Theme {
    styles: BTreeMap<Tone, Style>,
}

impl Theme {
    pub fn style(&self, tone: Tone) -> Style {
        self.styles.get(&tone).copied().unwrap_or_default()
    }

    fn built_in(name: &str) -> Option<Self> {
        let (_, source) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Self::default().overlaid(source).ok()
    }

    /// This theme, or the one that the file names as its `base`, with the file's entries in place of its own.
    fn overlaid(mut self, source: &str) -> Result<Self, String> {
        let at = |offset: usize, what: &str| {
            format!("line {}: {what}", source.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1)
        };
        let mut entries: BTreeMap<String, Spanned<toml::Value>> =
            toml::from_str(source).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        if let Some(base) = entries.remove("base") {
            let unknown = || at(base.span().start, &format!("`base` is one of {}", built_in_names().join(", ")));
            self = base.get_ref().as_str().and_then(Self::built_in).ok_or_else(unknown)?;
        }
        for (name, value) in &entries {
            let fault = |what: String| at(value.span().start, &what);
            let (_, tone) = (ROLES.iter().find(|(role, _)| role == name))
                .ok_or_else(|| fault(format!("`{name}` is not a role{}", suggestion(name, ROLES.map(|(n, _)| n)))))?;
            let written = match value.get_ref() {
                toml::Value::String(text) => text.clone(),
                toml::Value::Integer(index) => index.to_string(),
                _ => return Err(fault(format!("write `{name}` as text, such as \"bold #ff7b72 on black\""))),
            };
            let mut style = colour::parse_style(&written).map_err(fault)?;
            if *tone == Tone::Plain {
                // Every other role was chosen to read on this background.
                style.bg = style.bg.or(self.style(Tone::Plain).bg);
            }
            self.styles.insert(*tone, style);
        }
        Ok(self)
    }

    fn at_depth(mut self, depth: Depth) -> Self {
        let ground = depth.reduce(self.style(Tone::Plain).bg.unwrap_or(Color::Reset));
        for (tone, style) in &mut self.styles {
            let fg = style.fg.map(|c| depth.reduce(c));
            let bg = style.bg.map(|c| depth.reduce(c));
            let is_lost_mark = !matches!(tone, Tone::Plain | Tone::Header) && bg == Some(ground);
            *style = if is_lost_mark || (*tone == Tone::Selection && depth == Depth::Sixteen) {
                Style::new().add_modifier(style.add_modifier | Modifier::REVERSED)
            } else {
                Style { fg: fg.filter(|fg| *fg != bg.unwrap_or(ground) || *fg == Color::Reset), bg, ..*style }
            };
        }
        self
    }
}

fn built_in_names() -> Vec<&'static str> {
    BUILT_IN.iter().map(|(name, _)| *name).collect()
}

/// The built-in themes and the user's. A broken file is an error only once its theme is chosen.
#[derive(Clone, Debug)]
pub struct Themes(Vec<(Text, Result<Theme, String>)>);

impl Themes {
    pub fn load(directory: Option<&Path>, depth: Depth) -> Self {
        let mut themes: Vec<(Text, Result<Theme, String>)> =
            built_in_names().into_iter().filter_map(|name| Some((name.into(), Ok(Theme::built_in(name)?)))).collect();
        for file in directory.map(theme_files).unwrap_or_default() {
            let name = Text::new(file.file_stem().unwrap_or_default().to_string_lossy());
            let base = Theme::built_in(&name).or_else(|| Theme::built_in(DEFAULT)).unwrap_or_default();
            let theme = (read(&file).and_then(|source| base.overlaid(&source)))
                .map_err(|why| Text::new(format!("{}: {why}", file.display())).to_string());
            match themes.iter_mut().find(|(known, _)| *known == name) {
                Some((_, built_in)) => *built_in = theme,
                None => themes.push((name, theme)),
            }
        }
        Self(themes.into_iter().map(|(name, theme)| (name, theme.map(|theme| theme.at_depth(depth)))).collect())
    }

    pub fn names(&self) -> Vec<Text> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn get(&self, name: &str) -> Result<Theme, String> {
        let exact = self.0.iter().find(|(known, _)| *known == name);
        match exact.or_else(|| self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))) {
            Some((_, theme)) => theme.clone(),
            None => {
                let names = crate::model::text::some_of(self.names(), usize::MAX);
                Err(format!("there is no theme `{}`: choose one of {names}", Text::new(name)))
            }
        }
    }
}

fn theme_files(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = (entries.map(|entry| entry.path()))
        .filter(|path| path.is_file() && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")))
        .collect();
    files.sort();
    files
}

fn read(file: &Path) -> Result<String, String> {
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE) {
        return Err("a theme may not be larger than 1 MiB".into());
    }
    let bytes = std::fs::read(file).map_err(|error| error.to_string())?;
    // Only a comment can hold what does not decode.
    Ok(encoding::with_unix_newlines(&encoding::decode(bytes).text))
}
