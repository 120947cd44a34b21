//! Routes and policy rules, resolved to one family. The rules and the guest's network files share this reading.

use std::fmt;
use std::net::IpAddr;

use super::Family;
use super::span::parse_cidr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Prefix {
    pub address: IpAddr,
    pub length: u8,
}

impl Prefix {
    pub fn everything(family: Family) -> Prefix {
        Prefix { address: family.address(0), length: 0 }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.length)
    }
}

/// A field of a route or of a policy rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteField {
    From,
    To,
    Via,
    Is6,
    Table,
    Metric,
}

impl RouteField {
    pub fn name(self) -> &'static str {
        match self {
            RouteField::From => "from",
            RouteField::To => "to",
            RouteField::Via => "via",
            RouteField::Is6 => "is6",
            RouteField::Table => "table",
            RouteField::Metric => "metric",
        }
    }
}

impl fmt::Display for RouteField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteError {
    /// This field is no CIDR, address, `default` or `all`; or, for `via`, no address.
    Malformed(RouteField),
    /// This field is of another family than the rest.
    MixedFamilies(RouteField),
    NoDestination,
    /// Only `default` or `all` was given.
    NoFamily,
}

/// A route's destination and next hop. Empty text counts as absent.
pub fn route(to: Option<&str>, via: Option<&str>, is6: Option<bool>) -> Result<(Prefix, Option<IpAddr>), RouteError> {
    let via = via.filter(|via| !via.is_empty());
    let hop = via.map(|via| via.parse().map_err(|_| RouteError::Malformed(RouteField::Via))).transpose()?;
    let [to, _] = resolve([(RouteField::To, to), (RouteField::Via, via)], is6)?;
    Ok((to.ok_or(RouteError::NoDestination)?, hop))
}

/// A policy rule's `from` and `to`. Empty text counts as absent.
pub fn policy(from: Option<&str>, to: Option<&str>, is6: Option<bool>) -> Result<[Option<Prefix>; 2], RouteError> {
    resolve([(RouteField::From, from), (RouteField::To, to)], is6)
}

fn resolve(sides: [(RouteField, Option<&str>); 2], is6: Option<bool>) -> Result<[Option<Prefix>; 2], RouteError> {
    let sides = sides.map(|(field, text)| (field, text.filter(|text| !text.is_empty())));
    if sides.iter().all(|(_, text)| text.is_none()) {
        return Err(RouteError::NoDestination);
    }
    let (mut family, mut explicit) = (None, [None; 2]);
    for ((field, text), slot) in sides.into_iter().zip(&mut explicit) {
        let Some(text) = text.filter(|text| !["default", "all"].contains(text)) else { continue };
        let host = text.parse().map(|address| (address, Family::of(address).bits()));
        let (address, length) = host.or_else(|_| parse_cidr(text)).map_err(|_| RouteError::Malformed(field))?;
        if *family.get_or_insert(Family::of(address)) != Family::of(address) {
            return Err(RouteError::MixedFamilies(field));
        }
        *slot = Some(Prefix { address, length });
    }
    // `is6` only gives a family to `default` and `all`; beside explicit addresses it has no say.
    let wildcard = (0..2).any(|side| sides[side].1.is_some() && explicit[side].is_none());
    let flagged = is6.map(|is6| if is6 { Family::V6 } else { Family::V4 });
    if wildcard && family.zip(flagged).is_some_and(|(family, flagged)| family != flagged) {
        return Err(RouteError::MixedFamilies(RouteField::Is6));
    }
    let family = family.or(flagged).ok_or(RouteError::NoFamily)?;
    Ok([0, 1].map(|side| sides[side].1.map(|_| explicit[side].unwrap_or(Prefix::everything(family)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_family_comes_from_the_sibling_or_the_flag() {
        let to = |to, via, is6| route(Some(to), via, is6).map(|(to, _)| to.to_string());
        assert_eq!(to("default", Some("fe80::1"), None).unwrap(), "::/0");
        assert_eq!(to("all", None, Some(false)).unwrap(), "0.0.0.0/0");
        assert_eq!(to("10.0.0.9", None, None).unwrap(), "10.0.0.9/32");
        assert_eq!(to("default", None, None), Err(RouteError::NoFamily));
        assert_eq!(to("default", Some("10.0.0.1"), Some(true)), Err(RouteError::MixedFamilies(RouteField::Is6)));
        assert_eq!(to("10.0.0.0/8", Some("::1"), None), Err(RouteError::MixedFamilies(RouteField::Via)));
        assert_eq!(to("10.0.0.0/8", Some("10.0.0.1/24"), None), Err(RouteError::Malformed(RouteField::Via)));
        assert_eq!(route(None, Some("10.0.0.1"), None), Err(RouteError::NoDestination));
        assert_eq!(policy(None, Some(""), Some(true)), Err(RouteError::NoDestination));
    }
}
