//! What to tell someone who has misspelt a name.

use super::{Config, FLAGS_ONLY, leaves, settable};
use crate::checks::Id;
use crate::model::Text;
use crate::model::text::nearest;

/// Why a waiver of this id would do nothing, if it would not.
pub fn why_waiver_does_nothing(name: &str) -> Option<String> {
    let id = Id::named(name);
    let Id::Unrecognized(name) = &id else {
        return (!id.is_waivable()).then(|| format!("`{id}` guards the order of an upgrade, and cannot be waived"));
    };
    let advice = nearest(name, Id::ALL.iter().map(Id::as_str))
        .map_or("`upkeel check` shows each finding's id".into(), |near| format!("Did you mean `{near}`?"));
    Some(format!("no finding is named `{name}`, so nothing is waived. {advice}"))
}

/// `section` is the dotted path of the key's table, and empty at the top level.
pub(super) fn unknown_key(section: &str, key: &str, known: &[&str]) -> String {
    let defaults = settable(&Config::default());
    let mut known: Vec<&str> = known.to_vec();
    match section {
        "" => known.extend(["contexts", "version"]),
        "run" => known.retain(|key| FLAGS_ONLY.iter().all(|(flag, _)| flag != key)),
        _ => {}
    }
    let paths: Vec<Vec<String>> = leaves(&defaults).into_iter().map(|(path, _)| path).collect();
    let section_of = |name: &str| {
        let (path, depth) = paths.iter().find_map(|path| Some((path, path.iter().position(|part| part == name)?)))?;
        Some(path.get(..depth)?.join("."))
    };
    let advice = match (nearest(key, known.iter().copied().filter(|it| *it != key)), section_of(key)) {
        (Some(near), _) if strsim::damerau_levenshtein(key, near) == 1 => format!("Did you mean `{near}`?"),
        (_, Some(section)) if section.is_empty() => "It belongs above the first [section]".to_owned(),
        (_, Some(section)) => format!("It belongs under [{section}]"),
        (Some(near), None) => format!("Did you mean `{near}`?"),
        (None, None) => format!("The keys here are {}", known.join(", ")),
    };
    format!("unknown key `{}`. {advice}", Text::new(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_finding_in_the_drivers_pages_is_known() {
        let mut ids = Vec::new();
        for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/drivers")).unwrap() {
            let page = std::fs::read_to_string(page.unwrap().path()).unwrap();
            let tables =
                page.split("\n\n").filter(|table| table.starts_with("| Id |") || table.starts_with("| Finding |"));
            let cells = tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1));
            ids.extend(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from));
        }
        assert!(ids.len() > 20);
        assert_eq!(ids.iter().filter_map(|id| why_waiver_does_nothing(id)).collect::<Vec<_>>(), [""; 0]);
    }
}
