//! Text and boxes that several screens show. They keep no state and take no keys.

pub mod approval;
pub mod finding;
pub mod node_and_pod;
pub mod progress;
pub mod subject;
pub mod subject_page;
pub mod wording;
