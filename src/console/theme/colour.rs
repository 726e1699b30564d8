//! Styles as theme files write them, and what is left of them on a terminal with fewer colours.

use ratatui::style::{Color, Modifier, Style};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    None,
    Sixteen,
    Indexed,
    True,
}

impl Depth {
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Self {
        let term = variable("TERM").unwrap_or_default();
        if variable("NO_COLOR").is_some_and(|value| !value.is_empty()) || term.starts_with("vt") && term != "vte" {
            Self::None
        } else if term.starts_with("screen") && variable("TMUX").is_none() {
            // GNU screen inherits COLORTERM from the terminal around it, and garbles what that promises.
            if term.contains("256") { Self::Indexed } else { Self::Sixteen }
        } else if matches!(variable("COLORTERM").as_deref(), Some("truecolor" | "24bit")) || term.ends_with("-direct") {
            Self::True
        } else if term.contains("256") || ["kitty", "alacritty", "ghostty", "foot"].iter().any(|t| term.contains(t)) {
            Self::Indexed
        } else {
            Self::Sixteen
        }
    }

    pub fn reduce(self, colour: Color) -> Color {
        match (self, colour, rgb(colour)) {
            (Self::None, ..) => Color::Reset,
            (_, Color::Indexed(..16), _) | (Self::True, ..) | (Self::Indexed, Color::Indexed(_), _) => colour,
            (Self::Indexed, _, Some(wanted)) => nearest_indexed(wanted),
            (Self::Sixteen, _, Some(wanted)) => Color::Indexed(by_hue(wanted)),
            (_, _, None) => colour,
        }
    }
}

const NAMES: [&str; 8] = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

/// Reads `bold #ff7b72 on black`: any attributes, a foreground, and a background after `on`.
pub fn parse_style(text: &str) -> Result<Style, String> {
    let text = text.to_lowercase();
    let mut words = text.split_whitespace();
    let mut style = Style::new();
    while let Some(word) = words.next() {
        style = match word {
            "bold" => style.add_modifier(Modifier::BOLD),
            "dim" => style.add_modifier(Modifier::DIM),
            "italic" => style.add_modifier(Modifier::ITALIC),
            "underline" => style.add_modifier(Modifier::UNDERLINED),
            "reverse" => style.add_modifier(Modifier::REVERSED),
            "on" if style.bg.is_none() => style.bg(parse_colour(words.next().ok_or("`on` needs a colour after it")?)?),
            colour if style.fg.is_none() => style.fg(parse_colour(colour)?),
            extra => return Err(format!("`{extra}` is one colour too many: write a background as `on {extra}`")),
        };
    }
    Ok(style)
}

fn parse_colour(word: &str) -> Result<Color, String> {
    let named = |name: &str| (0..).zip(NAMES).find_map(|(index, known)| (known == name).then_some(index));
    let hex = word.strip_prefix('#').filter(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
    let colour = match hex {
        Some(digits) if digits.len() == 6 => u32::from_str_radix(digits, 16).ok().map(Color::from_u32),
        Some(digits) if digits.len() == 3 => {
            u32::from_str_radix(&String::from_iter(digits.chars().flat_map(|c| [c, c])), 16).ok().map(Color::from_u32)
        }
        _ if word == "default" => Some(Color::Reset),
        _ => (named(word).or_else(|| Some(named(word.strip_prefix("bright-")?)? + 8)).or_else(|| word.parse().ok()))
            .map(Color::Indexed),
    };
    colour.ok_or_else(|| format!("`{word}` is not a colour: write #rrggbb, 0 to 255, red, bright-red or default"))
}

/// `None` for the colours that the terminal's own palette decides.
pub fn rgb(colour: Color) -> Option<[u8; 3]> {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    match colour {
        Color::Rgb(r, g, b) => Some([r, g, b]),
        Color::Indexed(index @ 16..232) => Some([(index - 16) / 36, (index - 16) / 6 % 6, (index - 16) % 6].map(level)),
        Color::Indexed(index @ 232..) => Some([8 + 10 * (index - 232); 3]),
        _ => None,
    }
}

fn nearest_indexed(wanted: [u8; 3]) -> Color {
    let distance = |have: [u8; 3]| have.iter().zip(wanted).map(|(a, b)| u32::from(a.abs_diff(b)).pow(2)).sum::<u32>();
    (16..=255).map(Color::Indexed).min_by_key(|colour| rgb(*colour).map(distance)).unwrap_or_default()
}

/// Among sixteen colours the nearest is often a grey, so the hue decides: it carries the meaning.
fn by_hue(colour: [u8; 3]) -> u8 {
    let high = colour.into_iter().max().unwrap_or(0);
    let low = colour.into_iter().min().unwrap_or(0);
    if high - low < 45 || high < 70 {
        return match high {
            ..90 => 0,
            90..150 => 8,
            150..215 => 7,
            215.. => 15,
        };
    }
    let strong = |channel: u8| u8::from(u16::from(channel - low) * 100 >= u16::from(high - low) * 55);
    let [red, green, blue] = colour.map(strong);
    red + 2 * green + 4 * blue + if high > 220 && low > 40 { 8 } else { 0 }
}
