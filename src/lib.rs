//! x
#![allow(dead_code, unused_imports)]
mod config;
mod format;
mod protocol;
