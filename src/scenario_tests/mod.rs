//! The whole run under every fault: real session, client and watches, on the rehearsal server, in paused time.

mod ageing;
mod bad_nodes;
mod drains;
mod dumps;
mod fixes;
mod holds;
mod losses;
mod operator;
mod preflight;
mod production;
mod records;
mod reliefs;
mod repairs;
mod replacement;
mod rules;
mod simulation;
mod steering;
mod survival;
mod webhooks;
