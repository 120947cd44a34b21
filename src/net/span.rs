//! One run of addresses, as the in-cluster IPAM provider reads an entry of a pool.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Family; 2] = [Family::V4, Family::V6];

    /// As in Go, `::ffff:a.b.c.d` is IPv6.
    pub fn of(address: IpAddr) -> Family {
        if address.is_ipv4() { Family::V4 } else { Family::V6 }
    }

    /// 4 or 6.
    pub fn version(self) -> u8 {
        if self == Family::V4 { 4 } else { 6 }
    }

    pub fn bits(self) -> u8 {
        if self == Family::V4 { 32 } else { 128 }
    }

    /// The prefix length, if this family has such a one.
    pub fn prefix(self, length: i32) -> Option<u8> {
        u8::try_from(length).ok().filter(|length| *length <= self.bits())
    }

    pub fn address(self, number: u128) -> IpAddr {
        match self {
            Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
            Family::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IPv{}", self.version())
    }
}

pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// All addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub family: Family,
    pub first: u128,
    pub last: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SpanError {
    #[error("is not an address, a range or a CIDR")]
    Malformed,
    #[error("has a prefix length that its family does not")]
    Prefix,
    #[error("mixes IPv4 and IPv6")]
    MixedFamilies,
    #[error("runs backwards")]
    Backwards,
}

impl Span {
    pub fn single(address: IpAddr) -> Span {
        Span { family: Family::of(address), first: number(address), last: number(address) }
    }

    /// The subnet around an address. A prefix longer than the address gives the address alone.
    pub fn subnet(address: IpAddr, prefix: u8) -> Span {
        let family = Family::of(address);
        let host_bits = family.bits().saturating_sub(prefix);
        let host_mask = u128::MAX.checked_shr(128 - u32::from(host_bits)).unwrap_or(0);
        Span { family, first: number(address) & !host_mask, last: number(address) | host_mask }
    }

    pub fn first_address(&self) -> IpAddr {
        self.family.address(self.first)
    }

    pub fn last_address(&self) -> IpAddr {
        self.family.address(self.last)
    }

    pub fn range(&self) -> RangeInclusive<u128> {
        self.first..=self.last
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.covers(&Span::single(address))
    }

    pub fn covers(&self, other: &Span) -> bool {
        self.family == other.family && self.first <= other.first && other.last <= self.last
    }

    pub fn intersection(&self, other: &Span) -> Option<Span> {
        let common = Span { family: self.family, first: self.first.max(other.first), last: self.last.min(other.last) };
        (self.family == other.family && common.first <= common.last).then_some(common)
    }

    /// What makes some of these addresses unfit for a host's interface, if anything does.
    pub fn unusable(&self) -> Option<&'static str> {
        const V4: [(u128, u128, &str); 4] = [
            (0, 0, "the unspecified address"),
            (0x7f00_0000, 0x7fff_ffff, "loopback"),
            (0xe000_0000, 0xefff_ffff, "multicast"),
            (0xffff_ffff, 0xffff_ffff, "the broadcast address"),
        ];
        const V6: [(u128, u128, &str); 3] =
            [(0, 0, "the unspecified address"), (1, 1, "loopback"), (0xff << 120, u128::MAX, "multicast")];
        let special: &[_] = if self.family == Family::V4 { &V4 } else { &V6 };
        special.iter().find(|(first, last, _)| self.first <= *last && *first <= self.last).map(|(.., name)| *name)
    }
}

/// An address and its prefix length, from `address/length`. Go refuses a sign and leading zeros, so we do too.
pub(super) fn parse_cidr(text: &str) -> Result<(IpAddr, u8), SpanError> {
    let (address, length) = text.split_once('/').ok_or(SpanError::Malformed)?;
    let address: IpAddr = address.parse().map_err(|_| SpanError::Malformed)?;
    let plain = length.bytes().all(|byte| byte.is_ascii_digit()) && (length == "0" || !length.starts_with('0'));
    let length = length.parse().ok().filter(|_| plain).ok_or(SpanError::Malformed)?;
    Ok((address, Family::of(address).prefix(length).ok_or(SpanError::Prefix)?))
}

impl FromStr for Span {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Span, SpanError> {
        let address = |text: &str| text.parse().map(Span::single).map_err(|_| SpanError::Malformed);
        if let Some((from, to)) = text.split_once('-') {
            let (from, to) = (address(from)?, address(to)?);
            if from.family != to.family {
                Err(SpanError::MixedFamilies)
            } else if from.first > to.first {
                Err(SpanError::Backwards)
            } else {
                Ok(Span { last: to.last, ..from })
            }
        } else if text.contains('/') {
            parse_cidr(text).map(|(address, prefix)| Span::subnet(address, prefix))
        } else {
            address(text)
        }
    }
}

/// As an entry of a pool: an address or a range.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.first_address())?;
        if self.first == self.last { Ok(()) } else { write!(f, "-{}", self.last_address()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_as_ipam_reads_them() {
        let read = |text: &str| text.parse::<Span>().map(|span| span.to_string());
        assert_eq!(read("10.0.0.77/26").unwrap(), "10.0.0.64-10.0.0.127");
        assert_eq!(read("::/0").unwrap(), "::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff");
        assert_eq!(read("10.0.0.5-10.0.0.5").unwrap(), "10.0.0.5");
        assert_eq!("::ffff:10.0.0.1".parse::<Span>().unwrap().family, Family::V6);
        for malformed in
            ["", "10.0.0.5 ", "10.0.0.05", "10.0.0.0/08", "10.0.0.0/+8", "10.0.0.5-9", "10.0.0.0/24-10.0.1.0"]
        {
            assert_eq!(read(malformed), Err(SpanError::Malformed), "{malformed:?}");
        }
        assert_eq!(read("10.0.0.0/33"), Err(SpanError::Prefix));
        assert_eq!(read("10.0.0.9-10.0.0.5"), Err(SpanError::Backwards));
        assert_eq!(read("10.0.0.9-::1"), Err(SpanError::MixedFamilies));
    }
}
