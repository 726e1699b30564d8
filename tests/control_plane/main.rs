//! Tests against a real etcd, API server, controller manager and scheduler, with stand-in kubelets.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod cases;
mod credentials;
mod distributions;
mod dumps;
mod fixes;
mod forecast;
mod gate;
mod harness;
mod hidden;
mod login;
mod production;
mod runs;
mod survival;
mod terminal;
mod upgrade;
mod watching;
