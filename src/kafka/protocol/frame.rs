//! Request and response headers, and the length that frames them.

use std::ops::Range;

use bytes::Bytes;

use super::ErrorCode;
use super::messages::api_versions::ApiVersionsRequest;
use super::wire::{DecodeError, Reader, Wire, Writer};

/// One kind of request, and the versions of it that we speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Api {
    pub key: i16,
    pub name: &'static str,
    pub min_version: i16,
    /// The newest version that our own client sends. It stops short of the versions that identify
    /// topics by id alone, and of those that only brokers may send.
    pub max_version: i16,
    /// The newest version that the broker serves.
    pub max_served_version: i16,
    /// The first version with the flexible encoding: varint lengths, and tagged fields (KIP-482).
    pub flexible_from: i16,
}

impl Api {
    /// Whether ApiVersions lists the request. Our own are left out, so that Kafka's tools see only
    /// what they know.
    pub fn is_kafkas(&self) -> bool {
        self.key < 10_000
    }

    pub fn supports(&self, version: i16) -> bool {
        (self.min_version..=self.max_served_version).contains(&version)
    }

    /// ApiVersions always answers with the classic header, so that any client can read an error.
    fn has_flexible_response_header(&self, version: i16) -> bool {
        version >= self.flexible_from && self.key != ApiVersionsRequest::API.key
    }
}

/// The body of a request. The table in `messages/mod.rs` implements this for each.
pub trait Request: Wire + Clone + Send + Sync + 'static {
    const API: Api;
    type Response: Wire + Send;

    /// Decodes the rest of a frame whose [`RequestHeader`] has been read.
    fn decode(reader: &mut Reader, version: i16) -> Result<Self, DecodeError> {
        // The client id keeps its classic encoding in every version.
        reader.skip_string()?;
        reader.set_version(version, Self::API.flexible_from);
        reader.skip_tags()?;
        reader.read()
    }
}

messages! {
    /// The part of a request's header that is the same in every version.
    #[derive(Copy)]
    struct RequestHeader {
        api_key: i16,
        version: i16,
        correlation_id: i32,
    }
}

pub struct EncodedResponse {
    /// The buffers of the whole frame.
    pub pieces: Vec<Bytes>,
    /// Each error code that is in it, once.
    pub errors: Vec<ErrorCode>,
    /// Where in the frame each partition's records lie, for the partitions that have any.
    pub record_ranges: Vec<Range<usize>>,
}

/// Encodes the response to the request that had `header`.
pub fn encode_response<R: Request>(
    header: RequestHeader,
    response: &R::Response,
) -> EncodedResponse {
    let mut writer = Writer::frame(header.version);
    header.correlation_id.write(&mut writer);
    writer.flexible = R::API.has_flexible_response_header(header.version);
    writer.count_tags(0);
    writer.flexible = header.version >= R::API.flexible_from;
    response.write(&mut writer);
    let errors = std::mem::take(&mut writer.errors);
    let record_ranges = std::mem::take(&mut writer.record_ranges);
    EncodedResponse { pieces: writer.finish(), errors, record_ranges }
}

/// Encodes a whole request frame, for our own client.
pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32) -> Vec<Bytes> {
    let mut writer = Writer::frame(version);
    RequestHeader { api_key: R::API.key, version, correlation_id }.write(&mut writer);
    String::from("sapwood").write(&mut writer);
    writer.flexible = version >= R::API.flexible_from;
    writer.count_tags(0);
    request.write(&mut writer);
    writer.finish()
}

/// Decodes a response frame, without its length prefix, into its correlation id and its body.
pub fn decode_response<R: Request>(
    reader: &mut Reader,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let correlation_id = reader.read()?;
    reader.flexible = R::API.has_flexible_response_header(version);
    reader.skip_tags()?;
    reader.set_version(version, R::API.flexible_from);
    Ok((correlation_id, reader.read()?))
}
