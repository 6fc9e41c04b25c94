//! A connection, with TLS or without. With it, what is written must also be flushed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

macro_rules! either {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Self::Plain(it) => Pin::new(it).$method($($argument),*),
            Self::Tls(it) => Pin::new(it).$method($($argument),*),
        }
    };
}

impl Stream {
    /// Ready when a read would be.
    pub fn poll_readable(&mut self, task: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Plain(it) => it.poll_peek(task, &mut ReadBuf::new(&mut [0])).map(drop),
            Self::Tls(it) => Pin::new(&mut **it).poll_fill_buf(task).map(drop),
        }
    }

    /// The other end's own, which has been verified, and then its issuers'.
    pub(super) fn certificates(&self) -> &[CertificateDer<'static>] {
        let Self::Tls(tls) = self else { return &[] };
        tls.get_ref().1.peer_certificates().unwrap_or_default()
    }

    /// The host that the client has asked for in its handshake (SNI).
    pub(super) fn server_name(&self) -> Option<&str> {
        let Self::Tls(tls) = self else { return None };
        let TlsStream::Server(tls) = &**tls else { return None };
        tls.get_ref().1.server_name()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        either!(self.poll_read(task, buf))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self.poll_write(task, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.poll_write_vectored(task, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_flush(task))
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_shutdown(task))
    }
}
