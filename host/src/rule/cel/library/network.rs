//! IP addresses and CIDR ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Error, Overload, Result, Style, Type, Value};

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "ip"(String text) -> Ip = parse_ip(text)?;
    Function "isIP"(String text) -> Bool = parse_ip(text).is_ok();
    Function "ip.isCanonical"(String text) -> Bool = parse_ip(text)?.to_string() == **text;
    Method "family"(Ip address) -> Int = if address.is_ipv4() { 4i64 } else { 6 };
    Method "isUnspecified"(Ip address) -> Bool = address.is_unspecified();
    Method "isLoopback"(Ip address) -> Bool = address.is_loopback();
    Method "isLinkLocalMulticast"(Ip address) -> Bool = is_link_local_multicast(address);
    Method "isLinkLocalUnicast"(Ip address) -> Bool = is_link_local_unicast(address);
    Method "isGlobalUnicast"(Ip address) -> Bool = is_global_unicast(address);

    Function "cidr"(String text) -> Cidr = parse_cidr(text)?;
    Function "isCIDR"(String text) -> Bool = parse_cidr(text).is_ok();
    Method "containsIP"(Cidr network, Ip address) -> Bool = network.contains(address);
    Method "containsIP"(Cidr network, String text) -> Bool = network.contains(&parse_ip(text)?);
    Method "containsCIDR"(Cidr network, Cidr other) -> Bool = network.contains(other);
    Method "containsCIDR"(Cidr network, String text) -> Bool = network.contains(&parse_cidr(text)?);
    Method "ip"(Cidr network) -> Ip = network.addr();
    Method "masked"(Cidr network) -> Cidr = network.trunc();
    Method "prefixLength"(Cidr network) -> Int = i64::from(network.prefix_len());
};

/// Kubernetes refuses zones, leading zeros, and IPv4 addresses that are mapped into IPv6.
fn parse_ip(text: &str) -> Result<IpAddr> {
    let address = text.parse::<IpAddr>().ok().filter(|address| address.to_canonical() == *address);
    address.ok_or(Error::Invalid("a text is not an IP address"))
}

fn parse_cidr(text: &str) -> Result<IpNet> {
    let network = text.split_once('/').and_then(|(address, length)| {
        let bits = length.parse::<u8>().ok().filter(|bits| bits.to_string() == length)?;
        IpNet::new(parse_ip(address).ok()?, bits).ok()
    });
    network.ok_or(Error::Invalid("a text is not a CIDR range such as 10.0.0.0/8"))
}

fn is_link_local_multicast(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.octets().starts_with(&[224, 0, 0]),
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Private addresses count, as they do in Go.
fn is_global_unicast(address: &IpAddr) -> bool {
    let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    !(is_broadcast
        || address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || is_link_local_unicast(address))
}
