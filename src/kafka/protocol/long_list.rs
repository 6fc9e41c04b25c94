//! A response's list that is encoded a part at a time, so that its elements never all exist at once.

use bytes::{BufMut, Bytes, BytesMut};

use super::frame::{EncodedResponse, Request, RequestHeader, encode_response};
use super::wire::{Wire, Writer};
use crate::kafka::varint;

/// The list that is the last field of a response, as in ListGroups.
pub struct LongList {
    version: i16,
    flexible: bool,
    elements: usize,
    pieces: Vec<Bytes>,
}

impl LongList {
    pub fn new<R: Request>(version: i16) -> Self {
        Self { version, flexible: version >= R::API.flexible_from, elements: 0, pieces: Vec::new() }
    }

    /// Adds elements, and returns the bytes that they take.
    pub fn extend(&mut self, elements: &[impl Wire]) -> usize {
        let mut writer = Writer::new(self.version, self.flexible);
        elements.iter().for_each(|element| element.write(&mut writer));
        // The copy leaves the writer's spare capacity behind.
        let piece = Bytes::copy_from_slice(&writer.into_bytes());
        let bytes = piece.len();
        self.elements += elements.len();
        self.pieces.extend((bytes > 0).then_some(piece));
        bytes
    }

    /// Encodes `response`, with these elements in place of its empty list.
    pub fn encode_in<R: Request>(
        self,
        header: RequestHeader,
        response: &R::Response,
    ) -> EncodedResponse {
        let without = encode_response::<R>(header, response);
        let frame = without.pieces.concat();
        // A flexible response ends with its number of tagged fields.
        let ending: &[u8] = if self.flexible { &[1, 0] } else { &[0; 4] };
        let mut head =
            BytesMut::from(frame.strip_suffix(ending).expect("the list is last and empty"));
        let mut rest = self.pieces;
        if self.flexible {
            varint::put_unsigned(&mut head, self.elements as u64 + 1);
            rest.push(Bytes::from_static(&[0]));
        } else {
            head.put_i32(self.elements as i32);
        }
        let length = head.len() - 4 + rest.iter().map(Bytes::len).sum::<usize>();
        head[..4].copy_from_slice(&(length as i32).to_be_bytes());
        EncodedResponse { pieces: [vec![head.freeze()], rest].concat(), ..without }
    }
}

#[test]
fn a_list_in_parts_is_encoded_as_the_whole_one_is() {
    use super::messages::{ListGroupsRequest, ListGroupsResponse, ListedGroup};

    for (version, count) in (0..=5).flat_map(|version| [(version, 0), (version, 300)]) {
        let group = |number: usize| ListedGroup { group: number.to_string(), ..Default::default() };
        let groups = Vec::from_iter((0..count).map(group));
        let header = RequestHeader { version, correlation_id: 7, ..Default::default() };
        let mut list = LongList::new::<ListGroupsRequest>(version);
        groups.chunks(70).for_each(|part| _ = list.extend(part));
        let in_parts = list.encode_in::<ListGroupsRequest>(header, &ListGroupsResponse::default());
        let whole = ListGroupsResponse { groups, ..Default::default() };
        let whole = encode_response::<ListGroupsRequest>(header, &whole);
        assert_eq!(in_parts.pieces.concat(), whole.pieces.concat(), "version {version}");
    }
}
