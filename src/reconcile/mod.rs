//! The reconcilers, one folder per kind.
