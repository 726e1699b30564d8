//! The parts that screens are drawn from.

mod canvas;
mod field;
mod line;
mod page;
mod scroll;

pub use canvas::{Canvas, beside, take_bottom, take_top};
pub use field::Field;
pub use line::{Line, flow, shorten, width};
pub use page::Page;
pub use scroll::{Cursor, Scroll};
