use proptest::prelude::*;

use super::*;

/// The contrast ratio of WCAG 2.
fn contrast(a: [u8; 3], b: [u8; 3]) -> f64 {
    let luminance = |colour: [u8; 3]| {
        let [r, g, b] = colour.map(|channel| match f64::from(channel) / 255.0 {
            c if c <= 0.04045 => c / 12.92,
            c => ((c + 0.055) / 1.055).powf(2.4),
        });
        0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
    };
    luminance(a).max(luminance(b)) / luminance(a).min(luminance(b))
}

#[test]
fn every_theme_names_every_role_and_can_be_read() {
    let mut faults = Vec::new();
    for (name, _) in BUILT_IN {
        for depth in [Depth::True, Depth::Indexed] {
            let theme = Themes::load(None, depth).get(name).unwrap();
            assert_eq!(theme.styles.len(), ROLES.len(), "{name}");
            let own = theme.style(Tone::Plain).bg.and_then(rgb);
            let grounds = own.map_or(vec![[0; 3], [0x1e; 3], [0xff; 3]], |ground| vec![ground]);
            for (role, tone) in ROLES {
                let style = theme.style(tone);
                let Some(ink) = style.fg.and_then(rgb) else { continue };
                let least = match (*name, tone, depth) {
                    (_, Tone::Border, _) => 1.5,
                    ("high-contrast", ..) => 7.0,
                    // No colour reaches 4.5 on both white and dark grey.
                    ("default", ..) | (.., Depth::Indexed) => 3.0,
                    _ => 4.5,
                };
                let mut pairs: Vec<_> = match style.bg.and_then(rgb) {
                    Some(ground) => vec![(ground, least)],
                    None => grounds.iter().map(|ground| (*ground, least)).collect(),
                };
                if style.bg.is_none() && tone != Tone::Border {
                    let bars = [Tone::Selection, Tone::Header].map(|bar| theme.style(bar).bg.and_then(rgb));
                    pairs.extend(bars.into_iter().flatten().map(|ground| (ground, 3.0)));
                }
                for (ground, least) in pairs.into_iter().filter(|(ground, least)| contrast(ink, *ground) < *least) {
                    faults
                        .push(format!("{name} {depth:?} {role} on {ground:?}: {:.2} < {least}", contrast(ink, ground)));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn few_colours_keep_trouble_apart_from_health_and_none_keep_the_marks() {
    for (name, _) in BUILT_IN {
        let theme = Themes::load(None, Depth::Sixteen).get(name).unwrap();
        let ink = |tone| theme.style(tone).fg;
        assert!(ink(Tone::Good) != ink(Tone::Danger) && ink(Tone::Warning) != ink(Tone::Danger), "{name}");
        let colours = theme.styles.values().flat_map(|style| [style.fg, style.bg]).flatten();
        assert!(colours.into_iter().all(|colour| matches!(colour, Color::Reset | Color::Indexed(..16))), "{name}");

        let bare = Themes::load(None, Depth::None).get(name).unwrap();
        assert!(bare.styles.values().flat_map(|style| [style.fg, style.bg]).flatten().all(|c| c == Color::Reset));
        for mark in [Tone::Selection, Tone::Found, Tone::Production, Tone::Armed, Tone::Rehearsal] {
            assert!(bare.style(mark).add_modifier.contains(Modifier::REVERSED), "{name} {mark:?}");
        }
    }
}

#[test]
fn the_environment_gives_the_depth() {
    for (variables, depth) in [
        (&[("TERM", "xterm-256color"), ("COLORTERM", "truecolor"), ("NO_COLOR", "1")][..], Depth::None),
        (&[("TERM", "xterm-256color"), ("COLORTERM", "truecolor"), ("NO_COLOR", "")], Depth::True),
        (&[("TERM", "screen-256color"), ("COLORTERM", "truecolor")], Depth::Indexed),
        (&[("TERM", "tmux-256color")], Depth::Indexed),
        (&[("TERM", "linux")], Depth::Sixteen),
        (&[("TERM", "vt100")], Depth::None),
    ] {
        let variable = |name: &str| variables.iter().find(|(n, _)| *n == name).map(|(_, value)| value.to_string());
        assert_eq!(Depth::detect(variable), depth, "{variables:?}");
    }
}

#[test]
fn a_users_file_overrides_single_entries_and_a_broken_one_harms_only_itself() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(directory.path().join(name), bytes).unwrap();
    write("dark.toml", b"\xef\xbb\xbfgood = 'Bold #0F0'\r\n");
    write(
        "mine.toml",
        &Vec::from_iter("\u{feff}base = 'Light'\rmuted = 240".encode_utf16().flat_map(u16::to_le_bytes)),
    );
    write("typo.toml", b"good = 'green'\n\nwarnign = 'red'\n");
    write("hue.toml", b"good = 'greeen'\n");
    let themes = Themes::load(Some(directory.path()), Depth::True);

    let mut dark = Theme::built_in("dark").unwrap();
    dark.styles.insert(Tone::Good, Style::new().fg(Color::Rgb(0, 255, 0)).add_modifier(Modifier::BOLD));
    assert_eq!(themes.get("dark"), Ok(dark));
    let mut light = Theme::built_in("light").unwrap();
    light.styles.insert(Tone::Muted, Style::new().fg(Color::Indexed(240)));
    assert_eq!(themes.get("Mine"), Ok(light));
    let error = |name| themes.get(name).unwrap_err();
    assert!(error("typo").ends_with("typo.toml: line 3: `warnign` is not a role: did you mean `warning`?"));
    assert!(error("hue").contains("line 1: `greeen` is not a colour"));
    assert!(error("drak").contains("default, dark, light"));
}

proptest! {
    #[test]
    fn any_style_is_read_or_refused_with_a_reason(text in "(on|bold|#[0-9a-fé+]{0,7}|[0-9]{1,4}|bright-|red| |\\PC){0,6}") {
        if let Err(why) = colour::parse_style(&text) {
            prop_assert!(why.contains('`'));
        }
    }

    #[test]
    fn a_style_reads_as_it_is_spelt(r: u8, g: u8, b: u8, ground: u8, bold in "(BOLD )?") {
        let style = Style::new().fg(Color::Rgb(r, g, b)).bg(Color::Indexed(ground));
        let style = if bold.is_empty() { style } else { style.add_modifier(Modifier::BOLD) };
        prop_assert_eq!(colour::parse_style(&format!("{bold}#{r:02X}{g:02x}{b:02x}  on {ground}")), Ok(style));
    }

    #[test]
    fn every_colour_has_a_place_among_sixteen(r: u8, g: u8, b: u8) {
        prop_assert!(matches!(Depth::Sixteen.reduce(Color::Rgb(r, g, b)), Color::Indexed(..16)));
    }
}
