//! A TCP connection, with or without TLS. TLS buffers what is written, so a writer must also flush.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::tls_error;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Defines a `poll_*` method that passes the call on to whichever kind of stream this is.
macro_rules! delegate {
    ($method:ident($($buf:ident: $type:ty)?) -> $output:ty) => {
        fn $method(self: Pin<&mut Self>, cx: &mut Context<'_>, $($buf: $type)?) -> Poll<$output> {
            match self.get_mut() {
                Self::Plain(stream) => Pin::new(stream).$method(cx, $($buf)?),
                Self::Tls(stream) => Pin::new(stream).$method(cx, $($buf)?),
            }
        }
    };
}

impl Stream {
    /// Ready when a read would be. It takes no bytes from the stream.
    pub fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Plain(stream) => stream.poll_peek(cx, &mut ReadBuf::new(&mut [0])).map(drop),
            Self::Tls(stream) => Pin::new(&mut **stream).poll_fill_buf(cx).map(drop),
        }
    }

    /// The peer's own certificate, which has been verified, and then those of its issuers.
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
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream).poll_read(cx, buf),
            // Under TLS 1.3, a client learns only here that its certificate was refused.
            Self::Tls(stream) => Pin::new(stream).poll_read(cx, buf).map_err(tls_error::explain),
        }
    }
}

impl AsyncWrite for Stream {
    delegate!(poll_write(buf: &[u8]) -> io::Result<usize>);
    delegate!(poll_write_vectored(bufs: &[IoSlice<'_>]) -> io::Result<usize>);
    delegate!(poll_flush() -> io::Result<()>);
    delegate!(poll_shutdown() -> io::Result<()>);

    fn is_write_vectored(&self) -> bool {
        true
    }
}
