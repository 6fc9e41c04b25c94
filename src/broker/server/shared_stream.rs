//! A connection's stream, shared by the loop that reads it and the loop that writes it.
//!
//! Both loops run in one task, so a `RefCell` that is borrowed for one poll at a time is enough.
//! `tokio::io::split` would take a lock for each call.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::{ioctl_fionread, writev};
use rustix::net::sockopt::socket_send_buffer_size;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::security::Stream;

/// The most that TLS can have taken from the socket and not yet given to its reader.
const TLS_UNREAD_BYTES: usize = 20 << 10;

pub struct SharedStream(pub RefCell<Stream>);

impl SharedStream {
    /// How many bytes have arrived and not been read. With TLS it is an upper bound.
    pub async fn unread_bytes(&self) -> usize {
        let count = |task: &mut Context<'_>| {
            let stream = &mut *self.0.borrow_mut();
            let is_in_tls =
                matches!(stream, Stream::Tls(_)) && stream.poll_readable(task).is_ready();
            let in_socket = ioctl_fionread(socket(stream)).unwrap_or(0) as usize;
            Poll::Ready(in_socket + if is_in_tls { TLS_UNREAD_BYTES } else { 0 })
        };
        poll_fn(count).await
    }

    /// The size of the kernel's buffer for sending, which grows with the client's speed.
    pub fn send_buffer_bytes(&self) -> usize {
        socket_send_buffer_size(socket(&self.0.borrow())).unwrap_or(0)
    }

    pub fn is_tls(&self) -> bool {
        matches!(*self.0.borrow(), Stream::Tls(_))
    }

    /// Sets how much TLS may keep of what the socket has not taken.
    pub fn limit_tls_buffer(&self, bytes: usize) {
        if let Stream::Tls(tls) = &mut *self.0.borrow_mut()
            && let TlsStream::Server(tls) = &mut **tls
        {
            tls.get_mut().1.set_buffer_limit(Some(bytes));
        }
    }

    pub fn poll_write(
        &self,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_write_vectored(task, slices)
    }

    pub fn poll_flush(&self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_flush(task)
    }

    /// Waits until a write is likely to be taken.
    pub async fn writable(&self) -> io::Result<()> {
        let poll = |task: &mut Context<'_>| {
            ready!(self.poll_flush(task))?;
            socket(&self.0.borrow()).poll_write_ready(task)
        };
        poll_fn(poll).await
    }

    /// Writes what the socket will take now, which may be nothing.
    ///
    /// The kernel reports a socket as writable only once a third of its buffer is free, and that can
    /// take a slow reader minutes. A write that does not wait for the report shows that it is reading.
    pub fn write_unprompted(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let written = match &mut *self.0.borrow_mut() {
            Stream::Plain(socket) => Unprompted(socket).write_vectored(slices),
            Stream::Tls(tls) => {
                let TlsStream::Server(tls) = &mut **tls else { return Ok(0) };
                let (socket, session) = tls.get_mut();
                let sent = session.write_tls(&mut Unprompted(socket));
                sent.and_then(|_| session.writer().write_vectored(slices))
            }
        };
        written
            .or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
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

fn socket(stream: &Stream) -> &TcpStream {
    match stream {
        Stream::Plain(socket) => socket,
        Stream::Tls(tls) => tls.get_ref().0,
    }
}

/// A socket that is written whatever tokio believes of its readiness.
struct Unprompted<'a>(&'a TcpStream);

impl Write for Unprompted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(writev(self.0, slices)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
