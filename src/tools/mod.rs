//! What the commands do without being the broker. `cli` parses their flags and prints their results.

pub mod backup;
pub mod doctor;
pub mod inspect;
pub mod lines;
pub mod measure;
pub mod migration;
pub mod printer;
pub mod repair;
pub mod top;
pub mod users;
