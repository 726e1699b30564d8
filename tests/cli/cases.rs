//! Every incident is found in its files.

use crate::support::{Case, Operator};

#[test]
fn every_case_holds_from_files() {
    let operator = Operator::new();
    for case in Case::all() {
        case.check(&operator, &["--from", case.directory().to_str().unwrap()]);
    }
}
