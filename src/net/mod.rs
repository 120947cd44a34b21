//! Addresses, and sets of them kept as ranges, so that an IPv6 /64 costs what a /24 does.

mod host;
mod pool;
pub mod route;
mod set;
mod span;

pub use host::is_dns_name;
pub use pool::Pool;
pub use set::AddressSet;
pub use span::{Family, Span, SpanError, number};
