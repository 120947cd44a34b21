//! A place to run proxgate against the real thing.
