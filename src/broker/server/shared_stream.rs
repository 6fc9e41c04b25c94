//! A connection's stream, shared by the loop that reads it and the loop that writes it.
//!
//! Both loops run in one task, so a `RefCell` that is borrowed for one poll at a time is enough.
//! `tokio::io::split` would take a lock for each call.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::security::Stream;

pub struct SharedStream(pub RefCell<Stream>);

impl SharedStream {
    pub async fn readable(&self) {
        poll_fn(|task| self.0.borrow_mut().poll_readable(task)).await
    }

    pub async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        poll_fn(|task| Pin::new(&mut *self.0.borrow_mut()).poll_write_vectored(task, slices)).await
    }

    pub async fn flush(&self) -> io::Result<()> {
        poll_fn(|task| Pin::new(&mut *self.0.borrow_mut()).poll_flush(task)).await
    }
}

impl AsyncRead for &SharedStream {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_read(task, buf)
    }
}
