//! The console gives the terminal back.

use crate::support::{Operator, Signal};

#[test]
fn on_quit() {
    let operator = Operator::new();
    let mut console = operator.terminal(&["--demo"]);
    console.wait_for("Nodes");
    assert!(!console.is_restored());
    console.send("q");
    assert_eq!(console.exit_code(), 0);
    assert!(console.is_restored());
}

#[test]
fn on_a_signal() {
    let operator = Operator::new();
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let mut console = operator.terminal(&["--demo"]);
        console.wait_for("Nodes");
        console.signal(signal);
        console.exit_code();
        assert!(console.is_restored(), "{signal:?}");
    }
}
