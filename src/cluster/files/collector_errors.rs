//! What a bundle's collector says that it could not list. Only the kinds that the checks read matter.

use super::file_record::FileRecord;
use super::limits::Unreadable;
use super::text::{Cursor, Piece};
use crate::model::text::MAX_TEXT;
use crate::model::{CustomKind, Kind, Text};

const RANCHERS_OPENINGS: [&str; 2] = ["Failed to get ", "Failed to parse objects received from "];

/// A list of messages, or a message for each namespace or custom resource.
pub fn note_troubleshoots(piece: Piece, custom: &[CustomKind], file: &mut FileRecord) {
    let Piece::Item(item) = piece else { return };
    let message = match (file.place.named_kind(), item.value.as_object()) {
        (Some(_), Some(by_namespace)) => by_namespace.values().next(),
        (Some(_), None) => Some(&item.value),
        (None, Some(by_resource)) => custom.iter().find_map(|kind| by_resource.get(kind.resource.as_str())),
        (None, None) => None,
    };
    file.error = file.error.take().or(message.and_then(|message| message.as_str()).map(Text::redacted));
}

/// A line for each request that failed, most of them for kinds that nobody can list.
pub fn note_ranchers(cursor: &mut Cursor, custom: &[CustomKind], file: &mut FileRecord) -> Result<(), Unreadable> {
    let mut bytes = Vec::new();
    while !cursor.peek(1)?.is_empty() {
        cursor.take_line(&mut bytes, MAX_TEXT)?;
        let line = String::from_utf8_lossy(&bytes);
        let Some((group, plural)) = failed_resource(&line) else { continue };
        let kind = Kind::ALL.iter().find(|kind| (kind.resource().group, kind.resource().plural) == (group, plural));
        if kind.is_some() || custom.iter().any(|kind| kind.resource.split_once('.') == Some((plural, group))) {
            file.kinds.extend(kind);
            file.error.get_or_insert_with(|| Text::redacted(line.trim_end()));
        }
    }
    Ok(())
}

/// Its group and its plural.
fn failed_resource(line: &str) -> Option<(&str, &str)> {
    let (path, _) = RANCHERS_OPENINGS.iter().find_map(|opening| line.strip_prefix(opening))?.split_once(": ")?;
    let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
    Some((group.unwrap_or_default(), path.rsplit('/').next()?))
}
