//! The ranges of addresses that ACLs are for.

use std::net::IpAddr;

/// How large a network is, and in which version of IP.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mask {
    is_ipv4: bool,
    /// How many of an address's last bits do not count.
    ignored_bits: u8,
}

/// The addresses that begin with the same bits. Networks sort by their masks first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Network {
    pub mask: Mask,
    prefix: [u8; 16],
}

impl Network {
    /// Parses an address, or a network such as `10.0.0.0/8`.
    pub fn parse(host: &str) -> Option<Self> {
        let (address, length) = host.split_once('/').unzip();
        let address: IpAddr = address.unwrap_or(host).parse().ok()?;
        let width: u8 = if address.is_ipv4() { 32 } else { 128 };
        let ignored_bits = length.map_or(Some(0), |bits| width.checked_sub(bits.parse().ok()?))?;
        let address = if ignored_bits <= 32 { address.to_canonical() } else { address };
        Mask { is_ipv4: address.is_ipv4(), ignored_bits }.network_of(address)
    }
}

impl Mask {
    /// No network with this mask sorts after the one that is returned.
    pub fn last(self) -> Network {
        Network { mask: self, prefix: [u8::MAX; 16] }
    }

    /// The one network with this mask that has `address` in it, unless their versions of IP differ.
    pub fn network_of(self, address: IpAddr) -> Option<Network> {
        let bits = match address {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => v6.to_bits(),
        };
        let prefix = bits.checked_shr(self.ignored_bits.into()).unwrap_or(0).to_be_bytes();
        (address.is_ipv4() == self.is_ipv4).then_some(Network { mask: self, prefix })
    }
}
