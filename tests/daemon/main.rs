//! The real binary, on real files, through an independent implementation of the protocol.

mod admin;
mod advise;
mod audit;
mod backup;
mod bad_input;
mod client;
mod commands;
mod daemon;
mod data_place;
mod doctor;
mod groups;
mod inspect;
mod lag;
mod life_cycle;
mod logs;
mod lost_records;
mod metrics;
mod old_clients;
mod pipes;
mod plan;
mod requests;
mod restarts;
mod revocation;
mod start_up;
mod top;
mod topic_command;
