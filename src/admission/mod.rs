//! The HTTPS handlers: validate, default, convert.
