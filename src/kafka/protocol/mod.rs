//! Kafka's bytes on the wire, and the records of its internal topics, which use the same encoding.
//!
//! Each message is declared once, with the versions of its fields, and both its encoder and its
//! decoder come from that declaration (`declare.rs`). Nothing here does I/O.

#[macro_use]
mod declare;
mod error_code;
mod frame;
pub mod group_records;
mod long_list;
pub mod messages;
pub mod metadata_records;
mod refusal;
pub mod transaction_records;
mod versioned;
mod wire;

pub use error_code::ErrorCode;
pub use frame::{
    Api, EncodedResponse, Request, RequestHeader, decode_response, encode_request, encode_response,
};
pub use long_list::LongList;
pub use refusal::Refusal;
pub use versioned::{Versioned, version_of};
pub use wire::{DecodeError, Reader, Records, SHARE_FROM_BYTES, Wire};
