//! The requests of transactions. Each goes to the coordinator of its transactional id.

mod admission;
mod producers;
mod tools;

use std::rc::Rc;

pub use self::admission::{Admitted, Write, Writer, admit_writes};
use super::{Call, Context, Hangup, Reply, admin};
use crate::protocol::messages::transactions::*;
use crate::protocol::{Api, Request};

/// A producer has one of these under way at a time, and its writes depend on them. So each is done
/// before the connection's next request is read.
pub(super) async fn handle(cx: Rc<Context>, api: Api, mut call: Call) -> Result<Reply, Hangup> {
    let version = call.header.version;
    Ok(match api {
        InitProducerIdRequest::API => {
            call.change(async |it| producers::init(&cx, it, version).await).await?
        }
        AddPartitionsRequest::API => {
            call.change(async |it| producers::add_partitions(&cx, it, version).await).await?
        }
        AddOffsetsRequest::API => {
            call.change(async |it| producers::add_offsets(&cx, it, version).await).await?
        }
        TxnCommitRequest::API => {
            call.change(async |it| producers::commit(&cx, it, version).await).await?
        }
        EndTxnRequest::API => {
            call.change(async |it| producers::end(&cx, it, version).await).await?
        }
        WriteMarkersRequest::API => {
            call.change(async |it| tools::write_markers(&cx, it).await).await?
        }
        ListTransactionsRequest::API => {
            let listing = tools::list(cx, call.decode()?);
            call.answer::<ListTransactionsRequest>(listing)
        }
        DescribeTransactionsRequest::API => {
            let describing = tools::describe(cx, call.decode()?);
            call.answer::<DescribeTransactionsRequest>(describing)
        }
        DescribeProducersRequest::API => {
            let describing = tools::describe_producers(cx, call.decode()?);
            call.answer::<DescribeProducersRequest>(describing)
        }
        _ => Box::pin(admin::handle(cx, api, call)).await?,
    })
}
