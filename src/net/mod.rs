//! Address sets.
