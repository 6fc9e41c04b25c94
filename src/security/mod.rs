//! Who a client is, and what it may do: TLS, SASL, ACLs and quotas.
//!
//! [`tls`] or [`sasl`] authenticates a connection and gives it a [`Principal`]. Then [`Acls`]
//! decide each request, and [`quota`] limits its bytes. Users, ACLs and quotas together are the
//! [`SecurityState`], which the catalog stores. The broker's request handlers do the asking.

pub mod acl;
mod acl_rules;
mod acls;
mod hasher;
mod keystore;
mod network;
mod principal;
pub mod quota;
pub mod sasl;
pub mod scram;
mod secret;
mod state;
mod stream;
pub mod tls;
mod tls_error;
mod user_watchers;
mod users;

#[cfg(test)]
mod tests;

pub use acls::{AclRequester, Acls};
pub use hasher::PasswordHasher;
pub use principal::{Principal, PrincipalMapper};
pub use secret::read_secret;
pub use state::{SecurityRecord, SecurityState};
pub use stream::Stream;
pub use user_watchers::UserWatchers;
pub use users::{MAX_USER_BYTES, Users};

/// Returns up to 32 secure random bytes, from the operating system.
pub fn random<const N: usize>() -> [u8; N] {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    random.expect("Linux has getrandom").expose()[..N].try_into().expect("at most 32 are asked for")
}
