//! Our kinds, their conversion, and the few fields that we read of other projects' kinds.
