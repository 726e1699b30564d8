//! upkeel is a program: its commands, flags and JSON are its interface, and this library has none.

mod checks;
mod cli;
mod cluster;
mod console;
mod drivers;
mod fixes;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod model;
mod plan;
mod rehearsal;
mod run;
#[cfg(test)]
mod scenario_tests;

pub use cli::main;
