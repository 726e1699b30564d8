//! For each kind of fault: a cluster that has it, and the healthy ones that look like it.

mod extensions;
mod folding;
mod ids;
mod nodes;
mod parsing;
mod pdbs;
mod pods;
mod reads;
mod storage;
mod targets;
mod versions;
mod world;
