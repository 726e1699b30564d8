//! For each kind of fault: a cluster that has it, and the healthy ones that look like it.

pub(super) mod builder;
mod extensions;
mod grouping;
mod ids;
mod nodes;
mod parsing;
mod pdbs;
mod pods;
mod reads;
mod storage;
mod targets;
mod versions;
