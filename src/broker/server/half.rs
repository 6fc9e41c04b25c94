//! A connection's stream, shared by its reading and its writing, which take turns in one task.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::security::Stream;

#[derive(Clone, Copy)]
pub struct Half<'a>(pub &'a RefCell<Stream>);

impl Half<'_> {
    pub async fn readable(self) {
        poll_fn(|task| self.0.borrow_mut().poll_readable(task)).await
    }

    pub async fn write(self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        poll_fn(|task| Pin::new(&mut *self.0.borrow_mut()).poll_write_vectored(task, slices)).await
    }

    pub async fn flush(self) -> io::Result<()> {
        poll_fn(|task| Pin::new(&mut *self.0.borrow_mut()).poll_flush(task)).await
    }
}

impl AsyncRead for Half<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_read(task, buf)
    }
}
