//! TLS, by rustls. The broker's side is in `server`, and the commands' in `client`. Each shows an
//! `identity` from its key store, and its `verifier` checks the other's `certificate` against what
//! it should `trust`.

mod certificate;
mod client;
mod ecdsa;
mod hosts;
mod identity;
mod provider;
mod server;
mod trust;
mod verifier;

#[cfg(test)]
mod tests;

pub use self::client::Connector;
pub use self::server::{Acceptor, ClientChain, ReloadingAcceptor};
