//! What rules and placement may know.
